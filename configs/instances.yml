# A mask for each object, from polygons, run lengths or PNG files of instance numbers.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: instances
    LOADER: InstanceDataset
  MODEL:
    TASK: instances
  TRAIN:
    SNAPSHOT_PREFIX: instances
