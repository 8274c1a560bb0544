"""The inspector's accuracy, tolerance and time, beside PatchCore's: python benchmarks/anomaly.py MVTEC_DIR HEIGHT WIDTH

The size is the peer's; ours follows the photos. Runs are kept in the cache folder; delete one to repeat it.
"""

import io
import json
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import CACHE, HERE, deploy_ours, peer_python, print_table
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from pipeline import load, read_image
from pipeline.tasks import Anomaly

PEER = ["anomalib==2.9.0", "ncnn==1.0.20261020"]
FAULTY_SHARE, FEW, GIVEN, DRAWS = 0.02, 20, 10, 3
ALL = {"noise": 3, "blur": 1, "quality": 80}
CHANGES: Mapping[str, Mapping[str, Any]] = {
    "none": {},
    "shift": {"shift": 0.03},
    "turn": {"turn": 5},
    "brighter": {"gain": 1.25},
    "darker": {"gain": 0.75},
    "noise": {"noise": 3},
    "blur": {"blur": 1},
    "JPEG": {"quality": 80},
    "all, brighter": {"shift": 0.03, "turn": 5, "gain": 1.25, **ALL},
    "all, darker, the other way": {"shift": -0.03, "turn": -5, "gain": 0.75, "border": "mirror", **ALL},
}
Scores = Mapping[str, float]  # of each photo, by its path


def changed(
    image: np.ndarray,
    seed: int,
    shift: float = 0,
    turn: float = 0,
    gain: float = 1,
    blur: float = 0,
    noise: float = 0,
    quality: int = 0,
    border: Any = "nearest",
) -> Image.Image:
    """Change a photo with other libraries than those that the inspector is fitted with."""
    levels = ndimage.rotate(image.astype(float), turn, reshape=False, order=1, mode=border)
    levels = ndimage.shift(levels, [*np.round(shift * np.array(image.shape[:2])), 0], order=0, mode=border)
    levels = ndimage.gaussian_filter((levels * gain).clip(0, 255), (blur, blur, 0))
    levels += np.random.default_rng(seed).normal(0, noise, levels.shape)
    picture, file = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)), io.BytesIO()
    picture.save(file, "JPEG" if quality else "PNG", quality=quality)
    return Image.open(file)


def changed_photos(data: Path, folder: Path) -> Path:
    if not (folder / "done").exists():
        for seed, file in enumerate(sorted(data.glob("test/*/*"))):
            for name, change in CHANGES.items():
                (folder / name / file.parent.name).mkdir(parents=True, exist_ok=True)
                changed(read_image(file), seed, **change).save(folder / name / file.parent.name / f"{file.stem}.png")
        (folder / "done").touch()
    return folder


def fitted(folder: Path, data: Path, good: Sequence[Path], examples: Sequence[Path] = ()) -> Scores:
    """Fit on `good`, with those examples of defects, and return the scores of the test photos that are neither."""
    if not (folder / "run/report.html").exists():
        shutil.rmtree(folder, ignore_errors=True)
        rest = [file for file in data.rglob("*.*") if "train" not in file.relative_to(data).parts]
        copies = {file.relative_to(data): file for file in rest if file not in (*good, *examples)}
        for kind, files in {"good": good, "defect": examples}.items():
            copies |= {Path(f"train/{kind}/{1000 + number}{file.suffix}"): file for number, file in enumerate(files)}
        for name, file in copies.items():
            (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / "data" / name)
        opts = {"DEPLOY.AFTER_TRAIN": False, "TEST.TOLERANCE_PHOTOS": 0}
        Anomaly.from_config("anomaly.yml", opts, data=folder / "data", output=folder / "run").train()
    answers = json.loads((folder / "run/eval/predictions.json").read_text())
    return {answer["file"]: answer["anomaly"] for answer in answers}


