"""Write docs/gallery.md and its pictures. A new public transform needs a line in ``SECTIONS``, and a run of this."""

import json
import math
import random
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import mixfeed as mf
from mixfeed import transforms as T

DOCS = Path(__file__).resolve().parents[1] / "docs"

WIDTH, HEIGHT = 200, 150
SCENES = 6  # the first is the one shown, and the others are mixed into it
BOX_COLOURS = {"house": "#ff1744", "tree": "#ffea00", "kite": "#d500f9"}
SMOOTHING = 4  # scenes are painted this many times too large, and then reduced
MOST_RESULTS = 3
STEPS_TRIED = 12
GAP = 10
CAPTION_HEIGHT = 18


class Example(NamedTuple):
    """``call`` is evaluated, and begins the sentence that ``note`` ends. ``seed`` finds draws that show the effect."""

    name: str
    call: str
    note: str
    seed: int = 0


SECTIONS = {
    "Size": [
        Example("Resize", "T.Resize(90)", "sets the shorter side."),
        Example("RandomShortestSize", "T.RandomShortestSize([80, 120, 160])", "picks the shorter side."),
        Example("RandomScale", "T.RandomScale((0.5, 1.1))", "multiplies both sides by one factor."),
        Example(
            "ScaleJitter",
            "T.ScaleJitter((160, 160), scale_range=(0.4, 1.4))",
            "fits the image, then scales it at random.",
        ),
        Example(
            "ResizeToBucket",
            "T.ResizeToBucket([(96, 144), (120, 120), (144, 96)])",
            "covers the nearest shape, and crops the rest.",
        ),
        Example("Letterbox", "T.Letterbox(150)", "fits the image between grey bars."),
        Example("Pad", 'T.Pad((30, 10), padding_mode="reflect")', "adds a border without objects."),
        Example(
            "RandomZoomOut",
            "T.RandomZoomOut(fill=114, side_range=(1.1, 1.4), p=1)",
            "puts the image on a larger canvas.",
        ),
    ],
    "Crops": [
        Example("CenterCrop", "T.CenterCrop(110)", "keeps the middle."),
        Example("RandomCrop", "T.RandomCrop(110)", "keeps a window of a fixed size."),
        Example("RandomSizeCrop", "T.RandomSizeCrop(70, 150)", "keeps a window of a random size."),
        Example(
            "RandomResizedCrop", "T.RandomResizedCrop(150, scale=(0.2, 0.8))", "resizes a random share of the area."
        ),
        Example(
            "RandomIoUCrop", "T.RandomIoUCrop()", "overlaps the boxes, and drops objects whose centres lie outside."
        ),
        Example(
            "SanitizeBoxes",
            "[T.CenterCrop(110), T.SanitizeBoxes(min_visibility=0.6)]",
            "drops objects that are mostly cut off.",
        ),
    ],
    "Flips and warps": [
        Example("RandomHorizontalFlip", "T.RandomHorizontalFlip(p=1)", "swaps left and right."),
        Example("RandomVerticalFlip", "T.RandomVerticalFlip(p=1)", "swaps top and bottom."),
        Example("RandomDihedral", "T.RandomDihedral()", "picks one of eight flips and quarter turns.", seed=1),
        Example(
            "RandomRotation",
            'T.RandomRotation(30, interpolation="bilinear")',
            "keeps boxes upright, so they may be looser than their masks.",
        ),
        Example(
            "RandomAffine",
            'T.RandomAffine(10, translate=(0.1, 0.1), scale=(0.6, 1.2), shear=15, interpolation="bilinear")',
            "turns, shifts, scales and shears.",
        ),
    ],
    "Colour": [
        Example(
            "ColorJitter",
            "T.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)",
            "makes four changes in a random order.",
        ),
        Example("RandomHSV", "T.RandomHSV()", "applies YOLO's gains."),
        Example("PhotometricDistortion", "T.PhotometricDistortion()", "makes each of four changes half of the time."),
        Example("RandomPhotometricDistort", "T.RandomPhotometricDistort()", "may also shuffle the channels.", seed=1),
        Example("RandomGrayscale", "T.RandomGrayscale(p=1)", "keeps three channels."),
        Example("RandomSolarize", "T.RandomSolarize(threshold=128, p=1)", "inverts levels from the threshold up."),
        Example("GaussianBlur", "T.GaussianBlur(13, sigma=(0.5, 3))", "blurs the image, but not its masks.", seed=3),
        Example("RandomErasing", "T.RandomErasing(p=1)", "leaves boxes and masks whole."),
    ],
    "Policies": [
        Example("RandAugment", "T.RandAugment(num_ops=2, magnitude=15)", "applies two operations at one strength."),
        Example("TrivialAugmentWide", "T.TrivialAugmentWide()", "applies one operation at a random strength."),
        Example("AutoAugment", 'T.AutoAugment("imagenet")', "applies one of 25 learned pairs of operations."),
        Example("TimmRandAugment", 'T.TimmRandAugment("rand-m9-mstd0.5-inc1")', "takes timm's policy strings."),
    ],
    "Several samples in one": [
        Example("Mosaic", "[T.Resize(None, max_size=110), T.Mosaic(110)]", "joins four images at a random point."),
        Example("CopyPaste", "T.CopyPaste(p=1)", "pastes the objects of a random image, perhaps the same one.", seed=2),
        Example("MixUp", "T.MixUp(alpha=8)", "blends two rows, and keeps the objects of both."),
        Example(
            "CutMix",
            "T.CutMix(alpha=4)",
            "pastes a rectangle of another row. A partly covered object keeps its box.",
            seed=1,
        ),
    ],
    "Lists of others": [
        Example(
            "RandomApply",
            "T.RandomApply([T.RandomGrayscale(p=1), T.CenterCrop(110)], p=0.5)",
            "applies the whole list, or none of it.",
        ),
        Example(
            "RandomChoice",
            "T.RandomChoice([T.RandomGrayscale(p=1), T.CenterCrop(110), T.RandomVerticalFlip(p=1)])",
            "applies exactly one.",
        ),
        Example(
            "PerStep",
            "T.PerStep(T.RandomScale((0.4, 0.9)))",
            "gives all rows of a step the same random numbers.",
            seed=2,
        ),
        Example(
            "Views",
            "T.Views([[T.RandomResizedCrop(150, (0.4, 1))]] * 2 + [[T.RandomResizedCrop(70, (0.05, 0.3))]] * 3)",
            "gives several images, each with its own targets.",
        ),
        Example("OnImage", "T.OnImage(ImageOps.invert)", "runs a Pillow function that moves nothing."),
    ],
    "Output": [
        Example("ToFloat", "T.ToFloat()", "gives floats from 0 to 1."),
        Example("ToLuma", "T.ToLuma()", "gives one channel of brightness."),
        Example("Normalize", "T.Normalize()", "applies ImageNet's statistics. The picture is stretched to fit."),
    ],
}

