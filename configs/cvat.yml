# CVAT's XML, for images or for video.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: boxes
    LOADER: BoxDataset
    FORMAT: cvat
