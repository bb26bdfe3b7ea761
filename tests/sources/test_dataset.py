"""``sources.Dataset``, and the forms that a user's image may take."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, plain, run, save, take
from torchvision.transforms.v2 import functional as reference

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed.sources import Dataset, ImageFolder

IMAGE = picture(40, 60)


def first(source, *chain, **options):
    return mf.Loader(source, global_batch_size=2, transform=chain, **options).batch(0)


@pytest.mark.parametrize(
    "form", [lambda file: file, str, lambda file: file.read_bytes(), lambda file: {"bytes": None, "path": str(file)}]
)
def test_bytes_and_paths_are_decoded_as_a_source_s_files_are(photos, form):
    folder = ImageFolder(photos)
    items = [(form(photos / folder[row]["id"]), 0) for row in range(len(folder))]
    for source in (items, Dataset(items), Dataset(items, rename={0: "image", 1: "label"})):
        assert torch.equal(
            first(source, T.RandomResizedCrop(20))["image"], first(folder, T.RandomResizedCrop(20))["image"]
        )
    assert torch.equal(first(Dataset(items))["image"], first(folder)["image"])


def test_a_bad_path_is_named_or_replaced(tmp_path):
    items = [{"image": tmp_path / "absent.jpg"}, {"image": save(tmp_path / "a.jpg", IMAGE)}]
    with pytest.raises(mf.SampleError, match=r"absent\.jpg.*cannot be read"):
        first(items, T.Resize(8))
    assert first(items, T.Resize(8), on_error="replace")["index"].tolist() == [1, 1]


def test_masks_and_depth_may_be_files_too(tmp_path):
    depth = np.arange(2400, dtype=np.uint16).reshape(40, 60) * 20
    item = {"image": IMAGE, "mask": save(tmp_path / "m.png", IMAGE[..., 0]), "depth": save(tmp_path / "d.png", depth)}
    batch = first(Dataset([item], fields={"depth": F.Dense()}), T.RandomHorizontalFlip(1))
    assert batch["depth"][0].tolist() == depth[:, ::-1].tolist()
    assert batch["mask"][0].tolist() == IMAGE[:, ::-1, 0].tolist()


@pytest.mark.parametrize("channels", [1, 2, 4, 13])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_any_channels_and_depth_resize_and_normalise(channels, dtype, white):
    pixels = (np.random.default_rng(0).random((40, 60, channels)) * white).astype(dtype)
    source = Dataset([{"image": pixels}], fields={"image": F.Image()})
    floats = torch.from_numpy(pixels.astype(np.float32) / white).permute(2, 0, 1)
    expected = reference.resize(floats, [17, 70])
    roundings = {np.uint8: 2, np.uint16: 1, np.float32: 0}[dtype]  # uint8 is rounded after each pass, as in Pillow
    tolerance = 1e-5 + roundings * 0.51 / white

    resized = first(source, T.Resize((17, 70)))["image"][0].numpy()
    assert resized.dtype == dtype and abs(resized / white - expected.numpy()).max() < tolerance
    mean = [0.05 * channel for channel in range(channels)]
    normalised = first(source, T.Resize((17, 70)), T.Normalize(mean, 0.5))["image"][0]
    assert (normalised - reference.normalize(expected, mean, [0.5] * channels)).abs().max() < 2 * tolerance


def test_deep_pil_images_keep_their_values_when_declared(caplog):
    heights = np.linspace(-3, 900, 2400, dtype=np.float32).reshape(40, 60)
    for values in (heights, heights.clip(0).astype(np.uint16)):
        source = Dataset([{"image": Image.fromarray(values)}], fields={"image": F.Image()})
        assert first(source, T.RandomVerticalFlip(1))["image"][0, 0].tolist() == values[::-1].tolist()
    assert not caplog.records
    with pytest.raises(mf.SampleError, match="black and white are not known"):
        run(Image.fromarray(heights), [T.Resize(8)])
    run(Image.fromarray(heights.clip(0, 1)), [T.Resize(8)])
    assert "became 8-bit RGB" in caplog.text


def test_colour_on_floats_agrees_with_torchvision_and_refuses_other_ranges():
    floats = torch.from_numpy(IMAGE).permute(2, 0, 1) / 255
    for name, amount in {"brightness": 1.3, "contrast": 0.6, "saturation": 1.4, "hue": 0.2}.items():
        ours = run(floats, [T.ColorJitter(**{name: (amount, amount)})])["image"][0]
        torch.testing.assert_close(ours, getattr(reference, f"adjust_{name}")(floats, amount), atol=1e-3, rtol=0)
    blurred = run(floats, [T.GaussianBlur((3, 7), 1.5)])["image"][0]
    torch.testing.assert_close(blurred, reference.gaussian_blur(floats, [3, 7], [1.5, 1.5]), atol=1e-4, rtol=0)
    with pytest.raises(mf.SampleError, match="from 0 to 1"):
        run(floats * 255, [T.ColorJitter(0.4)])


def test_rename_and_a_guessed_image_key(caplog):
    items = [{"img": IMAGE, "fine_label": 3}]
    batch = first(Dataset(items, rename={"img": "image", "fine_label": "label"}), T.Resize(20))
    assert batch["label"].tolist() == [3, 3] and not caplog.records
    assert torch.equal(first(items, T.Resize(20))["image"], batch["image"]) and "'img' is taken" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"fields": {"dept": F.Dense()}}, "declares 'dept', which the item lacks. Did you mean 'depth'"),
        ({"fields": {"objects.bboxes": F.Boxes()}}, "declares 'objects.bboxes', which the item lacks"),
        ({"rename": {"img": "image"}}, "rename= has 'img'"),
        ({"rename": {"depth": "image"}}, "one name"),
        ({"fields": {"depth": F.Dense()}}, r"'depth' has size \(20, 30\)"),
        ({"fields": {"depth": F.Boxes()}}, r"must be \(n, 4\)"),
        ({"fields": {"depth": F.Dense}}, r"write Dense\(\)"),
        ({"fields": {"depth": "dense"}}, "kinds from mixfeed.fields"),
    ],
)
def test_a_wrong_declaration_is_an_error_and_never_a_bad_sample(arguments, words):
    with pytest.raises(mf.MixfeedError, match=words):
        first(
            Dataset([{"image": IMAGE, "depth": np.zeros((20, 30)), "objects": {"bbox": []}}], **arguments),
            on_error="replace",
        )


def test_a_wrapped_dataset_keeps_its_order_sizes_labels_and_state(photos):
    def loader(source):
        part = mf.Part(source, balance_classes=True, transform=[T.RandomResizedCrop(16)])
        return mf.Loader(part, global_batch_size=4, group_by_aspect=True, num_workers=1)

    with loader(ImageFolder(photos)) as bare, loader(Dataset(ImageFolder(photos))) as wrapped:
        take(bare, 2)
        wrapped.load_state_dict(bare.state_dict())
        assert plain(take(wrapped, 2)) == plain(take(bare, 2))


def test_a_batch_shares_no_memory_with_its_dataset():
    item = {"image": IMAGE, "boxes": torch.tensor([[1.0, 1, 9, 9]]), "labels": torch.tensor([1])}
    item["instance_masks"] = torch.ones(1, 40, 60, dtype=torch.bool)
    batch = first(Dataset([item]))
    for key in ("boxes", "labels", "instance_masks"):
        batch[key][0].zero_()
        assert item[key].all()


def test_a_recipe_declares_fields(tmp_path):
    mf.register("DepthPairs")(lambda: [(IMAGE, np.full((40, 60), 2.5, np.float32), [[8, 8, 20, 10]])])
    (tmp_path / "recipe.yaml").write_text(
        """
        version: 1
        val:
          global_batch_size: 1
          transform: [{CenterCrop: [40, 64]}]
          source:
            type: Dataset
            dataset: {type: DepthPairs}
            rename: {0: image, 1: depth, 2: boxes}
            fields: {depth: {Dense: {fill: -1}}, boxes: {Boxes: xywh}}
        """
    )
    batch = mf.from_recipe(tmp_path / "recipe.yaml", "val").batch(0)
    assert batch["boxes"][0].tolist() == [[10, 8, 30, 18]] and batch["depth"][0, 0, :3].tolist() == [-1, -1, 2.5]


@pytest.mark.parametrize("present", [0, 9])
def test_a_declared_field_is_padded_even_where_no_row_has_it(present):
    items = [{"image": IMAGE, "depth": None, "boxes": None} for _ in range(10)]
    items[present] = {"image": IMAGE, "depth": np.ones((40, 60), np.float32), "boxes": [[1, 1, 5, 5]]}
    source = Dataset(items, fields={"depth": F.Dense(fill=-1), "boxes": F.Boxes()})
    batch = mf.EvalLoader(source, global_batch_size=2, transform=[T.CenterCrop(20)]).batch(2)
    assert torch.equal(batch["depth"], torch.full((2, 20, 20), -1.0)) and batch["boxes"][1].shape == (0, 4)
