# BasicVSR's x4 recipe on REDS, whose 30 validation videos have been added to the training folders as 240 to 269.
# REDS4 is held out. For EDVR, pick 5 frames and add MiddleTarget after RandomFrames.
version: 2
train:
  global_batch_size: 8
  steps_per_epoch: 5000
  transform: [RandomFrames: {count: 15}, RandomCrop: {size: 256}, RandomDihedral, ToFloat]
  parts:
    reds:
      source:
        type: Paired
        lq: datasets/REDS/train_sharp_bicubic/X4
        gt: datasets/REDS/train_sharp
        scale: 4
        clips: true
        exclude: ["000", "011", "015", "020"]
val:
  global_batch_size: 1
  transform: [ToFloat]
  source:
    type: Paired
    lq: datasets/REDS/train_sharp_bicubic/X4
    gt: datasets/REDS/train_sharp
    scale: 4
    clips: true
    meta_info: datasets/REDS/meta_info_REDS4_test_GT.txt
