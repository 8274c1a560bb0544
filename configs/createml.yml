# Create ML's format: a JSON list of images with their boxes.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: createml
