# PASCAL VOC's format: an XML file for each image.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: voc
  TEST:
    METRICS: [voc]
