import io
import json
import shutil

import datasets
import numpy as np
import pandas
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from support import picture, pixels_and_labels, save
from web_server import Server

import mixfeed as mf
from mixfeed import fields as F
from mixfeed.sources import ImageFolder, ImageList, Table


@pytest.fixture
def table(tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"{name}.jpg", picture(48, 64, seed))

    def write(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Table(tmp_path / name, **options)

    return write


def column(source, key):
    return [np.asarray(source[row][key]).tolist() for row in range(len(source))]


@pytest.fixture(scope="module")
def hugging_face(photos):
    folder = ImageFolder(photos)
    files = [{"bytes": (photos / folder._id_of(row)).read_bytes(), "path": None} for row in range(len(folder))]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=folder.classes)})
    return datasets.Dataset.from_dict({"image": files, "label": folder.labels.tolist()}, features)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.jpg,dog\nb.jpg,cat\n",
        "Label;File Name\r\ndog;a.jpg\r\n;\r\ncat ; b.jpg\r\n",
        "Pets of 2024,,\n\nid,class,image\n1,dog,a.jpg\n2,cat,B.JPG\n,,\n",
        "sep=|\nphoto|label\n.\\a.jpg|dog\n./b.jpg|cat",
        '"path"\t"label"\n"a.jpg"\t"dog"\n"b.jpg"\t"cat"\n'.encode("utf-16"),
        ",filename,label\n0,a,dog\n1,b,cat\n".encode("utf-8-sig"),
        "path label\na.jpg   dog\nb.jpg cat\n",
    ],
)
def test_tables_as_people_save_them(table, text):
    source = table(text)
    assert (column(source, "id"), source.labels.tolist(), source.classes) == (
        ["a.jpg", "b.jpg"],
        [1, 0],
        ["cat", "dog"],
    )


