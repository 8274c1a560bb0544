# PASCAL VOC's format: an XML file for each image.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: voc
    LOADER: VocDataset
  TEST:
    METRICS: [voc]