INTRODUCTION = """\
<!-- Written by scripts/gallery.py. Change that script and run it. -->

# Gallery of transforms

Each picture shows a generated scene, and then results at their true size, with boxes and the white edges of masks.
Captions give the width first, unlike most calls. Settings are often stronger than in training. `T` is
[`mixfeed.transforms`](transforms.md), and `mixfeed preview` draws [your own data](recipes.md).
"""


def outline_of(name, x, y, size):
    """An object's corners, around (x, y). None is symmetric, so that flips show."""
    if name == "house":
        corners = [(-0.8, 1), (-0.8, 0), (-1, 0), (0, -1), (0.4, -0.6), (0.4, -1), (0.7, -1), (0.7, -0.3), (1, 0)]
        corners += [(0.8, 0), (0.8, 1)]
    elif name == "tree":
        corners = [(-0.12, 1), (-0.12, 0.6), (-0.65, 0.6), (-0.25, 0), (-0.45, 0), (0.1, -1), (0.45, 0), (0.3, 0)]
        corners += [(0.6, 0.6), (0.12, 0.6), (0.12, 1)]
    else:
        corners = [(0.6, -0.9), (0.8, 0.1), (-0.8, 1), (-0.5, -0.6)]
    return [(x + across * size, y + down * size) for across, down in corners]


