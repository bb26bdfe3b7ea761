"""Files as people and their tools really save them, and files past the limits."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support import picture, plain, python, save, write_coco, write_json, write_pairs

import mixfeed as mf
from mixfeed.sources import Coco, ImageFolder, ImageList, Paired

EXPORTS = {
    "roboflow_polygons/_annotations.coco.json": {"masks": True},
    "cvat_boxes/instances_default.json": {},
    "cvat_masks/instances_default.json": {"masks": True, "crowds": "keep"},
    "label_studio/result.json": {"masks": True},
    "labelme/annotations.json": {"masks": True},
    "via/via_export_coco.json": {"masks": True},
    "mediapipe/labels.json": {},
    "sahi_visdrone/visdrone2019-det-train-first50image.json": {},
    "taco/annotations.json": {"masks": True},
    "ochuman/test_ochuman.json": {"masks": True, "keypoints": True},
}
SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
every_way = pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)


def reference_mask(segmentation, height, width):
    if isinstance(segmentation, list):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))
    compressed = isinstance(segmentation["counts"], str)
    return coco_mask.decode(segmentation if compressed else coco_mask.frPyObjects(segmentation, height, width))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_boxes_and_masks_that_it_holds(data, tmp_path, name):
    file, options = data / "exports" / name, dict(EXPORTS[name])
    content = json.loads(file.read_text())
    if name.startswith(("cvat_masks", "sahi", "taco")):  # these come without images, so blank ones stand in
        options["images"] = tmp_path
        for image in content["images"][:3]:
            save(tmp_path / image["file_name"], np.zeros((image["height"], image["width"]), np.uint8), format="PNG")
    source = Coco(file, missing="skip", **options)
    ids = sorted({category["id"] for category in content["categories"]})
    assert source.category_ids == ids and len(source) >= 2
    for sample in source:
        height, width = sample["size"].tolist()
        objects = [a for a in content["annotations"] if str(a["image_id"]) == str(sample["id"])]
        boxes = np.array([a["bbox"] for a in objects], float)
        boxes = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, [width, height] * 2)
        kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        assert np.allclose(sample["boxes"], boxes[kept], atol=0.01)
        assert sample["classes"].tolist() == [ids.index(objects[i]["category_id"]) for i in kept]
        if options.get("masks"):
            for i, mask in zip(kept, sample["instance_masks"], strict=True):
                assert np.array_equal(mask, reference_mask(objects[i]["segmentation"], height, width))


def test_a_file_of_crowds_names_the_option_that_settles_it(data):
    with pytest.raises(mf.SourceError, match=r"all its 117 objects have iscrowd=1.*crowds='keep'"):
        Coco(data / "exports/cvat_masks/instances_default.json")


def test_repairs_are_counted_and_reported_once(data, caplog):
    list(Coco(data / "exports/label_studio/result.json", missing="skip"))
    [record] = caplog.records
    assert "131 absent images" in record.message and "boxes that cross the border were clipped" in record.message


@pytest.mark.parametrize(("annotated", "turned"), [((30, 20), True), ((20, 30), False)])
def test_exif_rotation_follows_the_annotations(tmp_path, annotated, turned):
    (exif := Image.Exif())[0x0112] = 6
    stored = np.asarray(Image.open(save(tmp_path / "a.jpg", picture(20, 30), exif=exif)))
    image = {"id": 1, "file_name": "a.jpg", "height": annotated[0], "width": annotated[1]}
    sample = Coco(write_json(tmp_path / "coco.json", images=[image]), keep_empty=True)[0]
    assert np.array_equal(sample["image"].permute(1, 2, 0), np.rot90(stored, -1) if turned else stored)


@every_way
def test_a_coco_file_however_it_is_saved(tmp_path, saved):
    clean = write_coco(tmp_path, 2)
    text = json.dumps(json.loads(clean.read_text()), indent="\t").replace('"a"', '"café"')
    (tmp_path / "saved.json").write_bytes(saved(text))
    source = Coco(tmp_path / "saved.json", masks=True)
    assert source.classes[0] == "café" and plain(list(source)) == plain(list(Coco(clean, masks=True)))


@every_way
@pytest.mark.parametrize("form", ["{} {}", "{}\t{}", '"{}",{}', "{};{}.0"])
@pytest.mark.parametrize("spell", [str, str.upper, lambda name: name.replace("/", "\\")])
def test_a_list_however_it_is_saved(tmp_path, saved, form, spell):
    listed = [("my cats/café 1.png", 3), ("b.png", 12)]
    for name, _ in listed:
        save(tmp_path / name, picture(4, 4))
    (tmp_path / "list.txt").write_bytes(saved("".join(form.format(spell(n), label) + "\n" for n, label in listed)))
    assert [(sample["id"], sample["label"]) for sample in ImageList(tmp_path / "list.txt")] == listed


@every_way
@pytest.mark.parametrize("form", ["{0}.png (16,16,3)", "{0}.PNG\t(16, 16, 3) 1", "{0}.png, {0}.png", "{0}"])
def test_a_meta_info_file_however_it_is_saved(tmp_path, saved, form):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 3, size=(4, 4))
    (tmp_path / "meta.txt").write_bytes(saved("".join(form.format(number) + "\n" for number in (2, 0))))
    source = Paired(tmp_path / "lq", tmp_path / "gt", scale=4, meta_info=tmp_path / "meta.txt")
    assert [sample["id"] for sample in source] == ["2.png", "0.png"]


RECIPES = {
    "r.YAML": "val:\n  global_batch_size: 2\n  source: {type: ImageFolder, root: café}\n",
    "r.toml": '[val]\n\tglobal_batch_size = 2\nsource = {type = "ImageFolder", root = "café"}\n',
    "r.json": '{"val": {\n\t"global_batch_size": 2,\n"source": {"type": "ImageFolder", "root": "café"}}}\n',
}


@every_way
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_however_it_is_saved(tmp_path, saved, name):
    save(tmp_path / "café/a.png", picture(4, 4))
    (tmp_path / name).write_bytes(saved(RECIPES[name]))
    assert mf.from_recipe(tmp_path / name, "val").batch(0)["id"] == ["a.png"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("  ", "\t", "spaces, not tabs"), ("ImageFolder", "imagefolder", "mean 'ImageFolder'"), ("val", "Val", "'Val'")],
)
def test_a_mistyped_recipe_names_the_cause(tmp_path, old, new, cause):
    (tmp_path / "r.yaml").write_text(RECIPES["r.YAML"].replace(old, new))
    with pytest.raises(mf.RecipeError, match=cause):
        mf.from_recipe(tmp_path / "r.yaml", "val")


UNDER_CAPS = """
import resource, sys, psutil, mixfeed as mf
from pathlib import Path
mf.sources.ImageFolder(sys.argv[2])[0]
room, seconds = psutil.Process().memory_info().vms + 2**29, int(sum(psutil.Process().cpu_times()[:2])) + 30
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for path in sorted(Path(sys.argv[1]).iterdir()):
    kind = path.name.partition("-")[0]
    try:
        {"coco": mf.sources.Coco, "recipe": mf.from_recipe, "image": lambda p: mf.sources.ImageFolder(p)[0]}[kind](path)
    except mf.MixfeedError as error:
        print(path.name, str(error).replace(str(path), ""))
