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
    SNAPSHOT_PREFIX: segmenter
  PREDICT:
    FIT_THRESHOLD: ""
