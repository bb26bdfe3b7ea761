# BasicSR's RRDBNet x4 recipe on one GPU: DIV2K tiles for training, and Set5 for validation.
version: 2
train:
  global_batch_size: 16
  transform: [{RandomCrop: {size: 128}}, RandomDihedral, ToFloat]
  parts:
    div2k:
      source:
        type: Paired
        lq: datasets/DIV2K/DIV2K_train_LR_bicubic/X4_sub
        gt: datasets/DIV2K/DIV2K_train_HR_sub
        scale: 4
val:
  global_batch_size: 1
  transform: [ToFloat]
  source: {type: Paired, lq: datasets/Set5/LRbicx4, gt: datasets/Set5/GTmod12, scale: 4}