@pytest.mark.parametrize(
    ("text", "options", "key", "wanted"),
    [
        ("path,label\na.jpg,10\nb.jpg,2.0\nc.jpg,NA", {}, "label", [10, 2, -100]),
        ("path,label\na.jpg,1\nb.jpg,2", {"classes": ["1", "2"]}, "label", [0, 1]),
        ("path,label\na.jpg,cat\nb.jpg,dog", {"classes": {"dog": 0, "cat": 5}}, "label", [5, 0]),
        ("path,age\na.jpg,1.5\nb.jpg,3", {"label": "age"}, "label", [1.5, 3]),
        ("path,label,Split\na.jpg,1,train\nb.jpg,2,test", {"where": {"split": "test"}}, "label", [2]),
        ("path;label\na.jpg;1.125\nb.jpg;1.5\nc.jpg;2", {}, "label", [1.125, 1.5, 2]),
        ("path,x1,y1,x2,y2\na.jpg,9,8,1,2", {}, "boxes", [[[1, 2, 9, 8]]]),
        ("path,label\na.jpg,-1\nb.jpg,1", {}, "label", [0, 1]),
        ("path,label\na.jpg,[1 0]\nb.jpg,[0 1]", {}, "tags", [[0], [1]]),
        ("path,label\na.jpg,x y\nb.jpg,y x", {"label_separator": " "}, "tags", [[0, 1], [1, 0]]),
        ("path;x1;y1;x2;y2\na.jpg;1,5;2;20,125;30", {}, "boxes", [[[1.5, 2, 20.125, 30]]]),
        ("path,class,x1,y1,x2,y2\na.jpg,x,1,1,5,5\nb.jpg,clear,NaN,NaN,NaN,NaN", {}, "classes", [[0], []]),
        ('path\ttext\na.jpg\t"Stop" it says\nb.jpg\t"Go"', {}, "captions", [['"Stop" it says'], ['"Go"']]),
        ("path,x,y\na.jpg,-1,1", {"label": ["x", "y"]}, "label", [[0, 1]]),
        ("path,lr\na.jpg,1e-05\nb.jpg,0.5", {"fields": ["lr"]}, "lr", [1e-5, 0.5]),
        ("path,class,x_center,y_center,width,height\na.jpg,1,9,9,4,2", {}, "boxes", [[[7, 8, 11, 10]]]),
        ("3,a.jpg\n1,b.jpg", {"label": 0}, "label", [3, 1]),
        ("path,labels\na.jpg,\"['y', 'x']\"\nb.jpg,[]", {}, "tags", [[1, 0], []]),
        ("path,labels\na.jpg,y x\nb.jpg,x", {"label_separator": " "}, "tags", [[1, 0], [0]]),
        ("path,labels\na.jpg,[0 1 1]\nb.jpg,[1 0 0]", {}, "tags", [[1, 2], [0]]),
        ("path,x,y\na.jpg,1,1\nb.jpg,0,1", {"label": ["x", "y"]}, "label", [[1, 1], [0, 1]]),
        ("path,x,y\na.jpg,1,1\nb.jpg,0,1", {"label": ["x", "y"]}, "tags", [[0, 1], [1]]),
        ('path,text\na.jpg,"one,\ntwo"\nb.jpg,[sic]', {}, "captions", [["one,\ntwo"], ["[sic]"]]),
        ("path,zip,n\na.jpg,007,1\nb.jpg,1,2", {"fields": ["zip", "n"]}, "zip", ["007", "1"]),
        ("path,zip,n\na.jpg,007,1\nb.jpg,1,2", {"fields": ["zip", "n"]}, "n", [1, 2]),
        ("path,label\na.jpg,猫\nb.jpg,犬".encode("shift_jis"), {"encoding": "shift_jis"}, "label", [1, 0]),
        (
            "filename,class,xmin,ymin,xmax,ymax\na.jpg,x,1,2,9,8\nb.jpg,,,,,\na.jpg,y,3,4,7,6",
            {},
            "boxes",
            [[[1, 2, 9, 8], [3, 4, 7, 6]], []],
        ),
    ],
)
def test_columns(table, text, options, key, wanted):
    source = table(text, **options)
    assert column(source, key) == wanted
    batch = mf.EvalLoader(source, global_batch_size=len(source), num_workers=0)
    assert [np.asarray(row).tolist() for row in next(iter(batch))[key]] == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path;label\na.jpg;1,5\nb.jpg;2", "decimal point"),
        ("path,caption\na.jpg,one, two", "line 2 .* quotes"),
        ('path,caption\na.jpg,"open\nb.jpg,two', "Check its quotes"),
        ('path,caption\na.jpg,"open\nb.jpg,five feet 2"', "line 2 .* takes in the row"),
        ("path;x1;y1;x2;y2\na.jpg;1;2;1,200;30", "'1,200' may mark thousands"),
        ('path,bbox\na.jpg,"[1, 2, 3]"', "not four numbers"),
        ("path,text\na.jpg,一只黑猫".encode("gbk"), "line 2.*encoding="),
        ("path;label\na.jpg;1.200\nb.jpg;950", "'1.200' in 'label'.*thousands"),
        ("path,label\na.jpg,cat\nb.jpg,cat.", "'cat' and 'cat.'"),
        ("path\tlabel\na.jpg\t950\nb.jpg\t1.200", "thousands"),
        ("path,label\n,1", "line 2 .* names no image"),
        ("path,label,class\na.jpg,1,2", "Choose one with label="),
        ("path,label\na.jpg,1\nz.jpg,1", r"'z.jpg' \(line 3\)"),
        ("path,label\n", "no rows"),
        ("path,width,height,class,x1,y1,x2,y2\na.jpg,128,96,x,1,1,5,5", "is 64 x 48, not 128 x 96"),
    ],
)
def test_a_message_names_the_cause(table, text, words):
    with pytest.raises(mf.SourceError, match=words):
        table(text)


def test_columns_that_were_not_read_are_named(table, caplog):
    assert "label" not in table("path,breed\na.jpg,x")[0] and "1 column was not read" in caplog.text


