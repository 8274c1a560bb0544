# Any number of tags for a photo, from a CSV file, from a labelling tool's tags, or from the classes of its boxes.
BASE: _fast.yml
PIPELINE:
  DATA:
    SCRIPT: tags
    LOADER: TagDataset
  AUGMENT:
    COLOR: 0.15
    SCALE: 0.25
    SHIFT: 0.05
  MODEL:
    TASK: tags
  TRAIN:
    PRETRAINED: true
    BATCH_SIZE: 32
    DROP_LAST: true  # a few samples alone would upset BatchNorm's statistics just before validation
    END_EPOCH: 10
    LEARNING_RATE: 0.002
    WARMUP_STEPS: 30
    EVAL_INTERVAL: 1
    SNAPSHOT_PREFIX: tagger
  TEST:
    BATCH_SIZE: 32
  PREDICT:
    FIT_THRESHOLD: f1
MODEL:
  ARCH: resnet18.a1_in1k  # MobileNetV3 found rare tags less well
  FROZEN_STRIDE: 4
