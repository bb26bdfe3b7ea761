# Kinetics, sampled as for SlowOnly: 8 frames at a stride of 8, with 8 clips on each of 8 GPUs. Batches are (B, 8, 3, H, W).
version: 2
train:
  global_batch_size: 64
  parts:
    kinetics:
      source: {type: VideoFolder, root: datasets/kinetics/train}
  on_error: replace  # downloads of Kinetics often have a few damaged files
  transform:
    - RandomFrames: {count: 8, stride: 8}
    - RandomResizedCrop: 224
    - RandomHorizontalFlip
    - Normalize
val:
  global_batch_size: 64
  source: {type: VideoFolder, root: datasets/kinetics/val}
  on_error: replace
  transform: [UniformFrames: 8, Resize: 256, CenterCrop: 224, Normalize]
