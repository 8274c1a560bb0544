"""The name of everything in a results folder."""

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
CACHE = "cache.pth"
WORST = "worst"
PICTURES = "vis"
PREDICTIONS = "predictions.json"  # in PREDICT too
SCORES = "scores.npz"  # likewise
POINT_NAMES = "points.json"  # likewise
COCO_RESULTS = "coco_results.json"
KITTI_RESULTS = "kitti_results"

PREDICT = "predict"
LEAST_SURE = "least_sure.csv"
DRAFTS = "drafts"

DEPLOY = "deploy"
REFUSED = "deploy_failed"
PROOF = "verification.json"

LATENCY = "latency"
LADDER = "latency.json"
