# DETR's COCO recipe, with 2 images on each of 8 GPUs.
# mixfeed.to_detr(batch) gives the padding mask, and boxes as shares of the image.
# Classes count from 0 to 79. DETR's own are COCO's category ids, which the source has as category_ids.
version: 2
train:
  global_batch_size: 16
  parts:
    coco:
      source:
        type: Coco
        annotations: datasets/coco/annotations/instances_train2017.json
        images: datasets/coco/train2017
        keep_empty: true
  transform:
    - RandomHorizontalFlip
    - RandomApply: {p: 0.5, transforms: [RandomShortestSize: {min_size: [400, 500, 600]}, RandomSizeCrop: {low: 384, high: 600}]}
    - RandomShortestSize: {min_size: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800], max_size: 1333}
    - Normalize
val:
  global_batch_size: 16
  source:
    type: Coco
    annotations: datasets/coco/annotations/instances_val2017.json
    images: datasets/coco/val2017
    keep_empty: true
  transform: [Resize: {size: 800, max_size: 1333}, Normalize]
