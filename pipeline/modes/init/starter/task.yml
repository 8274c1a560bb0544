PIPELINE:
  DATA:
    SCRIPT: discs  # dataset/discs.py
    LOADER: Discs
    INPUT_SIZE: [48, 64]  # with RESIZE, MEAN and STD, this tells predict and the bundle how to prepare an image
  MODEL:
    TASK: centres  # model/centres/net.py
    SCRIPT: net
    NAME: Net
  TRAIN:
    BATCH_SIZE: 32
    END_EPOCH: 6
    LEARNING_RATE: 0.003
    LR_SCHEDULE: cosine
    EVAL_INTERVAL: 1
    BEST_METRIC: pixel_error
    BEST_MODE: min
    SNAPSHOT_PREFIX: discs
  TEST:
    BATCH_SIZE: 32
MODEL:
  WIDTH: 16
