# Aspect buckets for a diffusion model, as kohya's sd-scripts makes them for a resolution of 512: sides in multiples of
# 64 from 256 to 1,024, with at most 512 x 512 pixels. It sets no data or batch size; COCO's captions and 16 are ours.
# sd-scripts lets a rare bucket give a short batch. Here batches are full, and a bucket too small for one is warned of.
version: 2
train:
  global_batch_size: 16
  parts:
    coco:
      source:
        type: Coco
        annotations: datasets/coco/annotations/captions_train2017.json
        images: datasets/coco/train2017
  # sd-scripts finds the nearest aspect by difference. Here it is by ratio, which treats tall and wide images alike.
  group_by_aspect: &buckets
    ResizeToBucket:
      interpolation: lanczos
      sizes: [
        [256, 1024], [256, 960], [256, 896], [256, 832], [320, 768], [320, 704], [384, 640], [448, 576],
        [512, 512],
        [576, 448], [640, 384], [704, 320], [768, 320], [832, 256], [896, 256], [960, 256], [1024, 256],
      ]
  transform: [*buckets, Normalize: {mean: 0.5, std: 0.5}]
