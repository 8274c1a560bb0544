"""Every key under PIPELINE, declared once. Checking and docs/config.md both come from here."""

from typing import Any

from pipeline.config.key import Key
from pipeline.results.names import NCNN, TARGETS

FORMAT_VERSION = 1
ALIASES = {"TB_FLITER": "TB_FILTER"}
PREPROCESSING_KEYS = ("INPUT_SIZE", "RESIZE", "CROP", "MEAN", "STD", "TILE", "COLOR_ORDER")
RENAMINGS = ("CLASS_MAP",)  # keys whose value is one table of the user's names, not a section
TEXT = Key("")
SHARE: dict[str, Any] = {"low": 0, "high": 1}
INTERVAL: dict[str, Any] = {"low": 1, "off": True}

DATA = {
    "ROOT": Key("", "The dataset's folder or file. A relative one lies under `./data`."),
    "UNLABELLED": Key("", "A folder of photos without labels, which training also learns from."),
    "SCRIPT": Key("kitti_object", "The dataset script, `dataset/<SCRIPT>.py`."),
    "LOADER": Key("kittiObjectDataset", "The dataset class in that script."),
    "NUM_WORKERS": Key(1, "Loader processes; 0 loads in the training process.", low=0, high=256),
    "GPU_WORKERS": Key(0, "With --cuda, NUM_WORKERS is raised to this, unless --opts sets it.", low=0, high=256),
    "WORKER_START": Key("", "How loader processes start; '' is the platform's way.",
                        choices=("", "fork", "spawn", "forkserver")),
    "PIN_MEMORY": Key(True, "Load into pinned memory when training on a GPU."),
    "INPUT_SIZE": Key([], "The network's input, [height, width]. Empty: the model's own.",
                      item=Key(1, low=1, high=8192), lengths=(0, 2)),
    "RESIZE": Key("", "How an image is brought to the input size. '': the task's own way.",
                  choices=("", "letterbox", "crop", "stretch")),
    "CROP": Key(-1.0, "The share of the image that a centre crop keeps. -1: the model's own.",
                low=0.1, high=1, off=True),
    "MEAN": Key([], "RGB mean, for pixels in 0..1. Empty: the model's own, else 0.",
                item=Key(0.0, **SHARE), lengths=(0, 3)),
    "STD": Key([], "RGB deviation, for pixels in 0..1. Empty: the model's own, else 1.",
               item=Key(1.0, low=0.001, high=1), lengths=(0, 3)),
    "COLOR_ORDER": Key("RGB", "The channels that the network takes.", choices=("RGB", "BGR", "GRAY")),
    "TILE": Key([], "Detection: work on overlapping tiles of this [height, width], in the photos' own pixels.",
                item=Key(1, low=32, high=32768), lengths=(0, 2)),
    "CLASS_MAP": Key({}, "`{old: new}`, to rename and merge classes. `null` drops one, and `\"*\"` is all others."),
    "CLASSES": Key([], "The classes to learn, in order; other labels are left out. Empty: all in the data.", item=TEXT),
    "TRAIN_SPLIT": Key("train", "The split to train on."),
    "VAL_SPLIT": Key("val", "The split that picks the best checkpoint."),
    "TEST_SPLIT": Key("test", "The split to test, score and verify on. `all` is every labelled image."),
    "VAL_FRACTION": Key(0.2, "The share held out when the data names no split.", low=0.01, high=0.9),
    "SCORE_MODEL_LABELLED": Key(False, "Let photos that a model labelled into validation and test."),
    "SKIP_CORRUPT": Key(False, "Leave out unreadable images, with a count, instead of refusing them."),
    "MAX_MEGAPIXELS": Key(100.0, "Larger images are refused from their header.", low=0.001, high=1000),
    "CACHE": Key("off", "Keep resized images in memory: all of them, or each process's own part.",
                 choices=("off", "whole", "part")),
    "CACHE_MB": Key(512, "The cache's limit, for each split and process. Images past it are read from disk.", low=0),
    "DEVICE_SHARE": Key(0.25, "With TRAIN.ON_DEVICE, the share of a GPU's memory that images may stay in.", **SHARE),
}  # fmt: skip

