# KITTI's object format: training/image_2 and training/label_2, with or without ImageSets.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: kitti_object
    LOADER: kittiObjectDataset
    INPUT_SIZE: [192, 640]
    FIT_INPUT_SIZE: false
  TEST:
    METRICS: [kitti]
