# Mean Teacher detection with Unbiased Teacher's values, on a tenth of COCO's labels: 32 labelled and 32 unlabelled rows.
# View 0 is strong, for the student. View 1 is weak, for the teacher, and is padding in labelled rows.
# mixfeed.to_view(batch, boxes, view=1, to=0) carries the teacher's boxes over, given those of the unlabelled rows.
# Unbiased Teacher gives both views one size and flip, and trains on a weak view of the labelled images too.
version: 2
train:
  global_batch_size: 64
  mixing: per_sample
  pad_to_multiple: 32
  parts:
    labelled:
      source:
        type: Coco
        annotations: &annotations datasets/coco/annotations/instances_train2017.json
        images: &images datasets/coco/train2017
        then: [split: 0.1]
      weight: 1
      transform:
        - Views:
            - &strong
              - &resize {RandomShortestSize: {min_size: [500, 550, 600, 650, 700, 750, 800], max_size: 1333}}
              - RandomHorizontalFlip
              - RandomApply: {p: 0.8, transforms: [ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}]}
              - RandomGrayscale: {p: 0.2}
              - RandomApply: {p: 0.5, transforms: [GaussianBlur: {kernel_size: 13, sigma: [0.1, 2.0]}]}
              - RandomErasing: {p: 0.7, scale: [0.05, 0.2], ratio: [0.3, 3.3], value: random}
              - RandomErasing: {p: 0.5, scale: [0.02, 0.2], ratio: [0.1, 6], value: random}
              - RandomErasing: {p: 0.3, scale: [0.02, 0.2], ratio: [0.05, 8], value: random}
        - Normalize
    unlabelled:
      source: {type: Coco, annotations: *annotations, images: *images, then: [split: {share: 0.1, take: rest}, without_labels]}
      weight: 1
      transform:
        - Views: [*strong, [*resize, RandomHorizontalFlip]]
        - Normalize
val:
  global_batch_size: 16
  source: {type: Coco, annotations: datasets/coco/annotations/instances_val2017.json, images: datasets/coco/val2017, keep_empty: true}
  transform: [Resize: {size: 800, max_size: 1333}, Normalize]
  pad_to_multiple: 32
