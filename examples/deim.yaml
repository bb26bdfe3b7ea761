# DEIM's COCO recipe for D-FINE-L: 58 epochs, whose augmentation changes at epochs 4, 29 and 50.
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
      - &sanitize {SanitizeBoxes: {min_size: 1}}
      - RandomHorizontalFlip
      - &resize {Resize: {size: [640, 640]}}
      - *sanitize
      # DEIM draws a size for each GPU, and resizes again by nearest neighbour. Here a step has one size.
      - &any_size
        PerStep:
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
    # From epoch 4: half the images are mosaics, and half the steps are mixed.
    14784:
      - RandomChoice:
          # DEIM lays recently decoded tiles on a grid of two by two. Here they are fresh, and meet at a random point.
          - - Resize: 320
            - Mosaic: {size: 320, fill: 0}
            - RandomAffine: {degrees: 10, translate: [0.1, 0.1], scale: [0.5, 1.5]}
            - &distort {RandomPhotometricDistort: {p: 0.5}}
          - - *distort
            - &zoom_out {RandomZoomOut: {fill: 0}}
            - &crop {RandomApply: {p: 0.8, transforms: [RandomIoUCrop]}}
      - *sanitize
      - RandomHorizontalFlip
      - *resize
      - *sanitize
      # DEIM's share is uniform from 0.45 to 0.55. This alpha gives the same mean and variance.
      - PerStep: {transform: [RandomApply: {p: 0.5, transforms: [MixUp: {alpha: 150}]}]}
      - *any_size
      - ToFloat
    # From epoch 29: D-FINE's chain.
    107184: [*distort, *zoom_out, *crop, *sanitize, RandomHorizontalFlip, *resize, *sanitize, *any_size, ToFloat]
    # From epoch 50.
    184800: [*sanitize, RandomHorizontalFlip, *resize, *sanitize, ToFloat]
val:
  global_batch_size: 64
  source:
    type: Coco
    annotations: datasets/coco/annotations/instances_val2017.json
    images: datasets/coco/val2017
    keep_empty: true
  transform: [*resize, ToFloat]
