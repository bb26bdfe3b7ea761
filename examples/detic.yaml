# Detic's ResNet-50 recipe on 8 GPUs: LVIS boxes with ImageNet labels.
# Weights count samples, so 1:4 with batches of 64 and 256 is 1:1 in steps.
# Detic maps ImageNet's folders to LVIS classes. Here a label is its folder's number.
version: 2
train:
  group_by_aspect: true
  steps_per_epoch: 90000
  pad_to_multiple: 32
  parts:
    lvis:
      source: {type: Coco, annotations: datasets/lvis/lvis_v1_train.json, images: datasets/coco, masks: true, keep_empty: true}
      weight: 1
      global_batch_size: 64
      repeat_threshold: 1e-3
      transform:
        - ScaleJitter: {target_size: [640, 640], scale_range: [0.1, 2.0]}
        - RandomCrop: {size: 640, pad: false}
        - RandomHorizontalFlip
        - Normalize
    imagenet:
      source: {type: ImageFolder, root: datasets/imagenet/train}
      weight: 4
      global_batch_size: 256
      transform:
        - ScaleJitter: {target_size: [320, 320], scale_range: [0.5, 1.5]}
        - RandomCrop: {size: 320, pad: false}
        - RandomHorizontalFlip
        - Normalize
val:
  global_batch_size: 8
  source: {type: Coco, annotations: datasets/lvis/lvis_v1_val.json, images: datasets/coco, keep_empty: true}
  transform: [Resize: {size: 800, max_size: 1333}, Normalize]
  pad_to_multiple: 32