def figures(scores: Scores) -> list[float]:
    """Return AUROC, the false alarms and the recall at the threshold, and the recall at 5% false alarms."""
    is_faulty, values = np.array([Path(file).parent.name != "good" for file in scores]), np.array(list(scores.values()))
    good, faulty = values[~is_faulty], values[is_faulty]
    at_5_percent = np.sort(good)[-1 - int(0.05 * len(good))]
    return [roc_auc_score(is_faulty, values), np.mean(good >= 1), np.mean(faulty >= 1), np.mean(faulty > at_5_percent)]


def accuracy(data: Path, folder: Path) -> None:
    good = sorted(data.glob("train/good/*"))
    faulty = [file for file in sorted(data.glob("test/*/*")) if file.parent.name != "good"]
    plain = fitted(folder / "all", data, good)
    few = [good[n] for n in np.random.default_rng(0).permutation(len(good))[:FEW]]
    runs = {"all": [plain], f"{FEW} photos": [fitted(folder / "few", data, few)]}
    for draw in range(DRAWS):
        drawn = [faulty[n] for n in np.random.default_rng(draw).permutation(len(faulty))]
        mixed = [*good, *drawn[: round(FAULTY_SHARE * len(good))]]
        for name, scores in (
            (f"{FAULTY_SHARE:.0%} faulty among them", fitted(folder / f"slipped{draw}", data, mixed)),
            (f"{GIVEN} defects as examples", fitted(folder / f"examples{draw}", data, good, drawn[:GIVEN])),
        ):
            runs.setdefault(name, []).append(scores)
            runs.setdefault(f"all, tested as with {name}", []).append({file: plain[file] for file in scores})
    header = ["fitted on", "AUROC", "false alarms", "recall", "recall at 5% false alarms", "each draw's AUROC"]
    tables = {name: np.array(list(map(figures, draws))) for name, draws in runs.items()}
    print_table(header, ([name, *table.mean(0), table[:, 0].round(3)] for name, table in tables.items()))
    print("pixel AUROC:", json.loads((folder / "all/run/eval/metrics.json").read_text())["pixel_AUROC"])


def run_peer(data: Path, size: Sequence[str], action: str, folder: Path) -> Any:
    command = [peer_python("peer-anomalib", PEER), HERE / "peer_anomalib.py", data, *size, action, folder]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def peer_scores(data: Path, folder: Path, size: Sequence[str]) -> Scores:
    if not (file := folder / "peer.json").exists():
        file.write_text(json.dumps(run_peer(data, size, "score", changed_photos(data, folder / "changed"))))
    return json.loads(file.read_text())


def tolerance(bundle: Path, peer: Scores) -> None:
    model, rows = load(bundle), []
    for name in CHANGES:
        theirs = {file: score for file, score in peer.items() if Path(file).parents[1].name == name}
        rows.append([name, *figures({file: model(file)["anomaly"] for file in theirs})[:3], *figures(theirs)[:3]])
    print_table(["change", "AUROC", "false alarms", "recall", "PatchCore's AUROC", "false alarms", "recall"], rows)


def latency(data: Path, bundle: Path, size: Sequence[str]) -> None:
    times, megabytes = run_peer(data, size, "time", bundle), next(bundle.glob("*.bin")).stat().st_size / 1e6
    row = [times["edgepipe"], times["peer"], times["edgepipe"] / times["peer"], megabytes, times["bank"]]
    print_table(["photo to answer, ms", "PatchCore's", "ratio", "MB", "its bank's"], [row])


if __name__ == "__main__":
    root, peer_size = Path(sys.argv[1]).resolve(), sys.argv[2:]
    cache = CACHE / "anomaly" / root.name
    accuracy(root, cache)
    if not (cache / "all/run/deploy").exists():
        deploy_ours(cache / "all/run", "fp32")
    tolerance(cache / "all/run/deploy", peer_scores(root, cache, peer_size))
    latency(root, cache / "all/run/deploy", peer_size)
