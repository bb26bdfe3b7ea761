# D-FINE-L's COCO recipe: 80 epochs, the last 8 with only a flip and at one size.
# mixfeed.to_detr(batch) gives boxes as shares of the image. deim.yaml adds mosaic and MixUp.
version: 2
train:
  global_batch_size: 32
  steps_per_epoch: 3696
  parts:
    coco:
      source:
        type: Coco
        annotations: datasets/coco/annotations/instances_train2017.json
        images: datasets/coco/train2017
        keep_empty: true
  transform:
    0:
      - RandomPhotometricDistort: {p: 0.5}
      - RandomZoomOut: {fill: 0}
      - RandomApply: {p: 0.8, transforms: [RandomIoUCrop]}
      - &sanitize {SanitizeBoxes: {min_size: 1}}
      - RandomHorizontalFlip
      - &resize {Resize: {size: [640, 640]}}
      - *sanitize
      # D-FINE draws a size for each GPU, and resizes again by nearest neighbour. Here a step has one size, and the two
      # resizes are one bilinear resample.
      - PerStep:
          transform:
            - RandomChoice:
                p: [1, 1, 1, 1, 1, 4, 1, 1, 1, 1, 1]
                transforms:
                  - Resize: {size: [480, 480]}
                  - Resize: {size: [512, 512]}
                  - Resize: {size: [544, 544]}
                  - Resize: {size: [576, 576]}
                  - Resize: {size: [608, 608]}
                  - Resize: {size: [640, 640]}
                  - Resize: {size: [672, 672]}
                  - Resize: {size: [704, 704]}
                  - Resize: {size: [736, 736]}
                  - Resize: {size: [768, 768]}
                  - Resize: {size: [800, 800]}
      - ToFloat
    # From epoch 72.
    266112: [*sanitize, RandomHorizontalFlip, *resize, *sanitize, ToFloat]
val:
  global_batch_size: 64
  source:
    type: Coco
    annotations: datasets/coco/annotations/instances_val2017.json
    images: datasets/coco/val2017
    keep_empty: true
  transform: [*resize, ToFloat]
