"""Recipes in each format, registered names, and mistakes."""

import inspect
import json
import shutil
import traceback
from pathlib import Path

import pytest
from support import Numbers, plain, take

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base.arguments import Role
from mixfeed._recipe.registry import annotated_roles

RECIPES = {
    "yaml": """version: 1
train:
  global_batch_size: 4
  transform: [{RandomResizedCrop: {size: 16}}, RandomHorizontalFlip, Normalize]
  parts:
    coco:
      source: {type: Coco, annotations: scènes/coco.json}
      weight: {0: 1, 3: 2}
      repeat_threshold: 5e-1
    photos:
      source: {type: ImageFolder, root: my photos}
      weight: 4
""",
    "toml": """version = 1
[train]
global_batch_size = 4
transform = [{RandomResizedCrop = {size = 16}}, "RandomHorizontalFlip", "Normalize"]
[train.parts.coco]
source = {type = "Coco", annotations = "scènes/coco.json"}
weight = {0 = 1, 3 = 2}
repeat_threshold = 5e-1
[train.parts.photos]
source = {type = "ImageFolder", root = "my photos"}
weight = 4
""",
    "json": """{"train": {
  "global_batch_size": 4,
  "transform": [{"RandomResizedCrop": 16}, "RandomHorizontalFlip", {"Normalize": {}}],
  "parts": {
    "coco": {"source": {"type": "Coco", "annotations": "scènes\\\\coco.json"},
             "weight": {"0": 1, "3": 2}, "repeat_threshold": 5e-1},
    "photos": {"source": {"type": "ImageFolder", "root": "my photos"}, "weight": 4}
}}}
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, photos, scenes):
    folder = tmp_path_factory.mktemp("recipes")
    shutil.copytree(photos, folder / "my photos")
    shutil.copytree(scenes.parent, folder / "scènes")
    return folder


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("kind", RECIPES)
def test_a_recipe_builds_the_loader_that_python_does(folder, photos, scenes, kind, saved_as):
    file = folder / f"recipe.{kind.upper() if saved_as == 'utf-16' else kind}"
    file.write_text(RECIPES[kind], saved_as, newline="\n" if saved_as == "utf-8" else "\r\n")
    coco = mf.Part(mf.sources.Coco(scenes), weight={0: 1, 3: 2}, repeat_threshold=0.5)
    parts = {"coco": coco, "photos": mf.Part(mf.sources.ImageFolder(photos), weight=4)}
    chain = [T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.Normalize()]
    expected = mf.Loader(parts, global_batch_size=4, transform=chain, seed=3, num_workers=0)
    assert plain(take(mf.from_recipe(file, seed=3, num_workers=0), 8)) == plain(take(expected, 8))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("global_batch_size", "global_batchsize", r"train\.global_batchsize is an unknown key.*'global_batch_size'"),
        ("weight: 4", "Weight: 4", r"train\.parts\.photos\.Weight is an unknown key.*'weight'"),
        ("root:", "roots:", r"train\.parts\.photos\.source\.roots .*'root'"),
        ("type: Coco", "type: COCO", r"train\.parts\.coco\.source\.type .*'Coco'"),
        ("HorizontalFlip", "HorizontalFlop", r"train\.transform\[1\] .*'RandomHorizontalFlip'"),
        ("size: 16", "sise: 16", r"RandomResizedCrop\.sise .*'size'"),
        ("{size: 16}", "{}", r"RandomResizedCrop needs the key `size`"),
        ("weight: 4", "weight: -4", r"train\.parts\.photos: weight must be at least 0"),
        ("weight: 4", "weight: 4\n      weight: 5", "'weight' on line 13 is given twice"),
        ("train:", "trian:", "no split 'train'.*'trian'"),
        ("version: 1", "version: 3", "reads versions up to 2"),
        ("  global", "\tglobal", "not tabs"),
        ("weight: 4", "weight: !!python/object/apply:os.getpid []", "cannot be parsed"),
    ],
)
def test_a_mistake_is_named_with_its_place(folder, old, new, words):
    (folder / "wrong.yaml").write_text(RECIPES["yaml"].replace(old, new))
    with pytest.raises(mf.RecipeError, match=rf"wrong\.yaml.*{words}"):
        mf.from_recipe(folder / "wrong.yaml")


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("yaml", "```yaml\ntrain: {}\n```", "Remove the lines of ```"),
        ("toml", "version =\N{NO-BREAK SPACE}1", "no-break spaces"),
        ("json", '{"train": {},}', "no comma after the last item"),
        ("json", '// mine\n{"train": {}}', "no comments"),
        ("yaml", "\n", "is empty"),
    ],
)
def test_an_untidy_file_is_told_its_cause(tmp_path, kind, text, words):
    file = tmp_path / f"recipe.{kind}"
    file.write_text(text, "utf-8")
    with pytest.raises(mf.RecipeError, match=words):
        mf.from_recipe(file)


def test_a_missing_path_is_named_with_its_place(folder):
    (folder / "lost.yaml").write_text(RECIPES["yaml"].replace("my photos", "elsewhere"))
    with pytest.raises(mf.SourceError, match=r"train\.parts\.photos\.source: .*elsewhere does not exist"):
        mf.from_recipe(folder / "lost.yaml")


def test_registered_names_are_sources_transforms_and_collate_functions(tmp_path):
    @mf.register("Counted")
    class Counted(Numbers):
        def __init__(self, listing: Path):
            super().__init__(int(Path(listing).read_text()))

    @mf.register("add")
    def add(sample, amount=1):
        return sample["number"] + amount

    mf.register("Double")(lambda factor=2: lambda number: number * factor)
    mf.register("total")(sum)
    (tmp_path / "count").write_text("3")
    split = {"source": {"type": "Counted", "listing": "count"}, "global_batch_size": 3, "collate_fn": "total"}
    (tmp_path / "r.json").write_text(json.dumps({"val": {**split, "transform": [{"add": {"amount": 10}}, "Double"]}}))
    loader = mf.from_recipe(tmp_path / "r.json", "val", num_workers=0)
    assert isinstance(loader, mf.EvalLoader) and list(loader) == [66]
    with pytest.raises(mf.MixfeedError, match="registered already"):
        mf.register("add")(Counted)


@mf.register("Keeper")
class Keeper(Numbers):
    """Shows what a recipe's values have become."""

    given = None

    def __init__(self, listing: "Path | None" = None, **arguments):
        super().__init__(1)
        Keeper.given = {"listing": listing, **arguments}


def given_to_a_source(folder, arguments, preamble=""):
    file = folder / "keeper.yaml"
    file.write_text(f"{preamble}val:\n  global_batch_size: 1\n  source:\n    type: Keeper\n    {arguments}\n")
    mf.from_recipe(file, "val")
    return Keeper.given


SPELLINGS = {
    "[yes, on, True, No, off]": [True, True, True, False, False],
    "[y, n, 010, 09, 0o10, 1:30, 2024-01-01]": ["y", "n", "010", "09", "0o10", "1:30", "2024-01-01"],
    "[1_000, 0x10, 1e-3, 1.5E3, .5, ~]": [1000, 16, 0.001, 1500.0, 0.5, None],
    "{<<: *first, a: 3}": {"a": 3},
    "{<<: [*first, *second]}": {"a": 1, "b": 2},
}


@pytest.mark.parametrize(("spelling", "meaning"), SPELLINGS.items())
def test_yaml_spellings_keep_their_meaning(tmp_path, spelling, meaning):
    anchors = "shared: [&first {a: 1}, &second {b: 2}]\n"
    value = given_to_a_source(tmp_path, f"value: {spelling}", anchors)["value"]
    assert json.dumps(value, sort_keys=True) == json.dumps(meaning, sort_keys=True)  # == takes 1 for True


def test_a_repeated_merge_key_is_warned_of(tmp_path, caplog):
    assert given_to_a_source(tmp_path, "value: {<<: {a: 1}, <<: {a: 2}}")["value"] == {"a": 2}
    assert "repeats `<<` on line 5" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        "value: {secret: hunter2, secret: hunter2}",
        "value: {<<: {a: 1}, secret: hunter2, secret: hunter2}",
        "value: {secret: hunter2",
        'value: "hunter2\\q"',
    ],
)
def test_a_parsing_error_quotes_no_credential(tmp_path, arguments):
    with pytest.raises(mf.RecipeError, match="cannot be parsed") as caught:
        given_to_a_source(tmp_path, arguments)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_registered_source_gets_paths_by_name_and_by_annotation(tmp_path):
    paths = ["listing", "root", "file", "path", "folder", "annotations", "images", "masks", "names", "lq", "gt"]
    for key in [*paths, "meta_info", "shards"]:
        assert given_to_a_source(tmp_path, f"{key}: here")[key] == str(tmp_path / "here")
    assert given_to_a_source(tmp_path, "shards: [2017, 's3://b/c']")["shards"] == [str(tmp_path / "2017"), "s3://b/c"]
    assert given_to_a_source(tmp_path, "label_map: {'1_0': 2}")["label_map"] == {10: 2}
    for key, value in {"split": "here", "masks": True, "names": ["a"], "table": {"1": 2}}.items():
        assert given_to_a_source(tmp_path, f"{key}: {json.dumps(value)}")[key] == value