AUGMENT = {
    "FLIP": Key(0.5, "Chance of a left-right flip.", **SHARE),
    "FLIP_VERTICAL": Key(0.0, "Chance of an upside-down flip.", **SHARE),
    "COLOR": Key(0.3, "Strength of changes to brightness, contrast, saturation and tint.", low=0, high=0.9),
    "SCALE": Key(0.4, "Boxes and masks: zoom by up to this share, in or out.", low=0, high=0.9),
    "SHIFT": Key(0.1, "Move the image by up to this share of its size.", low=0, high=0.5),
    "ROTATE": Key(0.0, "Rotated boxes and instances: turn half of the images by up to this many degrees.",
                  low=0, high=180),
    "MOSAIC": Key(0.0, "Boxes and masks: chance of joining parts of four images.", **SHARE),
    "MIN_AREA": Key(0.5, "Classification: the least share of the image that a random crop keeps.", low=0.01, high=1),
    "MIXUP": Key(0.0, "Classification: mixup's alpha; 0 is off.", low=0),
    "CUTMIX": Key(0.0, "Classification: cutmix's alpha; 0 is off.", low=0),
    "BLUR": Key(0.0, "Chance of a Gaussian blur.", **SHARE),
    "JPEG": Key(0.0, "Chance of JPEG compression at a quality from 30 to 100.", **SHARE),
    "CALM_FINISH": Key(0.2, "The last share of training, without mosaic, mixup or cutmix.", **SHARE),
}  # fmt: skip

MODEL = {
    "TASK": Key("detection", "The built-in task to run, and the folder of the model script."),
    "SCRIPT": Key("", "The model script, `model/<TASK>/<SCRIPT>.py`. '': the task's own."),
    "NAME": Key("", "The model class in that script; it is given the MODEL section."),
}

