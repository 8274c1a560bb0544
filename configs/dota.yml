# The upright boxes around DOTA's rotated ones. rotated.yml learns them as they are.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: dota
