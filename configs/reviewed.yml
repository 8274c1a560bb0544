# The boxes in a folder that `edgepipe review` wrote.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: reviewed
