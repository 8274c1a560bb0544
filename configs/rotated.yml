# Rotated boxes, from any format that has them, or as the least rectangle around each polygon.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: rotated
    LOADER: RotatedDataset
  AUGMENT:
    ROTATE: 30.0  # for photos from straight above, 180 and FLIP_VERTICAL suit
  MODEL:
    TASK: rotated
  TRAIN:
    SNAPSHOT_PREFIX: rotated