TRAIN = {
    "BATCH_SIZE": Key(4, "Samples in a batch, for each process.", low=1),
    "ACCUMULATE": Key(1, "Batches whose gradients make one step.", low=1),
    "DROP_LAST": Key(False, "Leave out an epoch's last step if it is short of samples, unless it is the only one."),
    "START_EPOCH": Key(0, "Set by resuming; otherwise it must be 0.", low=0),
    "END_EPOCH": Key(15, "Epochs to train for.", low=0),
    "MAX_STEPS": Key(-1, "Train for this many steps instead of END_EPOCH epochs.", **INTERVAL),
    "KFOLD": Key(-1, "Cross-validate on this many folds of the training split.", low=2, off=True),
    "OPTIMIZER": Key("adam", "The optimiser. muon is Muon for convolution filters, and AdamW for the rest.",
                     choices=("adam", "adamw", "sgd", "muon")),
    "LEARNING_RATE": Key(0.00005, "The peak learning rate.", low=0),
    "LR_REFERENCE_BATCH": Key(-1, "Scale the rate by the total batch over this.", **INTERVAL),
    "WEIGHT_DECAY": Key(0.0005, "Weight decay.", low=0),
    "DOUBLE_BIAS": Key(False, "Biases get twice the rate."),
    "BIAS_DECAY": Key(False, "Biases decay too."),
    "NORM_DECAY": Key(True, "One-dimensional weights, such as BatchNorm's, decay too."),
    "MOMENTUM": Key(0.9, "SGD's momentum.", **SHARE),
    "BETAS": Key([0.9, 0.999], "Adam's and AdamW's betas.", item=Key(0.0, low=0, high=0.999999), lengths=(2,)),
    "LR_SCHEDULE": Key("step", "How the rate falls.", choices=("step", "multistep", "cosine", "linear", "plateau")),
    "LR_DECAY_GAMMA": Key(0.1, "What step, multistep and plateau multiply the rate by.", **SHARE),
    "LR_DECAY_EPOCH": Key(10, "step: decay every N epochs.", **INTERVAL),
    "LR_MILESTONES": Key([], "multistep: decay after these epochs (steps, with MAX_STEPS).", item=Key(1, low=1)),
    "WARMUP_STEPS": Key(0, "Steps over which the rate rises to its peak.", low=0),
    "WARMUP_START_LR": Key(0.0, "The rate that it rises from.", low=0),
    "MIN_LR": Key(0.0, "The floor of every schedule. plateau stops training when it stalls there.", low=0),
    "PLATEAU_PATIENCE": Key(3, "plateau: decay after this many validations without a new best.", low=1),
    "EARLY_STOP_PATIENCE": Key(-1, "Stop after this many validations without a new best.", **INTERVAL),
    "CLIP_GRAD": Key(-1.0, "Limit of the gradients' global norm, after backward.", low=1e-12, off=True),
    "AMP": Key("off", "Mixed precision. auto: bf16 where the hardware has it, else fp16 on a GPU, else off.",
               choices=("off", "auto", "bf16", "fp16")),
    "CHANNELS_LAST": Key(False, "Train in the channels-last layout: quicker, but it breaks `.view()`."),
    "ON_DEVICE": Key(False, "Augment whole batches on the device and, on a GPU, run each step as one CUDA graph."),
    "GRAD_CHECKPOINT": Key(False, "Recompute activations during backward to save memory."),
    "CUDNN_BENCHMARK": Key(False, "Let cuDNN time its algorithms and pick the quickest."),
    "CUDNN_DETERMINISTIC": Key(False, "Keep cuDNN to its deterministic algorithms."),
    "SYNC_BN": Key(False, "Share BatchNorm statistics between GPUs."),
    "FIND_UNUSED_PARAMETERS": Key(False, "On several processes, allow parameters that get no gradient."),
    "INIT": Key("", "Initialise convolution and linear weights anew. '': the model's own way.",
                choices=("", "normal", "xavier", "kaiming", "orthogonal")),
    "INIT_GAIN": Key(1.0, "INIT's gain; for normal, the deviation is 0.02 times this.", low=0),
    "FREEZE": Key([], "Modules or parameters not to train, by name or shell-style pattern.", item=TEXT),
    "PRETRAINED": Key(False, "Start from pretrained weights: the detector's in the package, or timm's."),
    "PRETRAINED_WEIGHT": Key("", "Their file. '': the model finds its own."),
    "RESUME": Key(False, "Go on from a snapshot. It overrides fine-tuning."),
    "RESUME_EPOCH": Key(0, "The epoch to go on from; 0 is the newest good snapshot.", low=0),
    "RESUME_OPTIMIZER": Key(True, "false resumes with a fresh optimiser."),
    "FINE_TUNE": Key(False, "Start from the weights in FINE_TUNE_MODEL."),
    "FINE_TUNE_MODEL": Key("", "A checkpoint or a bare state dict."),
    "FINE_TUNE_STRICT": Key(False, "Refuse a file whose keys don't all fit."),
    "FINE_TUNE_STATE_DICT": Key(True, "Accepted and unused: both kinds of file load."),
    "EMA": Key(False, "Keep a moving average of the weights, and validate it beside them."),
    "EMA_DECAY": Key(0.9995, "The average's final decay.", **SHARE),
    "EMA_RAMP": Key(10, "At step t the decay is at most t / (t + EMA_RAMP); 0 is no ramp.", low=0),
    "EMA_ON_CPU": Key(False, "Hold the average on the CPU, at the cost of a second wait for the GPU in each step."),
    "EVAL_INTERVAL": Key(-1, "Validate every N epochs, and at the end.", **INTERVAL),
    "EVAL_STEPS": Key(-1, "Validate every N steps, and at the end.", **INTERVAL),
    "EVAL_LOSS": Key(False, "Validation also reports the loss, as the metric `loss`."),
    "BEST_METRIC": Key("", "The metric that picks the best checkpoint. '': the task's own, if it has one."),
    "BEST_MODE": Key("max", "Whether higher or lower is better.", choices=("max", "min")),
    "SNAPSHOT_EPOCHS": Key(1, "Save every N epochs, and at the end.", **INTERVAL),
    "SNAPSHOT_INTERVAL": Key(10000, "Also save every N global steps.", **INTERVAL),
    "KEEP_SNAPSHOTS": Key(-1, "Keep only the newest N snapshots, and the best.", **INTERVAL),
    "SNAPSHOT_PREFIX": Key("tinyyolo", "The name of snapshots and exported files."),
    "RESULTS_ROOT": Key("results", "The folder that the run writes to."),
    "DISP_INTERVAL": Key(200, "Log the losses every N steps, and at the end of each epoch.", **INTERVAL),
    "WRITERS": Key(["terminal", "csv", "jsonl", "tensorboard"], "Where training figures go.",
                   item=Key("", choices=("terminal", "csv", "jsonl", "tensorboard", "wandb"))),
    "TB_LOG_PARAM_HIST": Key(False, "Write histograms of the parameters to TensorBoard each epoch."),
    "TB_FILTER": Key("", "Only parameters whose name holds this text get histograms. Also spelt TB_FLITER."),
    "WANDB_PROJECT": Key("edgepipe", "The Weights & Biases project."),
    "WANDB_ENTITY": Key("", "The Weights & Biases team or user. '': the account's default."),
    "WANDB_NAME": Key("", "The Weights & Biases run name."),
    "WANDB_WATCH": Key(False, "Send gradient histograms to Weights & Biases."),
}  # fmt: skip

