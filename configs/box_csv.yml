# A CSV file with a row for each box, in TensorFlow's or Open Images' columns.
BASE: detection.yml
PIPELINE:
  DATA:
    FORMAT: box_csv
