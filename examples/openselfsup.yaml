# OpenSelfSup's MoCo v2 recipe, with 32 images on each of 8 GPUs. Each image gives two views.
version: 2
train:
  global_batch_size: 256
  parts:
    imagenet:
      source: {type: ImageList, file: datasets/imagenet/meta/train.txt, root: datasets/imagenet/train}
  transform:
    - Views:
        - &view
          - RandomResizedCrop: {size: 224, scale: [0.2, 1]}
          - RandomApply: {p: 0.8, transforms: [ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}]}
          - RandomGrayscale: {p: 0.2}
          - RandomApply: {p: 0.5, transforms: [GaussianBlur: {kernel_size: 13, sigma: [0.1, 2.0]}]}
          - RandomHorizontalFlip
        - *view
    - Normalize
