# PASCAL VOC's format: an XML file for each image.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: boxes
    LOADER: BoxDataset
    FORMAT: voc
  TEST:
    METRICS: [voc]
