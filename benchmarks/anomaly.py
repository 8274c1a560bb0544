"""The inspector's accuracy, and its time beside PatchCore's: python benchmarks/anomaly.py MVTEC_DIR HEIGHT WIDTH

The size is the peer's; ours follows the photos. Runs are kept in the cache folder; delete one to repeat it.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import CACHE, HERE, deploy_ours, peer_python, print_table
from sklearn.metrics import roc_auc_score

from pipeline.tasks import Anomaly

PEER = ["anomalib==2.9.0", "ncnn==1.0.20261020"]
FAULTY_SHARE, FEW = 0.02, 20
METRICS = ("AUROC", "pixel_AUROC", "false_alarms", "recall")


def fitted(folder: Path, data: Path, good: Sequence[Path], left_out: Sequence[Path]) -> list[float]:
    """Fits on `good`, and tests on all but `left_out`. Returns the metrics, each half's AUROC and the time."""
    if not (folder / "row.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(data, folder / "data", ignore=shutil.ignore_patterns("train"), copy_function=shutil.copyfile)
        for made in (folder / "data", *(folder / "data").rglob("*/")):
            made.chmod(0o755)
        for file in left_out:
            (folder / "data" / file.relative_to(data)).unlink()
        (folder / "data/train/good").mkdir(parents=True)
        for number, file in enumerate(good):
            shutil.copyfile(file, folder / f"data/train/good/{number:04}{file.suffix}")
        start, opts = time.process_time(), {"PIPELINE.DEPLOY.AFTER_TRAIN": False}
        metrics = Anomaly.from_config("anomaly.yml", opts, data=folder / "data", output=folder / "run").train()
        seconds = time.process_time() - start
        answers = sorted(json.loads((folder / "run/eval/predictions.json").read_text()), key=lambda item: item["file"])
        pairs = np.array([("/good/" not in answer["file"], answer["anomaly"]) for answer in answers])
        halves = [roc_auc_score(*pairs[first::2].T) for first in (0, 1)]
        (folder / "row.json").write_text(json.dumps([*(metrics[name] for name in METRICS), *halves, seconds]))
    return json.loads((folder / "row.json").read_text())


def accuracy(data: Path, folder: Path) -> None:
    good, random = sorted(data.glob("train/good/*")), np.random.default_rng(0)
    faulty = [file for file in sorted(data.glob("test/*/*")) if file.parent.name != "good"]
    slipped = [faulty[n] for n in random.permutation(len(faulty))[: round(FAULTY_SHARE * len(good))]]
    mixed = [*good, *slipped]
    runs = {
        "all": (good, []),
        "all, tested as the next": (good, slipped),
        f"{len(slipped)} faulty among them": (mixed, slipped),
        f"{FEW} photos": ([good[n] for n in random.permutation(len(good))[:FEW]], []),
    }
    rows = ([name, *fitted(folder / str(number), data, *run)] for number, (name, run) in enumerate(runs.items()))
    print_table(["fitted on", *METRICS, "first half", "other half", "processor s, with testing"], rows)


def latency(data: Path, run: Path, size: Sequence[str]) -> None:
    if not (run / "deploy").exists():
        deploy_ours(run, "fp32")
    command = [peer_python("peer-anomalib", PEER), HERE / "peer_anomalib.py", data, run / "deploy", *size]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    megabytes = next(run.glob("deploy/*.bin")).stat().st_size / 1e6
    row = [found["edgepipe"], found["peer"], found["edgepipe"] / found["peer"], megabytes, found["bank"]]
    print_table(["photo to answer, ms", "PatchCore's", "ratio", "MB", "its bank's"], [row])


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    accuracy(root, CACHE / "anomaly" / root.name)
    latency(root, CACHE / "anomaly" / root.name / "0/run", sys.argv[2:])