def paint_landscape(size, generator, is_first):
    """A sky above a striped field. The first scene is a summer's day, and its partners have other colours."""
    skies = [("#ff9e6d", "#ffe9b0"), ("#23305e", "#8c7bb8"), ("#8a99a6", "#e8ecef")]
    sky = ("#3f8fdc", "#d9efff") if is_first else generator.choice(skies)
    stripes = ("#7cb454", "#6aa047") if is_first else generator.choice([("#d2b060", "#bd9a4c"), ("#e9eef5", "#ccd6e4")])
    picture = ImageOps.colorize(Image.linear_gradient("L").resize(size), *sky)
    pen = ImageDraw.Draw(picture)
    width, height = size
    for x in range(width):
        horizon = height * (0.62 + 0.04 * math.sin(7 * x / width))
        pen.line([(x, horizon), (x, height)], stripes[x * 20 // width % 2])
    return picture


def paint_object(picture, name, x, y, size):
    """Fill an object's outline with rectangles of colour, such as a house's roof, wall, door and window."""
    paint = Image.new("RGB", picture.size)
    pen = ImageDraw.Draw(paint)
    patches = {
        "house": [
            ((-1, -1, 1, 0), "#a8402f"),
            ((-1, 0, 1, 1), "#e8c98f"),
            ((-0.55, 0.3, -0.15, 1), "#5b3a22"),
            ((0.15, 0.25, 0.55, 0.6), "#35608f"),
        ],
        "tree": [((-1, -1, 1, 0), "#2a7d46"), ((-1, 0, 1, 0.6), "#1c5e36"), ((-1, 0.6, 1, 1), "#5b3a22")],
        "kite": [((-1, -1, 1, -0.2), "#ff8f1f"), ((-1, -0.2, 1, 1), "#d92b4b")],
    }
    for (left, top, right, bottom), colour in patches[name]:
        pen.rectangle((x + left * size, y + top * size, x + right * size, y + bottom * size), colour)
    mask = Image.new("L", picture.size)
    ImageDraw.Draw(mask).polygon(outline_of(name, x, y, size), 255)
    picture.paste(paint, mask=mask)


def objects_of(generator, is_first):
    """Each object's name, centre and size."""
    if is_first:
        return [("house", 82, 92, 36), ("tree", 164, 94, 38), ("kite", 34, 32, 18)]
    columns = generator.sample([30, 100, 170], 2)
    standing = [(name, x, generator.uniform(100, 120), 24) for name, x in zip(("house", "tree"), columns)]
    return [*standing, ("kite", generator.uniform(100, 175), generator.uniform(22, 34), 15)]


def write_scenes(folder):
    """Write the scenes in the COCO format, and open them."""
    generator = random.Random(3)
    images, annotations = [], []
    for number in range(SCENES):
        picture = paint_landscape((WIDTH * SMOOTHING, HEIGHT * SMOOTHING), generator, is_first=number == 0)
        for name, *place in objects_of(generator, is_first=number == 0):
            paint_object(picture, name, *(value * SMOOTHING for value in place))
            corners = np.array(outline_of(name, *place))
            box = [*corners.min(axis=0), *np.ptp(corners, axis=0)]
            links = {"id": len(annotations), "image_id": number, "category_id": list(BOX_COLOURS).index(name)}
            annotations.append({**links, "bbox": box, "segmentation": [corners.ravel().tolist()]})
        picture.reduce(SMOOTHING).save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT})
    categories = [{"id": number, "name": name} for number, name in enumerate(BOX_COLOURS)]
    file = folder / "instances.json"
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return mf.sources.Coco(file, masks=True)


