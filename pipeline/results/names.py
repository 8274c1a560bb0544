"""The name of everything in a results folder."""

from pipeline.config.choices import NCNN, TARGETS

LEDGER = ".edgepipe"
LOCK = ".lock"
LOG = "log.txt"
CONFIG = "config.yml"
REPORT = "report.html"
SUMMARY = "summary.csv"
STEPS = "metrics.jsonl"
WANDB_ID = "wandb_id.txt"
SPLIT = "split.json"
CHECK = "check.json"
SHEET = "check.jpg"
THROUGHPUT = "throughput.json"
FOLDS = "kfold.json"

# Folders, each with what it holds.
SNAPSHOTS = "snapshots"
EVENTS = "tflog"

FOLD = "fold_{}"
HELD_OUT = "held_out.json"

EVAL = "eval"
METRICS = "metrics.json"
TESTED = "run.json"
DETAILS = "details.json"
VERDICT = "verdict.json"
CACHE = "cache.pth"
WORST = "worst"
PICTURES = "vis"
PREDICTIONS = "predictions.json"  # in PREDICT too
SCORES = "scores.npz"  # likewise
POINT_NAMES = "points.json"  # likewise
COCO_RESULTS = "coco_results.json"
KITTI_RESULTS = "kitti_results"

PREDICT = "predict"
DRAFTS = "drafts"
COUNTS = "counts.json"
CROSSINGS = "events.csv"
TRACKS = "tracks.txt"

LABEL = "label"
ANSWERED = ".answered"  # in LABEL: what a run that goes on need not work out again

AUDIT = "audit"
FAULTS = "faults.json"
DUPLICATES = "duplicates.json"
AUDIT_PAGE = "index.html"

DEPLOY = "deploy"
REFUSED = "deploy_failed"
PROOF = "verification.json"

LATENCY = "latency"
LADDER = "latency.json"


def for_target(name: str, target: str) -> str:
    """DEPLOY, LATENCY or PROOF as a target has it, such as deploy_web. ncnn has the plain name."""
    stem, dot, suffix = name.partition(".")
    return name if target == NCNN else f"{stem}_{target}{dot}{suffix}"


BUNDLES = tuple(for_target(DEPLOY, target) for target in TARGETS)
LADDERS = tuple(for_target(LATENCY, target) for target in TARGETS)
