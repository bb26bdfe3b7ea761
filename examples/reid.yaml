# Re-identification, as in "Bag of Tricks" on Market-1501: each batch has 16 people, with 4 images of each.
version: 2
train:
  global_batch_size: 64
  parts:
    market:
      # Each line is a path and its person's number, from 0: "bounding_box_train/0002_c1s1_000451_03.jpg 0".
      source: {type: ImageList, file: datasets/market1501/train.txt}
      per_class: 4
  transform:
    - Resize: [256, 128]
    - RandomHorizontalFlip
    - RandomCrop: {size: [256, 128], padding: 10}
    - Normalize
    - RandomErasing: {p: 0.5, scale: [0.02, 0.4]}
val:
  global_batch_size: 256
  source: {type: ImageFolder, root: datasets/market1501/query}  # each id begins with the person and the camera
  transform: [Resize: [256, 128], Normalize]
