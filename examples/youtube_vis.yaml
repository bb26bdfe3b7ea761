# Video instance segmentation on YouTube-VIS, with two nearby frames of each video, as GLEE is fine-tuned.
# GLEE also crops each frame by itself. Here a clip's frames share all geometry, and nothing is cropped.
version: 2
train:
  global_batch_size: 16
  pad_to_multiple: 32
  parts:
    youtube_vis:
      source:
        type: Coco
        annotations: datasets/ytvis_2019/train.json
        images: datasets/ytvis_2019/train/JPEGImages
        masks: true
        clips: true
  transform:
    - RandomFrames: {count: 2, within: 5}
    - RandomHorizontalFlip
    - RandomShortestSize: {min_size: [320, 352, 392, 416, 448, 480, 512, 544, 576, 608, 640], max_size: 768}
    - Normalize
val:
  # Whole videos, which have no annotations.
  global_batch_size: 1
  source:
    type: Coco
    annotations: datasets/ytvis_2019/valid.json
    images: datasets/ytvis_2019/valid/JPEGImages
    clips: true
    keep_empty: true
  transform: [Resize: {size: 480}, Normalize]
