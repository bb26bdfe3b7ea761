# Ultralytics' default detection recipe on COCO: 100 epochs, the last 10 without mosaic.
version: 2
train:
  global_batch_size: 16
  steps_per_epoch: 7393
  parts:
    coco:
      source:
        type: Coco
        annotations: datasets/coco/annotations/instances_train2017.json
        images: datasets/coco/train2017
        keep_empty: true
  transform:
    0:
      - Resize: {size: null, max_size: 640}
      # Ultralytics takes three tiles from the images that it decoded last. Here they come from the whole dataset.
      - Mosaic: 640
      - &affine
        RandomAffine: {degrees: 0, translate: [0.1, 0.1], scale: [0.5, 1.5], interpolation: bilinear, fill: 114, size: 640}
      # This is Ultralytics' rule for labels that are boxes. It also drops one that is 100 times as long as it is wide.
      # With polygons, as its COCO download has, it rebuilds each box from the outline and keeps those 1% visible:
      # for that, give the source `masks: true`, and write `min_visibility: 0.01, from_masks: true`.
      - &sanitize {SanitizeBoxes: {min_size: 2, min_visibility: 0.1}}
      - &colour {RandomHSV: {hue: 0.015, saturation: 0.7, value: 0.4}}
      - RandomHorizontalFlip
      - ToFloat
    # From epoch 90.
    665370: [Letterbox: 640, *affine, *sanitize, *colour, RandomHorizontalFlip, ToFloat]
val:
  global_batch_size: 32
  source:
    type: Coco
    annotations: datasets/coco/annotations/instances_val2017.json
    images: datasets/coco/val2017
    keep_empty: true
  # Ultralytics sorts by aspect, and pads each batch only to a rectangle.
  transform: [Letterbox: 640, ToFloat]
