PIPELINE:
  DATA: {SCRIPT: handwritten, LOADER: Handwritten, NUM_WORKERS: 0, INPUT_SIZE: [8, 8]}
  MODEL: {TASK: digits, SCRIPT: convnet, NAME: ConvNet}
  TRAIN:
    BATCH_SIZE: 32
    END_EPOCH: 5
    LEARNING_RATE: 0.005
    EVAL_INTERVAL: 1
    BEST_METRIC: accuracy
    SNAPSHOT_PREFIX: digits
    RESULTS_ROOT: results/teacher
  TEST: {BATCH_SIZE: 64}
