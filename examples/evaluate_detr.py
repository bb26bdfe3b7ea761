"""Evaluate Hugging Face's pretrained DETR on COCO.

pip install transformers timm
python examples/evaluate_detr.py coco/annotations/instances_val2017.json coco/val2017 --compare
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import mixfeed as mf
from mixfeed import transforms as T

MODEL = "facebook/detr-resnet-50"
LONGEST_SIDE = 1333

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("annotations", help="a file with COCO's own categories")
parser.add_argument("images", type=Path, help="the folder of its images")
parser.add_argument("--size", type=int, default=800, help="the short side, in pixels")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--compare", action="store_true", help="also run the same batches through the model's processor")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForObjectDetection.from_pretrained(MODEL).to(device).eval()
# The file is the ground truth. Batches lack its crowds and its areas, which COCO's rules need.
truth = COCO(options.annotations)
coco = mf.sources.Coco(options.annotations, images=options.images, keep_empty=True)
chain = [T.Resize(options.size, max_size=LONGEST_SIDE), T.Normalize()]
loader = mf.EvalLoader(coco, global_batch_size=options.batch_size, transform=chain, group_by_aspect=True, device=device)


def through_mixfeed(batch):
    """Each row's boxes on its original image, with their scores and categories."""
    inputs = mf.to_detr(batch)
    outputs = model(inputs["pixel_values"], inputs["pixel_mask"])
    # This model's classes are COCO's category ids, and its last class is "no object".
    scores, categories = outputs.logits.softmax(dim=-1)[..., :-1].max(dim=-1)
    # Its boxes are shares of each row's own size, without the batch's padding.
    widths_and_heights = batch["size"].flip(1).repeat(1, 2)
    boxes = box_convert(outputs.pred_boxes, "cxcywh", "xyxy") * widths_and_heights[:, None]
    return zip(mf.to_original(batch, boxes), scores, categories)


def through_processor(batch):
    """The same from the files, with only the ids taken from the batch."""
    images = [Image.open(options.images / truth.imgs[id]["file_name"]).convert("RGB") for id in batch["id"]]
    inputs = processor(images, size={"shortest_edge": options.size, "longest_edge": LONGEST_SIDE}, return_tensors="pt")
    outputs = model(**inputs.to(device))
    sizes = [(image.height, image.width) for image in images]
    rows = processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)
    return [(row["boxes"], row["scores"], row["labels"]) for row in rows]


@torch.inference_mode()
def average_precision(detect):
    results = []
    for batch in loader:
        for image_id, is_valid, (boxes, scores, categories) in zip(batch["id"], batch["valid"], detect(batch)):
            if not is_valid:  # the row only fills up its batch
                continue
            boxes = box_convert(boxes, "xyxy", "xywh")
            for box, score, category in zip(boxes.tolist(), scores.tolist(), categories.tolist()):
                results.append({"image_id": image_id, "category_id": category, "bbox": box, "score": score})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


figures = {"mixfeed": average_precision(through_mixfeed)}
if options.compare:
    processor = AutoImageProcessor.from_pretrained(MODEL)
    figures["the processor"] = average_precision(through_processor)
for way, figure in figures.items():
    print(f"AP through {way}: {figure:.4f}")
