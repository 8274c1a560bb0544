BASE: digits.yml
PIPELINE:
  TRAIN: {RESULTS_ROOT: results/student}
MODEL:
  WIDTH: 8
  TEACHER: results/teacher/snapshots/digits_best.pth
