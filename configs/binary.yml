# One side against the other, such as real against generated. With more than two class folders,
# name one in MODEL.POSITIVE_CLASS or MODEL.NEGATIVE_CLASS.
BASE: imagefolder.yml
PIPELINE:
  AUGMENT:
    BLUR: 0.1
    JPEG: 0.1
MODEL:
  BINARY: true
  FROZEN_STRIDE: 0  # fine detail is often what tells the sides apart
  LOSS: bce
  LABEL_SMOOTHING: 0.0
