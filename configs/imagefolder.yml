# Classification from a folder for each class, a zip archive of those, a CSV list or TFRecord shards.
BASE: _fast.yml
PIPELINE:
  DATA:
    SCRIPT: image_folder
    LOADER: ImageFolderDataset
  AUGMENT:
    COLOR: 0.15
    SHIFT: 0.0
  MODEL:
    TASK: classification
  TRAIN:
    PRETRAINED: true
    BATCH_SIZE: 32
    DROP_LAST: true  # a few samples alone would upset BatchNorm's statistics just before validation
    END_EPOCH: 10
    LEARNING_RATE: 0.002
    WARMUP_STEPS: 30
    EVAL_INTERVAL: 1
    SNAPSHOT_PREFIX: classifier
  TEST:
    BATCH_SIZE: 32
MODEL:
  ARCH: mobilenetv3_large_100.ra_in1k
  FROZEN_STRIDE: 4  # edges and textures carry over, and these layers are the slowest to train
  LABEL_SMOOTHING: 0.1
