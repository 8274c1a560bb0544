# Label Studio's JSON or JSON-MIN export.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: boxes
    LOADER: BoxDataset
    FORMAT: label_studio
