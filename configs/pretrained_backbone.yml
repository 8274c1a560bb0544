# For small sets of ordinary photos. Give it after a reader's config: --cfg voc.yml pretrained_backbone.yml
PIPELINE:
  TRAIN:
    PRETRAINED: true
    LEARNING_RATE: 0.002
MODEL:
  BACKBONE: resnet18.a1_in1k
