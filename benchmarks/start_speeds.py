"""What each start costs beside YOLO11n: python benchmarks/start_speeds.py DATA_DIR YOLOX_NANO_ONNX

All train on ships and run in ncnn at 320 pixels, in turn on one thread. The plot takes its scores from starts.py.
"""

import argparse
import shutil
from pathlib import Path
from statistics import mean, median

from common import CACHE, deploy_ours, print_table, train_ours, train_peer
from matplotlib.figure import Figure
from runners import in_turn, peer_from_photo
from starts import train

from pipeline import read_image
from pipeline.deploy import infer

PEER, TIMED_EPOCHS = "yolo11n", 3
TITLES = {"packaged": "the packaged weights", "yolox": "YOLOX-Nano"}
PLOTTED = {"ships": "127 labelled photos", "ships30": "30 labelled photos"}


def plot(latencies: dict[str, float], scores: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="a photo's time in ncnn, against YOLO11n", ylabel="test AP on ships")
    for name, by_start in scores.items():
        axes.plot([latencies[start] for start in by_start], list(by_start.values()), "o-", label=PLOTTED[name])
    for start, title in TITLES.items():
        top = latencies[start], max(by_start[start] for by_start in scores.values())
        axes.annotate(title, top, (10, 10), textcoords="offset points", ha="right")
    axes.axvline(1, color="grey", linestyle=":", label="YOLO11n's time")
    axes.set(xlim=(0, 1.1), ylim=(0, 0.55))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("yolox", type=Path)
    args = parser.parse_args()
    root, yolox, timed = args.data.resolve(), args.yolox.resolve(), CACHE / "starts" / "timed"
    shutil.rmtree(timed, ignore_errors=True)
    ships, opts = root / "ships", {"packaged": (), "yolox": ("TRAIN.FINE_TUNE_MODEL", yolox)}
    costs = {start: train_ours(timed / start, "detection.yml", ships, TIMED_EPOCHS, *opts[start]) for start in TITLES}
    peer_data = shutil.copytree(ships, timed / "data", copy_function=shutil.copyfile)  # it writes a cache there
    costs[PEER] = train_peer(timed / PEER, PEER, peer_data, TIMED_EPOCHS, "--no-answers")

    for start in TITLES:
        deploy_ours(timed / start, "fp16")
    models = [*(infer.Model(timed / start / "deploy", 1) for start in TITLES), peer_from_photo(timed / PEER, 1)]
    photos = list(map(read_image, sorted(ships.glob("test/images/*"))))
    times = dict(zip(costs, map(median, in_turn(models, photos)), strict=True))
    latencies = {name: time / times[PEER] for name, time in times.items()}
    rows = [
        [name, cost["cpu_seconds"] / costs[PEER]["cpu_seconds"], times[name], latencies[name]]
        for name, cost in costs.items()
    ]
    print_table(["start", "training time, against the peer", "a photo, ms", "against the peer"], rows)

    scores = {
        name: {start: mean(train(root, yolox, name, start, "320", seed)["AP"] for seed in (0, 1)) for start in TITLES}
        for name in PLOTTED
    }
    plot(latencies, scores, timed / "ap_against_latency.png")
    print(f"The plot is {timed / 'ap_against_latency.png'}")


if __name__ == "__main__":
    main()
