"""Runs whose states and recipes each release has recorded. What is not marked uses only what the first had.

With a release on the path, ``python tests/released_runs.py > tests/golden/release-NAME.json`` records that one.
"""

import json
import sys
import tempfile
from pathlib import Path

from PIL import Image

import mixfeed as mf

RECIPE = """
version: 1
train:
  global_batch_size: 4
  seed: 3
  num_workers: 0
  parts:
    digits: {weight: 2, source: {type: ImageFolder, root: digits}}
    pets: {weight: 1, source: {type: ImageFolder, root: pets}}
"""


class Tagged(list):
    targets = property(list)


def write_datasets(root):
    for folder in ("digits/1", "digits/2", "digits/10", "pets/cat", "pets/dog"):
        (root / folder).mkdir(parents=True)
        for number in range(5):
            Image.new("RGB", (8, 8), number).save(root / folder / f"{number}.png")
    (root / "recipe.yaml").write_text(RECIPE)


def mixture(lengths):
    parts = {name: mf.Part(Tagged(range(length)), weight=1 + len(name)) for name, length in lengths.items()}
    return mf.Loader(parts, global_batch_size=4, seed=7, num_workers=0)


def loaders(root):
    later = {}
    if hasattr(mf.Loader, "set_sample_weights"):  # since 0.2.0
        people = Tagged(number % 5 for number in range(23))
        later["sample weights set"] = mixture({"a": 30, "bb": 50})
        later["per class"] = mf.Loader(mf.Part(people, per_class=2), global_batch_size=4, num_workers=0)
    return {
        **later,
        "weights set": mixture({"a": 30, "bb": 50}),
        "changes allowed": mixture({"a": 30, "bb": 41, "new": 20}),
        "recipe": mf.from_recipe(root / "recipe.yaml"),
    }


def next_batches(loader):
    batches = [(loader.draws(step), loader.batch(step)) for step in range(loader.step, loader.step + 20)]
    return [
        [draws.source[0], draws.index.tolist(), (batch["label"] if isinstance(batch, dict) else batch).tolist()]
        for draws, batch in batches
    ]


def record(root):
    write_datasets(root)
    made = loaders(root)
    made["weights set"].seek(5)
    made["changes allowed"].load_state_dict(made["weights set"].state_dict(), allow_changes=True)
    made["weights set"].set_weights({"a": 9})
    if "sample weights set" in made:
        made["sample weights set"].seek(7)
        made["sample weights set"].set_sample_weights({"bb": range(50)})
    for loader in made.values():
        loader.seek(13)
    return {name: {"state": loader.state_dict(), "next": next_batches(loader)} for name, loader in made.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        json.dump(record(Path(folder)), sys.stdout)