@pytest.mark.parametrize(
    ("text", "words", "options", "key", "wanted"),
    [
        ("path,kind,x1,y1,x2,y2\na.jpg,7,1,1,5,5", "kind. Name it with label=", {"label": "kind"}, "classes", [[7]]),
        ("path,x1,y1,x2,y2\na.jpg,1,1,5,5\na.jpg,,2,6,6", "four numbers", {"bad_objects": "skip"}, "classes", [[0]]),
        (
            "path,bbox\na.jpg,[40 9 60 30]\na.jpg,[50 9 60 30]",
            "box_format=",
            {"box_format": "xywh"},
            "classes",
            [[0, 0]],
        ),
        ("a.jpg,1,1,5,5,2", "no header", {"label": 5}, "label", [2]),
        ("path,label,split\na.jpg,1,0\nb.jpg,2,1", "where=", {"where": {"split": [0, 1]}}, "label", [1, 2]),
        ("path,label,mode\na.jpg,1,train\nb.jpg,2,test", "where=", {"fields": ["mode"]}, "label", [1, 2]),
        (
            "path,label,Usage\na.jpg,1,Training\nb.jpg,2,PublicTest",
            "where=",
            {"where": {"usage": "Training"}},
            "label",
            [1],
        ),
        ("path,label\na.jpg,x\na.jpg,y", "another label.*a.jpg", {"repeats": "keep"}, "label", [0, 1]),
        ("id,target\na,16 0\nb,7", "label_separator=' '", {"label_separator": " "}, "tags", [[16, 0], [7]]),
        ("path,label\na.jpg,x|y\nb.jpg,z", r"label_separator='\|'", {"label_separator": "|"}, "tags", [[0, 1], [2]]),
        ("path,label\na.jpg,Cat\nb.jpg,cat", "letter case", {"classes": {"cat": 0, "Cat": 0}}, "label", [0, 0]),
        ("path,label\na.jpg,10\nb.jpg,2\nc.jpg,odd", "'odd' among", {"no_label": "odd"}, "label", [10, 2, -100]),
        ("path,label\na.jpg,EU\nb.jpg,NA", "'NA'.*no_label=", {"classes": ["EU", "NA"]}, "label", [0, 1]),
        ("path,label\na.jpg,15%\nb.jpg,7%", "like a number", {"classes": ["7%", "15%"]}, "label", [1, 0]),
        ("path,label\na.jpg,-30\nb.jpg,5", "negative", {"label": False, "fields": ["label"]}, "label", [-30, 5]),
    ],
)
def test_a_doubt_names_the_argument_that_settles_it(table, text, words, options, key, wanted):
    with pytest.raises(mf.SourceError, match=words):
        table(text)
    assert column(table(text, **options), key) == wanted


