# A class for each pixel, from mask files or from COCO, YOLO or LabelMe polygons.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: masks
    LOADER: MaskDataset
  AUGMENT:
    SCALE: 0.4
    MOSAIC: 0.0
  MODEL:
    TASK: segmentation
  TRAIN:
    OPTIMIZER: muon
    LEARNING_RATE: 0.008
    WEIGHT_DECAY: 0.1
    SNAPSHOT_PREFIX: segmenter
  PREDICT:
    FIT_THRESHOLD: ""
