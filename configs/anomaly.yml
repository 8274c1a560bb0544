# Finding defects after seeing only good parts, from a plain folder of them or from MVTec's layout.
PIPELINE:
  DATA:
    SCRIPT: anomaly
    LOADER: PartDataset
    NUM_WORKERS: 0
    GPU_WORKERS: 4
    VAL_FRACTION: 0.1  # of the good photos, to test on where the data has no test split
  MODEL:
    TASK: anomaly
  TRAIN:
    PRETRAINED: true
    BATCH_SIZE: 4
    SNAPSHOT_PREFIX: inspector
  TEST:
    BATCH_SIZE: 4