TEST = {
    "BATCH_SIZE": Key(1, "Samples in a batch; any size works.", low=1),
    "SETS": Key([], "Further test sets, each a split name or a folder; a list, or joined by `+`.", item=TEXT),
    "EVAL_SCRIPT": Key("eval.evaluate", "The metric script, as a dotted name."),
    "EVAL_FUNCTION": Key("evaluate", "Its function, `(table, cfg) -> dict[str, float]`."),
    "METRICS": Key([], "Detection: measures to report beside COCO's.", item=Key("", choices=("kitti", "voc"))),
    "FORMATS": Key([], "Detection: also write the results in these benchmarks' forms.",
                   item=Key("", choices=("coco", "kitti"))),
    "MIN_SCORE": Key(0.001, "Detection: the least score that is scored.", **SHARE),
    "NMS_IOU": Key(0.6, "Detection: boxes of a class that overlap a better one by more are dropped.", **SHARE),
    "MAX_DETECTIONS": Key(100, "Detection: the most boxes in an image.", low=1),
    "WRITE_CACHE": Key(True, "Keep the rows that `eval_step` gave."),
    "EVAL_USE_CACHE": Key(False, "Reuse those rows if the weights, data, settings and code are the same."),
    "TEST_EPOCH": Key(-1, "The snapshot to use. -1: the best if there is one, else the newest.", low=0, off=True),
    "LOAD_STATE_DICT": Key(False, "Accepted and unused: both kinds of file load."),
    "VIS": Key(False, "Draw the test results into `eval/vis/`."),
}  # fmt: skip

PREDICT = {
    "SCORE_THRESHOLD": Key(0.25, "Detection: the least score that predict and the bundle report.", **SHARE),
    "FIT_THRESHOLD": Key("", "Unless you set that, fit it on validation data: for the best F1, or to reach FIT_TARGET.",
                         choices=("", "f1", "precision", "recall")),
    "FIT_TARGET": Key(0.9, "The precision or recall to reach.", low=0.01, high=1),
    "FALSE_ALARMS": Key(0.05, "Anomaly: the share of good parts that may be flagged.", low=0.0001, high=0.5),
    "PICTURES": Key(True, "Write annotated pictures or video."),
    "YOLO_LABELS": Key(False, "Detection: also write YOLO label files into `labels/`, and a YOLO draft."),
    "DRAFTS": Key([], "Also write answers and photos in these label formats, for a person to correct.",
                  item=Key("", choices=("yolo", "coco", "labelme"))),
}  # fmt: skip

DEPLOY = {
    "ONNX2NCNN": Key("", "The path of that older converter. '': pnnx."),
    "AFTER_TRAIN": Key(True, "Deploy when training ends."),
    "TARGETS": Key([NCNN], "The runtimes to make a bundle for.", item=Key(NCNN, choices=TARGETS)),
    "PRECISION": Key("fp32", "The deployed model's precision.", choices=("fp32", "fp16", "int8")),
    "MAX_LOSS": {
        "FP32": Key(0.1, "What fp32 may lose of the metric: percentage points of a share, else percent.", low=0),
        "FP16": Key(0.3, "The same for fp16.", low=0),
        "INT8": Key(1.0, "The same for int8.", low=0),
    },
    "MIN_AGREEMENT": {
        "FP32": Key(0.99, "The least share of PyTorch's answers that the fp32 bundle must give too.", **SHARE),
        "FP16": Key(0.95, "The same for fp16.", **SHARE),
        "INT8": Key(0.9, "The same for int8.", **SHARE),
    },
    "MAX_IMAGES": Key(1000, "The most test samples in the proof, spread over the split.", **INTERVAL),
    "CALIBRATION_IMAGES": Key(64, "Training samples that int8 is calibrated on.", low=1),
}

HOOK = {
    "SCRIPT": Key("", "The hook's script, as a dotted name."),
    "NAME": Key("", "Its class."),
    "ARGS": Key({}, "Keyword arguments for the class."),
    "PRIORITY": Key(50, "Lower numbers run first."),
}

PIPELINE = {
    "SEED": Key(0, "Seeds weights, sample order, augmentation and any split that is made.", low=0, high=2**32 - 1),
    "CLASS": Key("", "A task to run instead of a built-in one, as `module:Class`."),
    "HOOKS": Key([], "Hooks into training, each a section of SCRIPT, NAME, ARGS and PRIORITY.", item=HOOK),
    "DATA": DATA,
    "AUGMENT": AUGMENT,
    "MODEL": MODEL,
    "TRAIN": TRAIN,
    "TEST": TEST,
    "PREDICT": PREDICT,
    "DEPLOY": DEPLOY,
}
