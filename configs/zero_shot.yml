# Classification with no training, by an open_clip model. The data is a folder of class folders, or the
# root of the named datasets in TEST.SETS, such as cifar10+dtd.
PIPELINE:
  DATA:
    SCRIPT: image_folder
    LOADER: ImageFolderDataset
  MODEL:
    TASK: zero_shot
  TRAIN:
    SNAPSHOT_PREFIX: zero_shot
  TEST:
    BATCH_SIZE: 32
MODEL:
  ARCH: ViT-B-32
  WEIGHTS: laion2b_s34b_b79k
  TEMPLATES: ["a photo of a {}.", "a close-up photo of the {}.", "a small, blurry picture of a {}."]
