# Top-down pose on COCO, with MMPose's values but without its half-body crops. Each row is one person, at 256 x 192.
version: 2
train:
  global_batch_size: 512
  parts:
    people:
      source:
        type: Coco
        annotations: datasets/coco/annotations/person_keypoints_train2017.json
        images: datasets/coco/train2017
        keypoints: true
        min_object_keypoints: 1
        then: [as_objects: {margin: 1.25, aspect: 0.75}]
  # These steps make one warp, which sees the pixels around the box. MMPose scales the box, so its 0.5 to 1.5 is inverted.
  transform:
    - Resize: [256, 192]
    - RandomHorizontalFlip
    - RandomApply: {transforms: [RandomAffine: {degrees: 0, translate: [0.16, 0.16]}], p: 0.3}
    - RandomAffine: {degrees: 0, scale: [0.67, 2], interpolation: bilinear}
    - RandomApply: {transforms: [RandomRotation: 80], p: 0.6}
    - Normalize
val:
  global_batch_size: 256
  source:
    type: Coco
    annotations: datasets/coco/annotations/person_keypoints_val2017.json
    images: datasets/coco/val2017  # for a detector's boxes, add detections: boxes.json
    then: [as_objects: {margin: 1.25, aspect: 0.75}]
  transform: [Resize: [256, 192], Normalize]
