# The training recipe that the shipped configs share. Testing, predicting and deploying stay in fp32.
PIPELINE:
  DATA:
    NUM_WORKERS: 0  # on a CPU, a worker takes more from the model's threads than it saves
    GPU_WORKERS: 4
    CACHE: whole
  TRAIN:
    OPTIMIZER: adamw
    BETAS: [0.9, 0.99]
    WEIGHT_DECAY: 0.05
    NORM_DECAY: false
    LR_SCHEDULE: cosine
    MIN_LR: 1.0e-5
    AMP: auto
    CHANNELS_LAST: true
    CUDNN_BENCHMARK: true
    EMA: true
    KEEP_SNAPSHOTS: 3
  TEST:
    BATCH_SIZE: 8
