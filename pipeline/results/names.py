"""The name of everything in a results folder."""

from pathlib import Path

from pipeline.config.choices import NCNN, TARGETS

LEDGER = ".edgepipe"
LOCK = ".lock"
PREDICT_LOCK = ".predict.lock"  # its own, since a run may be tried out while it trains
LOG = "log.txt"
CONFIG = "config.yml"
REPORT = "report.html"
SUMMARY = "summary.csv"
STEP_LOG = "metrics.jsonl"
WANDB_ID = "wandb_id.txt"
SPLIT = "split.json"
CHECK = "check.json"
CHECK_SHEET = "check.jpg"
THROUGHPUT = "throughput.json"
KFOLD_SUMMARY = "kfold.json"

# Folders, each with what it holds.
SNAPSHOTS = "snapshots"
TENSORBOARD_DIR = "tflog"

FOLD = "fold_{}"
HELD_OUT = "held_out.json"

EVAL = "eval"
METRICS = "metrics.json"
EVAL_RUN = "run.json"
DETAILS = "details.json"
VERDICT = "verdict.json"
CACHE = "cache.pth"
WORST = "worst"
VIS = "vis"
PREDICTIONS = "predictions.json"  # in PREDICT too
SCORES = "scores.npz"  # likewise
POINT_NAMES = "points.json"  # likewise
COCO_RESULTS = "coco_results.json"
KITTI_RESULTS = "kitti_results"

PREDICT = "predict"
IMAGES = "images"
DRAFTS = "drafts"
COUNTS = "counts.json"
CROSSINGS = "events.csv"
TRACKS = "tracks.txt"
EARLIER_EVENTS = "earlier_events"  # beside PREDICT

LABEL = "label"
LABEL_SHEET = "label.jpg"
ANSWER_CACHE = ".answered"

AUDIT = "audit"
FAULTS = "faults.json"
DUPLICATES = "duplicates.json"
AUDITED_DATA = "audited.json"
AUDIT_PAGE = "index.html"

DEPLOY = "deploy"
SUPERSEDED = "superseded"
REFUSED = "deploy_failed"
PROOF = "verification.json"

LATENCY = "latency"
LATENCY_TIMES = "latency.json"


def for_target(name: str, target: str) -> str:
    """Return a target's own name for DEPLOY, LATENCY or PROOF, such as deploy_web. ncnn has the plain name."""
    stem, dot, suffix = name.partition(".")
    return name if target == NCNN else f"{stem}_{target}{dot}{suffix}"


def annotated_image_name(image: str) -> str:
    """Return the name in PREDICT of an image with its answer drawn on it."""
    return f"{IMAGES}/{image.removesuffix('.jpg')}.jpg"


def panel_name(number: int, place: int) -> str:
    """Return the name in EVAL of one panel of a worst image, with nothing drawn over it."""
    return f"{WORST}/panels/{number}_{place}.jpg"


def vis_image_name(index: int, file: str | None) -> str:
    """Return the name in VIS of a test sample's picture."""
    return f"{index:05}.jpg" if file is None else f"{index:05}_{Path(file).stem[:50]}.jpg"


BUNDLE_DIRS = tuple(for_target(DEPLOY, target) for target in TARGETS)
LATENCY_DIRS = tuple(for_target(LATENCY, target) for target in TARGETS)
