# Boxes with keypoints, from YOLO pose, COCO or LabelMe files.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: keypoints
    LOADER: KeypointDataset
  MODEL:
    TASK: keypoints
  TRAIN:
    SNAPSHOT_PREFIX: pose
