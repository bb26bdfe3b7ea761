# Megatron-LM's Cityscapes segmentation, with its default seed and crop. It sets no batch size; 16 is ours.
version: 2
train:
  global_batch_size: 16
  seed: 1234
  parts:
    cityscapes:
      source: {type: Cityscapes, root: datasets/cityscapes, split: train, ignore_index: 19}
  transform:
    - RandomScale: {scale_range: [0.5, 2.0], interpolation: bicubic}
    - RandomCrop: {size: [224, 224], max_class_share: 0.75}
    - RandomHorizontalFlip
    - PhotometricDistortion
    - Normalize: {dtype: bfloat16}
val:
  global_batch_size: 8
  source: {type: Cityscapes, root: datasets/cityscapes, split: val, ignore_index: 19}
  transform: [Normalize: {dtype: bfloat16}]