"""


def test_past_a_limit_the_refusal_needs_little_time_or_memory(tmp_path, photos):
    png = bytearray(save(tmp_path / "image-png/a.png", picture(8, 8)).read_bytes())
    png[16:24] = struct.pack(">II", 10**5, 10**5)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = save(tmp_path / "image-jpeg/a.jpg", picture(8, 8)).read_bytes()
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
    files = {
        "image-png/a.png": (png, "over the limit of 268,435,456 pixels"),
        "image-jpeg/a.jpg": (jpeg.replace(b"\x08\x00\x08\x00\x08", b"\x08\xfd\x00\xfd\x00"), "over the limit"),
        "image-long/a.jpg": (3 * 2**30, "over the limit"),
        "coco-long.json": (33 * 2**30, "limit of 32 GiB"),
        "coco-deep.json": (b'{"info": ' + b"[" * 10**6, "nested"),
        "recipe-long.yaml": (2**30, "over the limit"),
        "recipe-aliases.yaml": (laughs.encode(), "aliases expand"),
        "recipe-deep.yaml": (b"[" * 10**5, "nested more than 64"),
        "recipe-deep.json": (b"[" * 10**5, "nested more than 64"),
        "recipe-deep.toml": (b"a." * 10**5 + b"a = 1", "nested more than 64"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with open(tmp_path / name, "wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    printed = python("-c", UNDER_CAPS, tmp_path, photos, warm=True).stdout
    said = dict(line.split(" ", 1) for line in printed.splitlines())
    for name, (_, cause) in files.items():
        assert cause in said[name.partition("/")[0]]


def test_a_spreadsheet_s_own_lines_name_no_image(tmp_path):
    for name in ("#1.png", "b.png"):
        save(tmp_path / name, picture(4, 4))
    (tmp_path / "list.csv").write_text("sep=;\npath;label\n# a comment\n#1.png;3\n;\nb.png;4\n;\n")
    assert [(sample["id"], sample["label"]) for sample in ImageList(tmp_path / "list.csv")] == [
        ("#1.png", 3),
        ("b.png", 4),
    ]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "café"), ("gbk", "一只黑猫"), ("cp1251", "чёрный кот")])
def test_a_caption_or_a_list_in_a_code_page_needs_its_name(tmp_path, encoding, text):
    save(tmp_path / f"{text}.png", picture(4, 4))
    (tmp_path / f"{text}.txt").write_bytes(text.encode(encoding))
    (tmp_path / "list.csv").write_bytes(f"path,label\n{text}.png,3\n".encode(encoding))
    with pytest.raises(mf.SampleError, match=r"\.txt is not Unicode text in line 1.*encoding="):
        ImageFolder(tmp_path, captions=".txt")[0]
    with pytest.raises(mf.SourceError, match=r"list\.csv is not Unicode text in line 2.*encoding="):
        ImageList(tmp_path / "list.csv")
    assert ImageFolder(tmp_path, captions=".txt", encoding=encoding)[0]["captions"] == [text]
    assert ImageList(tmp_path / "list.csv", encoding=encoding)[0]["id"] == f"{text}.png"
