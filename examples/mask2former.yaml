# Mask2Former's COCO instance recipe, with Simple Copy-Paste added. batch["content"] tells the picture from its padding.
version: 2
train:
  global_batch_size: 16
  steps_per_epoch: 368750
  parts:
    coco:
      source:
        type: Coco
        annotations: datasets/coco/annotations/instances_train2017.json
        images: datasets/coco/train2017
        masks: true
  transform:
    - RandomHorizontalFlip
    - ScaleJitter: {target_size: [1024, 1024], scale_range: [0.1, 2.0]}
    - RandomCrop: {size: 1024, fill: 128}
    # Remove this line for Mask2Former as it was published.
    - CopyPaste: {p: 1, max_objects: 100}
    - SanitizeBoxes: {from_masks: true}
    - Normalize
val:
  global_batch_size: 8
  source:
    type: Coco
    annotations: datasets/coco/annotations/instances_val2017.json
    images: datasets/coco/val2017
    masks: true
    keep_empty: true
  transform: [Resize: {size: 800, max_size: 1333}, Normalize]
  pad_to_multiple: 32
  original_masks: true
