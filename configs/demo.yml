# Finds handwritten digits in composed scenes. It needs no data and no download.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: digits
    LOADER: DigitScenes
    INPUT_SIZE: [96, 160]
    FIT_INPUT_SIZE: false
  AUGMENT:
    FLIP: 0.0  # a mirrored digit is no digit
    SCALE: 0.2
    MOSAIC: 0.0
  TRAIN:
    BATCH_SIZE: 16
    END_EPOCH: 12
    EVAL_INTERVAL: 3
  TEST:
    VIS: true
