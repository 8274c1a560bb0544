# The built-in detector and its recipe. It reads the format that the folder holds; each format's config names one.
BASE: _fast.yml
PIPELINE:
  DATA:
    SCRIPT: upright_boxes
    LOADER: BoxDataset
    INPUT_SIZE: [320, 320]
    FIT_INPUT_SIZE: true
  AUGMENT:
    COLOR: 0.2
    SCALE: 0.5
    MOSAIC: 0.8
  TRAIN:
    PRETRAINED: true  # for the built-in small model, which then takes its own optimiser settings, and fewer mosaics
    BATCH_SIZE: 8
    END_EPOCH: 100
    LEARNING_RATE: 0.006
    WEIGHT_DECAY: 0.3
    WARMUP_STEPS: 50
    CLIP_GRAD: 10.0
    EVAL_INTERVAL: 5
    SNAPSHOT_PREFIX: detector
  PREDICT:
    FIT_THRESHOLD: f1
