# COCO's format: annotations/instances_<split>.json, or <split>/_annotations.coco.json.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: coco
