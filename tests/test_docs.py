"""The manual's code is run as a reader would run it: page by page, in the folder where the demo ran."""

import json
import re
import shlex
import shutil

import pytest
from doc_trees import write_trees
from support import ROOT, python, write_streets

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = ROOT / "docs/tutorials"
FOLLOWED = [TUTORIALS / "fine-tuning.md", TUTORIALS / "co-training.md"]  # each has a test of its own
FORMATS = [ROOT / f"docs/{name}.md" for name in ("formats", "objects", "masks")]  # their code opens their trees


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
    return [block for block in found if not block.startswith("# Needs ")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    return folder, json.loads(python("-m", "mixfeed", "demo", "--json", cwd=folder).stdout)


@pytest.fixture
def desk(demo, tmp_path):
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "recipe.yaml").write_text(blocks(ROOT / "docs/recipes.md", "yaml")[0])
    for split in ("train", "val"):
        write_streets(tmp_path / "cityscapes/leftImg8bit" / split, tmp_path / "cityscapes/gtFine" / split, 2)
    return tmp_path


def test_the_demo_learns_mixes_and_resumes(demo):
    folder, report = demo
    assert report["losses"][-1] < report["losses"][0] and report["identical"] == 20
    assert report["shares"] == {"portraits": 0.8, "scenes": 0.2} and (folder / report["picture"]).is_file()


def run(page, desk, **options):
    (desk / "page.py").write_text("\n".join(blocks(page, "python")))
    return python("page.py", warm=True, cwd=desk, **options).stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in FOLLOWED], ids=lambda page: page.stem
)
def test_a_page_s_code_runs(page, desk):
    if page in FORMATS:
        write_trees(blocks(page, "text"), desk)
    run(page, desk)


def test_each_block_that_needs_more_is_run_by_another_test():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    needy = [str(page.relative_to(ROOT)) for page in PAGES if "```python\n# Needs " in page.read_text()]
    assert needy and [page for page in needy if f'run_needy_block("{page}")' not in tests] == []


def test_the_readme_s_run_resumes_exactly(desk):
    script = "import torch; torch.manual_seed(0)\n" + blocks(ROOT / "README.md", "python")[0]
    ending = "print(loader.step, sum(weight.double().sum().item() for weight in model.parameters()))"
    unbroken = python("-c", script + ending, warm=True, cwd=desk).stdout
    (desk / "run.pt").unlink()
    python("-c", script + "        if loader.step == 23: raise SystemExit", warm=True, cwd=desk)
    assert python("-c", script + ending, warm=True, cwd=desk).stdout == unbroken


def follow(tutorial, desk, varying):
    """Run a tutorial, which must save its pictures and print what it states. Only ``varying`` may differ."""
    printed = run(tutorial, desk, env={"OMP_NUM_THREADS": "1"})
    assert re.sub(varying, "", printed) == re.sub(varying, "", "".join(blocks(tutorial, "text")))
    for picture in re.findall(r"\]\(images/(.+?)\)", tutorial.read_text()):
        assert (desk / picture).is_file()
    return printed


@pytest.fixture
def pretrained_weights():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be fetched from the Hugging Face Hub: {error}")


def test_the_fine_tuning_tutorial_learns_and_resumes_exactly(pretrained_weights, desk):
    printed = follow(TUTORIALS / "fine-tuning.md", desk, varying=r"\d+\.\d+")
    before, after = map(float, re.findall(r"Accuracy \w+ training: (.*)%", printed))
    assert before < 50 and after > 90
    assert printed.count("is the same: True") == 2


def test_the_co_training_tutorial_finds_stars_only_with_tags(desk):
    shutil.copy(ROOT / "examples/tiny_detector.py", desk)
    printed = follow(TUTORIALS / "co-training.md", desk, varying=r"(?m) +\d+ +\d+$")
    stars, boxes_only, co_trained = map(int, re.search(r"star +(\d+) +(\d+) +(\d+)", printed).groups())
    assert boxes_only == 0 and co_trained > 2 * stars / 3


def test_the_commands_run(desk):
    for line in blocks(ROOT / "docs/recipes.md", "sh")[0].splitlines():
        assert python("-m", *shlex.split(line, comments=True), warm=True, cwd=desk).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for file, heading in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
