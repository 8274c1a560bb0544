VERSION: 1
PIPELINE:
  SEED: 0
  CLASS: ''
  HOOKS: []
  DATA:
    ROOT: /tmp/project/data/voc
    SCRIPT: voc
    LOADER: VocDataset
    NUM_WORKERS: 0
    GPU_WORKERS: 4
    WORKER_START: ''
    PIN_MEMORY: true
    INPUT_SIZE: [32, 48]
    RESIZE: letterbox
    CROP: -1.0
    MEAN: []
    STD: []
    CLASSES: [blue, green, red]
    TRAIN_SPLIT: train
    VAL_SPLIT: val
    TEST_SPLIT: test
    VAL_FRACTION: 0.2
    SKIP_CORRUPT: false
    MAX_MEGAPIXELS: 100.0
    CACHE: whole
    CACHE_MB: 512
  AUGMENT:
    FLIP: 0.5
    FLIP_VERTICAL: 0.0
    COLOR: 0.05
    SCALE: 0.2
    SHIFT: 0.1
    MOSAIC: 0.0
    MIN_AREA: 0.5
    MIXUP: 0.0
    CUTMIX: 0.0
    BLUR: 0.0
    JPEG: 0.0
    CALM_FINISH: 0.2
  MODEL:
    TASK: detection
    SCRIPT: tiny
    NAME: Detector
  TRAIN:
    BATCH_SIZE: 4
    ACCUMULATE: 1
    DROP_LAST: false
    START_EPOCH: 0
    END_EPOCH: 40
    MAX_STEPS: -1
    KFOLD: -1
    OPTIMIZER: adamw
    LEARNING_RATE: 0.03
    LR_REFERENCE_BATCH: -1
    WEIGHT_DECAY: 0.3
    DOUBLE_BIAS: false
    BIAS_DECAY: false
    NORM_DECAY: false
    MOMENTUM: 0.9
    BETAS: [0.9, 0.99]
    LR_SCHEDULE: cosine
    LR_DECAY_GAMMA: 0.1
    LR_DECAY_EPOCH: 10
    LR_MILESTONES: []
    WARMUP_STEPS: 5
    MIN_LR: 1.0e-05
    PLATEAU_PATIENCE: 3
    EARLY_STOP_PATIENCE: -1
    CLIP_GRAD: 10.0
    AMP: 'off'
    CHANNELS_LAST: true
    GRAD_CHECKPOINT: false
    CUDNN_BENCHMARK: true
    CUDNN_DETERMINISTIC: false
    SYNC_BN: false
    FIND_UNUSED_PARAMETERS: false
    INIT: ''
    INIT_GAIN: 1.0
    FREEZE: []
    PRETRAINED: false
    PRETRAINED_WEIGHT: ''
    RESUME: false
    RESUME_EPOCH: 0
    RESUME_OPTIMIZER: true
    FINE_TUNE: false
    FINE_TUNE_MODEL: ''
    FINE_TUNE_STRICT: false
    FINE_TUNE_STATE_DICT: true
    EMA: true
    EMA_DECAY: 0.9995
    EMA_RAMP: 10
    EMA_ON_CPU: false
    EVAL_INTERVAL: 35
    EVAL_STEPS: -1
    EVAL_LOSS: false
    BEST_METRIC: ''
    BEST_MODE: max
    SNAPSHOT_EPOCHS: 1
    SNAPSHOT_INTERVAL: 10000
    KEEP_SNAPSHOTS: 1
    SNAPSHOT_PREFIX: detector
    RESULTS_ROOT: run_0_1
    DISP_INTERVAL: 200
    WRITERS: [terminal, csv, jsonl, tensorboard]
    TB_LOG_PARAM_HIST: false
    TB_FILTER: ''
    WANDB_PROJECT: edgepipe
    WANDB_NAME: ''
    WANDB_WATCH: false
  TEST:
    BATCH_SIZE: 8
    SETS: []
    EVAL_SCRIPT: eval.evaluate
    EVAL_FUNCTION: evaluate
    METRICS: [voc]
    FORMATS: [coco, kitti]
    MIN_SCORE: 0.001
    NMS_IOU: 0.6
    MAX_DETECTIONS: 10
    WRITE_CACHE: true
    EVAL_USE_CACHE: false
    TEST_EPOCH: -1
    LOAD_STATE_DICT: false
    VIS: true
  PREDICT:
    SCORE_THRESHOLD: 0.2
    PICTURES: true
    YOLO_LABELS: true
  DEPLOY:
    ONNX2NCNN: ''
    AFTER_TRAIN: true
    PRECISION: fp32
    MAX_LOSS:
      FP32: 0.1
      FP16: 0.3
      INT8: 1.0
    MAX_IMAGES: 1000
    CALIBRATION_IMAGES: 64
MODEL:
  SIZE: small
  BACKBONE: ''
  NUM_CLASSES: 3
