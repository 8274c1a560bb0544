# Label Studio's JSON or JSON-MIN export.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: label_studio
