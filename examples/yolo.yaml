# Ultralytics' default detection recipe on COCO: 100 epochs, the last 10 without mosaic.
version: 1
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
      # Ultralytics also drops a box that is 100 times as long as it is wide.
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
