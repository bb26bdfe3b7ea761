"""``Flow`` and ``Depth``, and their files."""

import ast
import copy
import importlib
import inspect
import io
import struct
import tarfile

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, save

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed.sources import Dataset, File, Source, Table, Tar

IMAGE = picture(6, 8)
FLOW = np.random.default_rng(0).integers(-640, 640, (6, 8, 2)).astype(np.float32) / 64
KNOWN = np.arange(48).reshape(6, 8) % 5 > 0
EXPECTED = np.where(KNOWN[..., None], FLOW, np.nan).transpose(2, 0, 1)
MILLIMETRES = np.arange(48, dtype=np.uint16).reshape(6, 8) * 1300


def first(source, *chain, **options):
    return mf.Loader(source, global_batch_size=1, transform=chain, **options).batch(0)


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def encoded(ending, values):
    """OpenCV takes blue first."""
    return cv2.imencode(ending, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


WITH_NAN = np.dstack([*EXPECTED, np.zeros((6, 8), np.float32)])
FLOW_FILES = {
    "flo": b"PIEH" + struct.pack("<ii", 8, 6) + np.where(KNOWN[..., None], FLOW, 1.6e9).astype("<f4").tobytes(),
    "png": encoded(".png", np.dstack([FLOW * 64 + 2**15, KNOWN]).astype(np.uint16)),
    "pfm": encoded(".pfm", WITH_NAN),
    "big-endian.pfm": b"PF\n8 6\n1.0\n" + WITH_NAN[::-1].astype(">f4").tobytes(),
    "npy": npy(WITH_NAN[..., :2]),
    "planes.npy": npy(EXPECTED.astype(np.float64)),
}
DEPTH_FILES = {
    "png": encoded(".png", MILLIMETRES),
    "pfm": encoded(".pfm", MILLIMETRES.astype(np.float32)),
    "tif": encoded(".tif", MILLIMETRES.astype(np.float32)),
    "npy": npy(np.where(MILLIMETRES, MILLIMETRES, np.inf)[..., None]),
}


def every_source(folder, key, kind, ending, content):
    """Each gives the image and this file."""
    file = folder / f"0.{key}.{ending.rpartition('.')[2]}"
    file.write_bytes(content)
    image = save(folder / "0.image.png", IMAGE)
    (folder / "t.csv").write_text(f"image,{key}\n{image.name},{file.name}\n")
    with tarfile.open(folder / "t.tar", "w") as archive:
        for member in (image, file):
            archive.add(member, member.name)

    class Own(Source):
        schema = {"image": F.Image(), key: kind}  # noqa: RUF012

        def __len__(self):
            return 1

        def record(self, index):
            return {"image": File(image), key: File(file)}

    yield Dataset([{"image": IMAGE, key: file}], fields={key: kind})
    yield Dataset([{"image": IMAGE, key: content}], fields={key: kind})
    yield Own(cache=1e6)
    yield Table(folder / "t.csv", fields={key: kind}, cache=1e6)
    yield Tar(folder / "t.tar", image="image", fields={key: kind})


@pytest.mark.parametrize("ending", FLOW_FILES)
def test_flow_files_from_every_kind_of_source(tmp_path, ending):
    sources = list(every_source(tmp_path, "flow", F.Flow(), ending, FLOW_FILES[ending]))
    undeclared = [{"image": IMAGE, "flow": str(next(tmp_path.glob("0.flow.*")))}]
    for source in [*sources, *sources, undeclared]:  # the second time, images come from the cache
        flow = first(source, T.RandomHorizontalFlip(1))["flow"]
        assert flow.dtype == torch.float32
        np.testing.assert_array_equal(flow[0], EXPECTED[:, :, ::-1] * [[[-1]], [[1]]])


@pytest.mark.parametrize("ending", DEPTH_FILES)
def test_depth_files_from_every_kind_of_source(tmp_path, ending):
    for source in every_source(tmp_path, "depth", F.Depth(scale=0.001), ending, DEPTH_FILES[ending]):
        depth = first(source, T.RandomVerticalFlip(1), T.Pad(1))["depth"]
        assert depth.dtype == torch.float32
        np.testing.assert_allclose(depth, np.pad(MILLIMETRES[::-1] / 1000, 1)[None], rtol=1e-6)


@pytest.mark.parametrize(
    ("key", "content", "words"),
    [
        ("flow", FLOW_FILES["flo"][:-4], "8 x 6, but 380 bytes"),
        ("flow", FLOW_FILES["flo"][:6], "within its header"),
        ("flow", b"PIEH" + struct.pack("<ii", -8, -6) + bytes(384), "-8 x -6"),
        ("flow", FLOW_FILES["png"][:-40], "cannot be decoded"),
        ("flow", FLOW_FILES["npy"][:-4], "cannot be read as Flow"),
        ("flow", npy(np.array([None])), "cannot be read as Flow"),
        ("flow", encoded(".png", IMAGE), "16-bit colour PNG"),
        ("flow", DEPTH_FILES["png"], "16-bit colour PNG"),
        ("flow", b"", "not a .flo"),
        ("depth", encoded(".png", IMAGE), "one number for each pixel"),
        ("depth", npy(FLOW), "one number for each pixel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_something_else_is_a_bad_file(tmp_path, key, content, words):
    kind = F.Flow() if key == "flow" else F.Depth()
    for source in every_source(tmp_path, key, kind, "bin", content):
        with pytest.raises(mf.SampleError, match=rf"{words}.*on_error='replace'"):
            first(source, T.Resize(4))


@pytest.mark.parametrize("as_tensor", [False, True])
def test_flow_keeps_its_axes_and_is_not_changed_in_place(as_tensor):
    given = np.where(KNOWN[..., None], FLOW, 1e10)
    given = torch.tensor(given).permute(2, 0, 1) if as_tensor else given
    flow = first([{"image": IMAGE, "flow": given}], T.Resize((18, 16)))["flow"][0]
    expected = (EXPECTED * [[[2]], [[3]]]).repeat(3, axis=1).repeat(2, axis=2)
    np.testing.assert_array_equal(flow, expected if as_tensor else expected.transpose(1, 2, 0))
    assert given.max() == 1e10


def test_a_file_of_another_size_is_refused(tmp_path):
    sources = every_source(tmp_path, "flow", F.Flow(), "npy", npy(FLOW[:3]))
    for source in [*sources, [{"image": IMAGE, "flow": tmp_path / "0.flow.npy"}]]:
        with pytest.raises(mf.SampleError, match=r"is 8 x 3, but its image is 8 x 6|'flow' has size \(2, 3, 8\)"):
            first(source, T.Resize(4))


def test_flow_that_no_sample_has_is_unknown():
    flow = first(Dataset([{"image": IMAGE, "flow": None}], fields={"flow": F.Flow()}))["flow"]
    assert flow.shape == (1, 2, 6, 8) and flow.isnan().all()


def test_padding_that_mirrors_the_image_has_no_flow():
    flow = first([{"image": IMAGE, "flow": FLOW}], T.Pad(2, padding_mode="reflect"))["flow"][0]
    np.testing.assert_array_equal(flow, np.pad(FLOW, [(2, 2), (2, 2), (0, 0)], constant_values=np.nan))


@pytest.mark.parametrize(
    "depth", [MILLIMETRES[..., None], torch.tensor(MILLIMETRES[None]), Image.fromarray(MILLIMETRES)]
)
def test_depth_is_scaled_once_whatever_comes_between(depth):
    source = Dataset([{"image": IMAGE, "range": depth}], fields={"range": F.Depth(scale=0.5)})
    flip = T.RandomHorizontalFlip(1)
    assert first(source, flip, copy.copy, flip, copy.copy)["range"].tolist() == [(MILLIMETRES / 2).tolist()]


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ({"disparity": FLOW[..., 0]}, "'disparity' may hold vectors or distances"),
        ({"flow": WITH_NAN}, "'flow'.*two channels"),
        ({"depth": WITH_NAN}, "'depth'.*one channel"),
    ],
)
def test_a_map_that_cannot_follow_is_an_error(item, words):
    with pytest.raises(mf.MixfeedError, match=words):
        first([{"image": IMAGE, **item}], T.Resize(4))


def test_real_files_agree_with_opencv(data):
    folder = data / "tasks/flow"
    kitti = cv2.imread(str(folder / "kitti/flow_gt.png"), cv2.IMREAD_UNCHANGED)
    for image, file, expected in [
        ("kitti/frame1.png", "kitti/flow_gt.png", np.where(kitti[..., :1], kitti[..., :0:-1] / 64 - 512, np.nan)),
        ("chairs/00001_img1.ppm", "chairs/00001_flow.flo", cv2.readOpticalFlow(str(folder / "chairs/00001_flow.flo"))),
    ]:
        flow = first(Dataset([{"image": folder / image, "flow": folder / file}]))["flow"][0]
        np.testing.assert_array_equal(flow.permute(1, 2, 0), expected)


@pytest.mark.parametrize("kind", [F.Flow, F.Depth, F.OrientedBoxes])
def test_the_proving_kinds_use_only_public_names(kind):
    """They import each from the module that defines it, since the package imports them."""
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(kind)))):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("mixfeed")):
            for name in (alias.name for alias in node.names):
                public = F if name in F.__all__ else mf
                assert name in public.__all__
                assert getattr(public, name) is getattr(importlib.import_module(node.module), name)
        assert not (isinstance(node, ast.Import) and any(alias.name.startswith("mixfeed") for alias in node.names))
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))
    assert [name for name in vars(kind) if name.startswith("_") and not name.endswith("__")] == []
