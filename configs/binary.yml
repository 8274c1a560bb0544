# One side against the other, such as real against generated. With more than two class folders,
# name one in MODEL.POSITIVE_CLASS or MODEL.NEGATIVE_CLASS.
BASE: imagefolder.yml
PIPELINE:
  AUGMENT:
    BLUR: 0.1
    JPEG: 0.1
MODEL:
  BINARY: true
  LOSS: bce
  LABEL_SMOOTHING: 0.0
