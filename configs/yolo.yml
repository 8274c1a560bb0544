# YOLO's format: a text file for each image, with data.yaml or darknet's obj.names.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: yolo
