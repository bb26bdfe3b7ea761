"""Recipes in each format, registered names, and mistakes."""

import json
import shutil
from pathlib import Path

import pytest
from support import Numbers, plain, take

import mixfeed as mf
from mixfeed import transforms as T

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


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("kind", RECIPES)
def test_a_recipe_builds_the_loader_that_python_does(folder, photos, scenes, kind, saved_as):
    file = folder / f"recipe.{kind.upper() if saved_as == 'cp1252' else kind}"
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
        ("version: 1", "version: 2", "reads version 1"),
        ("  global", "\tglobal", "not tabs"),
        ("weight: 4", "weight: !!python/object/apply:os.getpid []", "cannot be parsed"),
    ],
)
def test_a_mistake_is_named_with_its_place(folder, old, new, words):
    (folder / "wrong.yaml").write_text(RECIPES["yaml"].replace(old, new))
    with pytest.raises(mf.RecipeError, match=rf"wrong\.yaml.*{words}"):
        mf.from_recipe(folder / "wrong.yaml")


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