def test_recipes_can_read_the_annotations_of_every_built_in_name():
    roles = {}
    for module in (mf.sources, mf.transforms):
        for name in module.__all__:
            maker = getattr(module, name)
            roles[name] = annotated_roles(maker)
            for key, parameter in inspect.signature(maker).parameters.items():
                assert "Path" not in str(parameter.annotation) or key in roles[name], f"{name}'s {key} has no role"
    assert roles["MaskFolder"]["names"] is Role.PATH
    assert roles["MaskFolder"]["label_map"] is Role.BY_NUMBER
    assert "masks" not in roles["Coco"]


def test_transforms_nest(tmp_path, photos):
    views = [[{"CenterCrop": 8}, {"RandomApply": ["RandomDihedral"]}], {"Resize": [4, 4]}]
    split = {"source": {"type": "ImageFolder", "root": str(photos)}, "global_batch_size": 8}
    (tmp_path / "r.json").write_text(json.dumps({"val": {**split, "transform": {"Views": views}}}))
    chain = T.Views([[T.CenterCrop(8), T.RandomApply([T.RandomDihedral()])], [T.Resize((4, 4))]])
    expected = mf.EvalLoader(mf.sources.ImageFolder(photos), global_batch_size=8, transform=[chain])
    assert plain(mf.from_recipe(tmp_path / "r.json", "val").batch(0)) == plain(expected.batch(0))
