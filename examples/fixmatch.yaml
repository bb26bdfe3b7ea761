# FixMatch on CIFAR-10 with 4,000 labels: 64 labelled and 448 unlabelled rows in each batch.
# View 0 is weak. View 1 is strong, and is padding in labelled rows. Unlabelled rows have the label -100.
# FixMatch draws each RandAugment magnitude at random. Here it is fixed, and the cutout lies wholly inside the image.
version: 2
train:
  global_batch_size: 512
  mixing: per_sample
  parts:
    labelled:
      source: {type: ImageFolder, root: datasets/cifar10/train, then: [split: {share: 0.08, stratify: true}]}
      weight: 1
      transform:
        - RandomHorizontalFlip
        - &shift {RandomCrop: {size: 32, padding: 4, padding_mode: reflect}}
        - &normalize {Normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2471, 0.2435, 0.2616]}}
    unlabelled:
      source: {type: ImageFolder, root: datasets/cifar10/train, then: [without_labels]}
      weight: 7
      transform:
        - Views:
            - [RandomHorizontalFlip, *shift]
            - - RandomHorizontalFlip
              - *shift
              - RandAugment: {num_ops: 2, magnitude: 15}
              - RandomErasing: {p: 1, scale: [0.25, 0.25], ratio: [1, 1], value: 127}
        - *normalize
val:
  global_batch_size: 512
  source: {type: ImageFolder, root: datasets/cifar10/test}
  transform: [*normalize]