@pytest.mark.parametrize(
    "names",
    [
        ["A", "a", "b"],
        ["A", "A+", "A-"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        [f"{rank} of {suit}" for rank in ("ace", "two", "ten", "king") for suit in ("clubs", "hearts", "spades")],
    ],
)
def test_ordinary_names_raise_no_doubt(table, tmp_path, names):
    for number in range(len(names)):
        shutil.copy(tmp_path / "a.jpg", tmp_path / f"{number}.jpg")
    rows = [f"{number}.jpg;{name};{('coco', 'voc')[number % 2]}" for number, name in enumerate(names)]
    assert table("\n".join(["path;label;dataset", *rows])).classes == sorted(names)


@pytest.mark.parametrize(
    ("columns", "cells", "key", "wanted"),
    [
        ("label", ["cat", "dog", "dog"], "label", [1]),
        ("label", ["1", "?", "-1"], "label", [0]),
        ("label", ["3", "unknown", "5"], "label", [5]),
        ("label", ["[2]", "[0 2]", "[0 1]"], "tags", [[0, 1]]),
        ("class,x1,y1,x2,y2", ["cat,1,1,5,5", "cow,0,0,0,0", "dog,1,1,5,5"], "classes", [[1]]),
    ],
)
def test_labels_are_settled_over_all_rows(table, columns, cells, key, wanted):
    rows = [f"{name}.jpg,{split},{cell}" for name, split, cell in zip("abc", ("train", "test", "val"), cells)]
    assert column(table("\n".join([f"path,split,{columns}", *rows]), where={"split": "val"}), key) == wanted


def test_where_does_not_lose_a_row_to_its_spelling(table):
    text = "path,split\na.jpg,train\nb.jpg,Train\nc.jpg,val"
    with pytest.raises(mf.SourceError, match=r"\['train', 'Train'\]"):
        table(text, where={"split": "train"})
    assert [len(table(text, where={"split": chosen})) for chosen in (["train", "Train"], ["train"])] == [2, 1]


def test_a_validation_table_that_lacks_a_class_needs_the_training_classes(table):
    train = table("path,label\na.jpg,cat\nb.jpg,dog", "pets_train.csv")
    with pytest.raises(mf.SourceError, match=r"pets_train\.csv.*'dog'.*classes="):
        table("path,label\nc.jpg,dog", "pets_val.csv")
    assert table("path,label\nc.jpg,dog", "pets_val.csv", classes=train).labels.tolist() == [1]


def test_clipped_boxes_follow_an_image_that_is_replaced(table, tmp_path):
    assert column(table("path,x1,y1,x2,y2\na.jpg,1,1,90,70"), "boxes") == [[[1, 1, 64, 48]]]
    (tmp_path / "a.jpg").write_bytes(save(tmp_path / "b.jpg", picture(96, 128)).read_bytes())
    assert column(Table(tmp_path / "t.csv"), "boxes") == [[[1, 1, 90, 70]]]


def test_a_key_that_the_first_lines_lack_is_read(table):
    rows = [{"file_name": "a.jpg"}] * 150 + [{"file_name": "b.jpg", "text": "late"}]
    assert table("\n".join(map(json.dumps, rows)), "t.jsonl")[150]["captions"] == ["late"]


def test_lists_of_named_classes_are_not_flags(hugging_face):
    features = datasets.Features(image=datasets.Image(), label=datasets.Sequence(datasets.ClassLabel(names=[*"xyz"])))
    image = hugging_face.data.column("image")[0].as_py()
    source = Table(datasets.Dataset.from_dict({"image": [image], "label": [[1, 1, 0]]}, features))
    assert (source.classes, {*source[0]["tags"]}) == ([*"xyz"], {0, 1})


@pytest.mark.parametrize("text", ["label,path\n1,a.jpg", "a.jpg,cat\nb.jpg,dog", "1 a.jpg", "a.jpg,1,2"])
def test_a_table_given_as_a_list_is_sent_to_table(table, tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(mf.SourceError, match=r"sources\.Table"):
        ImageList(tmp_path / "list.csv")


def test_objects_and_pictures_in_json_lines(table, tmp_path):
    depth = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    save(tmp_path / "depth.png", depth)
    objects = {"bbox": [[1, 2, 3, 4], [9, 9, 9, 9]], "category": [4, 2], "area": [12.0, 81.0], "iscrowd": [0, 1]}
    rows = [
        {"file_name": "a.jpg", "objects": objects, "depth": "depth.png"},
        {"file_name": "b.jpg", "depth": "depth.png"},
    ]
    fields = {"depth": F.Dense(), "objects.area": F.PerObject()}
    source = table("\n".join(map(json.dumps, rows)), "t.jsonl", fields=fields)
    batch = next(iter(mf.EvalLoader(source, global_batch_size=2, transform=[mf.transforms.RandomHorizontalFlip(1)])))
    assert [boxes.tolist() for boxes in batch["boxes"]] == [[[60, 2, 63, 6]], []]
    assert (batch["classes"][0].tolist(), batch["area"][0].tolist()) == ([4], [12])
    assert np.array_equal(batch["depth"][1], depth[:, ::-1])


def test_real_objects(data):
    file = data / "layouts/hf_objects/train/metadata.jsonl"
    source = Table(file)
    for row, line in enumerate(file.read_text().splitlines()[:8]):
        boxes = json.loads(line)["objects"]["bbox"]
        assert source[row]["boxes"].tolist() == [[x, y, x + w, y + h] for x, y, w, h in boxes]


@pytest.mark.parametrize("writer", ["datasets", "none", "snappy", "zstd"])
def test_parquet_gives_the_folders_batches(hugging_face, photos, tmp_path, caplog, writer):
    for number in range(2):
        shard = hugging_face.shard(2, number, contiguous=True).flatten_indices()
        path = tmp_path / f"train-{number}.parquet"
        if writer == "datasets":
            shard.to_parquet(path, batch_size=5)
        else:
            pyarrow.parquet.write_table(shard.data.table, path, row_group_size=5, compression=writer)
    source = Table(tmp_path)
    is_copied = writer in ("snappy", "zstd")
    assert ("were copied" in caplog.text) == is_copied and (".parquet" in source._file_of(0)) != is_copied
    assert source.classes == ["class0", "class1", "class2"]
    assert pixels_and_labels(source) == pixels_and_labels(ImageFolder(photos))
    if is_copied:
        shutil.rmtree(source._file_of(0).rpartition("/")[0])
        assert Table(tmp_path)[0]["label"] == 0


def test_a_remote_parquet_sample_is_one_request(hugging_face, photos, tmp_path):
    hugging_face.to_parquet(tmp_path / "t.parquet")
    server = Server(tmp_path)
    try:
        source = Table(f"{server.url}/t.parquet")
        source[0]  # the first read also looks at the depth of a few images
        before = server.requests
        assert torch.equal(source[7]["image"], ImageFolder(photos)[7]["image"]) and server.requests == before + 1
    finally:
        server.close()


def test_parquet_from_pandas(table, tmp_path):
    data = (tmp_path / "a.jpg").read_bytes()
    pandas.DataFrame({"jpg": [data, data], "tags": [["x"], []]}).to_parquet(tmp_path / "t.parquet", compression=None)
    source = Table(tmp_path / "t.parquet")
    assert np.array_equal(source[1]["image"].permute(1, 2, 0), Image.open(io.BytesIO(data)))
    assert column(source, "tags") == [[0], []]


def test_a_hugging_face_dataset_takes_the_fast_path(hugging_face, photos):
    order = [*range(23, -1, -1)]
    dataset = hugging_face.add_column("note", [*map(str, range(24))]).select(order)
    wanted = pixels_and_labels(ImageFolder(photos).select(order))
    assert pixels_and_labels(Table(dataset), executor="processes", num_workers=1) == wanted
    assert pixels_and_labels(dataset.remove_columns("note")) == wanted
    with mf.Loader(dataset, global_batch_size=4, transform=[mf.transforms.Resize((8, 8))], num_workers=1) as loader:
        batch = next(iter(loader))
        assert not loader._pipeline.task.runs_user_code
    assert batch["note"] == [str(order[index]) for index in batch["index"]]


def test_decimal_commas_in_a_field_are_noted(table, caplog):
    text = "path;weight;remark\na.jpg;2;1,5\nb.jpg;1,5;heavy"
    assert column(table(text, fields=["remark"]), "remark") == ["1,5", "heavy"] and "stay text" not in caplog.text
    assert column(table(text, fields=["weight"]), "weight") == ["2", "1,5"] and "'1,5' in 'weight'" in caplog.text


def test_objects_that_are_all_crowds_are_not_dropped_unasked(table):
    text = json.dumps({"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]], "category": [4], "iscrowd": [1]}})
    with pytest.raises(mf.SourceError, match="crowds='keep'"):
        table(text, "t.jsonl")
    assert column(table(text, "t.jsonl", crowds="keep"), "classes") == [[4]]


@pytest.mark.parametrize(
    ("text", "options", "earlier", "identity"),
    [
        (
            "path,label,split\na.jpg,x,train\nb.jpg,y,val",
            {"where": {"split": "val"}},
            {"classes": ["y"]},
            "b77ef35d72b0d3dc",
        ),
        ("path,label\na.jpg,-1\nb.jpg,1", {}, {"no_label": -1}, "b22482e7727b2be5"),
        ("path,label\na.jpg,[1 0]\nb.jpg,[0 1]", {}, {"classes": ["0", "1"]}, "89f7faf5120a6a2c"),
        (
            "path,class,x1,y1,x2,y2\na.jpg,z,1,1,5,5\nb.jpg,clear,0,0,0,0",
            {},
            {"classes": ["clear", "z"]},
            "c5a393fa2e76fdfe",
        ),
    ],
)
def test_an_argument_brings_back_the_identity_that_release_0_1_gave(table, text, options, earlier, identity):
    source = table(text, **options)
    [(name, value)] = earlier.items()
    assert source.identity != identity and source._earlier_reading == f"{name}={value!r}"
    assert table(text, **options, **earlier).identity == identity
