# LabelMe's and X-AnyLabeling's format: a JSON file for each image.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: labelme
