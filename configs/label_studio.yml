# Label Studio's JSON or JSON-MIN export.
BASE: detection.yml
PIPELINE:
  DATA:
    SCRIPT: label_studio
    LOADER: LabelStudioDataset
