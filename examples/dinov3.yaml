# DINOv3's high-resolution phase, with 8 images on each of 8 GPUs: one dataset as five parts with different crops.
# Each image gives 12 views: a global one and the Gram teacher's larger, undistorted copy of it; a second such pair;
# and 8 local ones. This phase has no flips. ImageNet stands in for DINOv3's own data, and iBOT's masks are not made.
# Blur has the probabilities that DINOv3 writes (1, 0.1 and 0.5). Its code applies 0, 0.9 and 0.5.
version: 2
train:
  global_batch_size: 64
  weight_unit: batches
  parts:
    512-112:
      source: &imagenet {type: ImageFolder, root: datasets/imagenet/train}
      weight: 0.3
      transform:
        - Views:
            - - &crop768 {RandomResizedCrop: {size: 768, scale: [0.32, 1], interpolation: bicubic}}
              - Views:
                  - - &resize512 {Resize: {size: 512, interpolation: bicubic}}
                    - &jitter
                      RandomApply: {p: 0.8, transforms: [ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]}
                    - &grey {RandomGrayscale: {p: 0.2}}
                    - &blur {GaussianBlur: {kernel_size: 9, sigma: [0.1, 2.0]}}
                  - []  # The Gram teacher's: the crop as it is.
            - - *crop768
              - Views:
                  - - *resize512
                    - *jitter
                    - *grey
                    - &rare_blur {RandomApply: {p: 0.1, transforms: [*blur]}}
                    - &solarize {RandomSolarize: {threshold: 128, p: 0.2}}
                  - []
            - &local112
              - {RandomResizedCrop: {size: 112, scale: [0.05, 0.32], interpolation: bicubic}}
              - *jitter
              - *grey
              - &local_blur {RandomApply: {p: 0.5, transforms: [*blur]}}
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
        - &normalize {Normalize: {dtype: bfloat16}}
    768-112:
      source: *imagenet
      weight: 0.3
      transform:
        - Views:
            - &first768
              - &crop1152 {RandomResizedCrop: {size: 1152, scale: [0.32, 1], interpolation: bicubic}}
              - Views: [[&resize768 {Resize: {size: 768, interpolation: bicubic}}, *jitter, *grey, *blur], []]
            - &second768
              - *crop1152
              - Views: [[*resize768, *jitter, *grey, *rare_blur, *solarize], []]
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
            - *local112
        - *normalize
    768-168:
      source: *imagenet
      weight: 0.3
      transform:
        - Views:
            - *first768
            - *second768
            - &local168 [{RandomResizedCrop: {size: 168, scale: [0.05, 0.32], interpolation: bicubic}}, *jitter, *grey, *local_blur]
            - *local168
            - *local168
            - *local168
            - *local168
            - *local168
            - *local168
            - *local168
        - *normalize
    768-224:
      source: *imagenet
      weight: 0.05
      transform:
        - Views:
            - *first768
            - *second768
            - &local224 [{RandomResizedCrop: {size: 224, scale: [0.05, 0.32], interpolation: bicubic}}, *jitter, *grey, *local_blur]
            - *local224
            - *local224
            - *local224
            - *local224
            - *local224
            - *local224
            - *local224
        - *normalize
    768-336:
      source: *imagenet
      weight: 0.05
      transform:
        - Views:
            - *first768
            - *second768
            - &local336 [{RandomResizedCrop: {size: 336, scale: [0.05, 0.32], interpolation: bicubic}}, *jitter, *grey, *local_blur]
            - *local336
            - *local336
            - *local336
            - *local336
            - *local336
            - *local336
            - *local336
        - *normalize
