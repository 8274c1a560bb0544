# CVAT's XML, for images or for video.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: cvat