def as_picture(pixels):
    """A ``(C, H, W)`` tensor in RGB. Floats that leave the range from 0 to 1 are stretched to fit it."""
    if pixels.is_floating_point():
        if pixels.min() < 0:
            pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min())
        pixels = (pixels * 255).round().byte()
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy())


def panel_of(batch, row=0):
    """A row's picture with its targets drawn on it, and a caption.

    ``mixfeed.preview`` would hide two things that this page is about: it draws all images equally large, and it tints
    the objects.
    """
    height, width = batch["size"][row].tolist()
    pixels = batch["image"][row, :, :height, :width]
    picture = as_picture(pixels)
    for region in batch["instance_masks"][row]:
        inside = Image.fromarray(region[:height, :width].numpy()).convert("L")
        picture.paste("white", mask=inside.filter(ImageFilter.FIND_EDGES))
    colours = list(BOX_COLOURS.values())
    for box, label in zip(batch["boxes"][row].round().tolist(), batch["classes"][row]):
        left, top, right, bottom = box
        ImageDraw.Draw(picture).rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), None, colours[label])
    values = f", from {pixels.min():.2f} to {pixels.max():.2f}" if pixels.is_floating_point() else ""
    return picture, f"{width} x {height}{values}"


def results_of(example, scenes):
    """The panels that show what an example's call does to the first scene."""
    chain = eval(example.call, {"T": T, "ImageOps": ImageOps})
    options = {"transform": chain if isinstance(chain, list) else [chain], "seed": example.seed, "num_workers": 0}
    if example.name == "PerStep":
        loader = mf.Loader(scenes.select([0]), global_batch_size=2, **options)
        places = [(step, row) for step in range(2) for row in range(2)]
        return [(panel_of(loader.batch(step), row)[0], f"step {step}, row {row}") for step, row in places]

    # Each batch holds all the scenes in order, so row 0 is the first scene at every step.
    loader = mf.Loader(mf.Part(scenes, shuffle=False), global_batch_size=SCENES, **options)
    if example.name == "Views":
        batch = loader.batch(0)
        views = [{**fields, "image": view} for view, fields in zip(batch["views"], batch["view_fields"])]
        return [(panel_of(view)[0], f"view {number}") for number, view in enumerate(views)]
    results = []
    for step in range(STEPS_TRIED):
        panel = panel_of(loader.batch(step))
        if panel not in results:
            results.append(panel)
        if len(results) == MOST_RESULTS:
            break
    return results


def side_by_side(panels):
    width = sum(picture.width + GAP for picture, _ in panels) + GAP
    height = max(picture.height for picture, _ in panels) + GAP + CAPTION_HEIGHT + GAP // 2
    strip = Image.new("RGB", (width, height), "white")
    left = GAP
    for picture, caption in panels:
        strip.paste(picture, (left, GAP))
        ImageDraw.Draw(strip).text((left, GAP + picture.height + 3), caption, "#333333", ImageFont.load_default(12))
        left += picture.width + GAP
    return strip


def write_pictures(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        scenes = write_scenes(Path(temporary))
        original, _ = panel_of(mf.EvalLoader(scenes, global_batch_size=1, num_workers=0).batch(0))
        for examples in SECTIONS.values():
            for example in examples:
                strip = side_by_side([(original, "The scene"), *results_of(example, scenes)])
                strip.save(folder / f"{example.name}.jpg", quality=72, subsampling=0, optimize=True)


def page():
    blocks = [INTRODUCTION.rstrip()]
    for title, examples in SECTIONS.items():
        blocks.append(f"## {title}")
        for name, call, note, _ in examples:
            blocks += [f"`{call}` {note}", f"![{name}](gallery/{name}.jpg)"]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    shutil.rmtree(DOCS / "gallery", ignore_errors=True)
    write_pictures(DOCS / "gallery")
    (DOCS / "gallery.md").write_text(page())
