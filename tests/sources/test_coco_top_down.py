import json

import pytest
from PIL import Image

import mixfeed as mf
from mixfeed.sources import Coco

FOUND = {"image_id": 2, "category_id": 1, "bbox": [2, 4, 10, 8], "score": 0.5}


@pytest.fixture
def people(tmp_path):
    for name in ("1.png", "2.png"):
        Image.new("RGB", (40, 30)).save(tmp_path / name)
    seen = [(1, [5, 5, 2, 6, 6, 1]), (1, [0] * 6), (1, [5, 5, 2, 0, 0, 0]), (2, [0] * 6)]
    content = {
        "images": [{"id": id, "file_name": f"{id}.png", "width": 40, "height": 30} for id in (1, 2)],
        "categories": [{"id": 1, "name": "person", "keypoints": ["nose", "neck"]}],
        "annotations": [
            {"id": id, "image_id": image, "category_id": 1, "bbox": [id, 1, 9, 9], "keypoints": keypoints}
            for id, (image, keypoints) in enumerate(seen)
        ],
    }
    (tmp_path / "people.json").write_text(json.dumps(content))
    return tmp_path / "people.json"


def results(people, content):
    path = people.with_name("boxes.json")
    path.write_text(json.dumps(content))
    return path


def test_detections_replace_the_annotations(people):
    source = Coco(people, detections=results(people, [FOUND, FOUND | {"bbox": [20, 4, 5, 5], "score": 1}]))
    assert len(source) == 1 and source[0]["id"] == 2 and source[0]["scores"].tolist() == [0.5, 1]
    assert source[0]["boxes"].tolist() == [[2, 4, 12, 12], [20, 4, 25, 9]]
    assert Coco(people, detections=results(people, [FOUND | {"image_id": 1}]))[0]["id"] == 1
    assert len(Coco(people)) == 2


def test_a_recipe_finds_detections_beside_itself(people):
    results(people, [FOUND])
    recipe = people.with_name("recipe.yaml")
    source = "{type: Coco, annotations: people.json, detections: boxes.json}"
    recipe.write_text(f"version: 2\ntrain:\n  global_batch_size: 2\n  num_workers: 0\n  source: {source}\n")
    batch = mf.from_recipe(recipe).batch(0)  # of an EvalLoader, which keeps the image with no detection
    assert [scores.tolist() for scores in batch["scores"]] == [[], [0.5]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"annotations": [FOUND]}, "boxes.json.*a list"),
        ([], "no detections"),
        ([{"image_id": 2, "category_id": 1, "bbox": [2, 4, 10, 8]}], "boxes.json.*`score`"),
        ([FOUND | {"bbox": []}], "empty `bbox`"),
        ([FOUND | {"category_id": 0}], "category id 0"),
        ([FOUND | {"image_id": 9}], "images that it does not list"),
    ],
)
def test_wrong_detections_are_explained(people, content, words):
    with pytest.raises(mf.SourceError, match=words):
        Coco(people, detections=results(people, content))


@pytest.mark.parametrize(("least", "lefts"), [(0, [[0, 1, 2], [3]]), (1, [[0, 2]]), (2, [[0]])])
def test_people_with_too_few_keypoints_are_left_out(people, least, lefts):
    source = Coco(people, keypoints=True, min_object_keypoints=least)
    assert [source[row]["boxes"][:, 0].tolist() for row in range(len(source))] == lefts
    assert len(source[0]["keypoints"]) == len(lefts[0])
