# DeiT's ImageNet recipe, with 64 images on each of 16 GPUs. Training labels are soft: float32 (B, 1000).
version: 2
train:
  global_batch_size: 1024
  parts:
    imagenet:
      source: {type: ImageFolder, root: datasets/imagenet/train}
      # DeiT deals an image's three copies to different GPUs. Here they are neighbouring rows.
      repeats: 3
  transform:
    - RandomResizedCrop: {size: 224, interpolation: bicubic}
    - RandomHorizontalFlip
    - TimmRandAugment: {config: rand-m9-mstd0.5-inc1, interpolation: bicubic}
    - Normalize
    - RandomErasing: {p: 0.25, value: random}
    # timm draws once for each GPU, and mixes a batch with its reverse. Here a step has one draw, and neighbours mix.
    - PerStep:
        transform:
          - RandomChoice:
              - MixUp: {alpha: 0.8, num_classes: 1000, label_smoothing: 0.1}
              - CutMix: {alpha: 1.0, num_classes: 1000, label_smoothing: 0.1}
val:
  global_batch_size: 1536
  source: {type: ImageFolder, root: datasets/imagenet/val}
  transform: [Resize: {size: 256, interpolation: bicubic}, CenterCrop: 224, Normalize]
