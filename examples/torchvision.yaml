# The recipe of torchvision's IMAGENET1K_V2 weights for ResNet-50, with 128 images on each of 8 GPUs.
# Training labels are soft: float32 (B, 1000). As in the original, smoothing them by 0.1 is left to the loss.
version: 2
train:
  global_batch_size: 1024
  parts:
    imagenet:
      source: {type: ImageFolder, root: datasets/imagenet/train}
      # torchvision deals an image's four copies to different GPUs. Here they are neighbouring rows.
      repeats: 4
  transform:
    - RandomResizedCrop: {size: 176}
    - RandomHorizontalFlip
    - TrivialAugmentWide: {interpolation: bilinear}
    - Normalize
    - RandomErasing: {p: 0.1}
    # torchvision draws once for each GPU. Here a step has one draw.
    - PerStep:
        transform:
          - RandomChoice:
              - MixUp: {alpha: 0.2, num_classes: 1000}
              - CutMix: {alpha: 1.0, num_classes: 1000}
val:
  global_batch_size: 1024
  source: {type: ImageFolder, root: datasets/imagenet/val}
  transform: [Resize: 232, CenterCrop: 224, Normalize]
