"""The built-in detector against YOLO11n and YOLO26n, all from scratch: python benchmarks/detector.py BCCD_DIR

Accuracy runs are kept in the cache folder; delete one to repeat it. Speed, memory and latency are measured each time.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import mean

from common import CACHE, SCRATCH, deploy_ours, print_table, train_ours, train_peer
from matplotlib.figure import Figure
from runners import latencies
from subsets import as_yolo

from pipeline import Prediction, read_image
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.tasks.boxes.metrics import coco_metrics

PEERS = ("yolo11n", "yolo26n")


class Benchmark:
    def __init__(self, data: Path, threads: int) -> None:
        self.data, self.threads, self.folder = data, threads, CACHE / "detector" / f"{data.name}-{threads}"
        self.test = BoxDataset(str(data), train=False)

    def ours(self, name: str, epochs: int, *opts: object) -> dict[str, float]:
        return train_ours(self.folder / name, "voc.yml", self.data, epochs, *SCRATCH, *opts, threads=self.threads)

    def peer(self, name: str, model: str, epochs: int, *flags: str) -> dict[str, float]:
        folder = self.folder / name
        cost = train_peer(folder, model, as_yolo(self.data, self.folder / "yolo"), epochs, *flags, threads=self.threads)
        if flags:
            return cost
        found = {
            item["file"]: Prediction.from_json(item) for item in json.loads((folder / "predictions.json").read_text())
        }
        truths = list(self.test.truths())
        return cost | coco_metrics(truths, [found[Path(truth.file).name] for truth in truths], self.test.classes)

    def speeds(self, epochs: int) -> dict[str, dict[str, float]]:
        shutil.rmtree(self.folder / "timed", ignore_errors=True)
        costs = {"edgepipe": self.ours("timed/auto", epochs, "PIPELINE.TRAIN.AMP", "auto")}
        costs["edgepipe, fp32"] = self.ours("timed/fp32", epochs, "PIPELINE.TRAIN.AMP", "off")
        costs |= {model: self.peer(f"timed/{model}", model, epochs, "--time-only") for model in PEERS}
        images = epochs * len(self.test.view("train", train=False))
        return {name: cost | {"rate": images / cost["cpu_seconds"]} for name, cost in costs.items()}

    def latencies(self) -> dict[str, tuple[float, float]]:
        """Milliseconds from a prepared input to final boxes on one thread, and megabytes, all in fp16."""
        run = self.folder / "ours-100-0"
        deploy_ours(run, "fp16")
        images = [read_image(self.test.source(n)) for n in range(len(self.test))]
        return latencies(run / "deploy", {peer: self.folder / f"{peer}-100" for peer in PEERS}, images)


def plot(points: dict[str, list[tuple[float, float, int]]], path: Path) -> None:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(
        xlabel="training time, processor minutes", ylabel="test AP", title="From scratch, 320 pixels"
    )
    for name, runs in points.items():
        axes.plot([run[0] for run in runs], [run[1] for run in runs], "o-", label=name)
        for minutes, ap, epochs in runs:
            axes.annotate(f"{epochs} epochs", (minutes, ap), (0, 7), textcoords="offset points", size=8, ha="center")
    axes.margins(0.12), axes.set_xlim(0), axes.grid(alpha=0.25), axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC folder with train, val and test splits")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--timed-epochs", type=int, default=3)
    args = parser.parse_args()
    bench = Benchmark(args.data.resolve(), args.threads)
    runs = {("edgepipe", n): [bench.ours(f"ours-{n}-{s}", n, "PIPELINE.SEED", s) for s in range(3)] for n in (30, 100)}
    runs |= {(model, 100): [bench.peer(f"{model}-100", model, 100)] for model in PEERS}
    speeds, latencies = bench.speeds(args.timed_epochs), bench.latencies()
    ap = {key: mean(seed["AP"] for seed in seeds) for key, seeds in runs.items()}
    rows = [
        [*key, ap[key], mean(s["AP50"] for s in seeds), ", ".join(f"{s['AP']:.3f}" for s in seeds)]
        for key, seeds in runs.items()
    ]
    print_table(["from scratch", "epochs", "AP", "AP50", "AP of each seed"], rows)
    rows = [
        [name, cost["rate"], cost["rate"] / speeds[PEERS[0]]["rate"], cost["peak_gib"]] for name, cost in speeds.items()
    ]
    print_table(["training", "images a processor second", f"against {PEERS[0]}", "peak GiB"], rows)
    quickest = min(latencies[model][0] for model in PEERS)
    print_table(
        ["ncnn, one thread", "ms", "against the quicker peer", "MB"],
        ([n, ms, ms / quickest, mb] for n, (ms, mb) in latencies.items()),
    )
    points: dict[str, list[tuple[float, float, int]]] = {}
    for (name, epochs), value in ap.items():
        points.setdefault(name, []).append(
            (speeds[name]["cpu_seconds"] / args.timed_epochs * epochs / 60, value, epochs)
        )
    plot(points, bench.folder / "ap_against_time.png")
    print(f"The plot is {bench.folder / 'ap_against_time.png'}")


if __name__ == "__main__":
    main()
