# What the stages share.
BASE: _fast.yml
PIPELINE:
  DATA: {SCRIPT: photos, LOADER: load, INPUT_SIZE: [160, 160], CACHE: "off"}
  AUGMENT: {COLOR: 0.3, SCALE: 0.6, MOSAIC: 0.5, CALM_FINISH: 0}
  TRAIN:
    BATCH_SIZE: 16
    DROP_LAST: true
    OPTIMIZER: muon
    LEARNING_RATE: 0.003
    LR_SCHEDULE: linear
    WARMUP_STEPS: 30
    CLIP_GRAD: 10.0
    EMA_DECAY: 0.997
    SNAPSHOT_PREFIX: detector
    DISP_INTERVAL: -1
  DEPLOY: {AFTER_TRAIN: false}
