# Tiny grey images in MNIST's IDX files, gzipped or not.
BASE: _fast.yml
PIPELINE:
  DATA:
    SCRIPT: mnist
    LOADER: MnistDataset
    CACHE: "off"
  AUGMENT:
    FLIP: 0.0  # digits and letters must not be mirrored
    COLOR: 0.0
    MIN_AREA: 1.0
    SHIFT: 0.06
  MODEL:
    TASK: classification
    SCRIPT: small
    NAME: SmallNet
  TRAIN:
    BATCH_SIZE: 128
    END_EPOCH: 10
    LEARNING_RATE: 0.005
    WARMUP_STEPS: 200
    SNAPSHOT_PREFIX: classifier
  TEST:
    BATCH_SIZE: 256
MODEL:
  LABEL_SMOOTHING: 0.1
