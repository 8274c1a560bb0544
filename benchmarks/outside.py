"""A YOLO11n that Ultralytics trained, from its ONNX file to an int8 bundle: python benchmarks/outside.py BCCD_DIR"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from common import print_table
from detector import Benchmark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC folder with train, val and test splits")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()
    bench, name = Benchmark(args.data.resolve(), threads=1), f"yolo11n-{args.epochs}"
    own, folder = bench.peer(name, "yolo11n", args.epochs)["AP"], bench.folder / name
    flags = ["--weights", folder / "run/weights/last.onnx", "--data", bench.data, "--output", folder / "edgepipe"]
    settings = ["--precision", "int8", "--opts", "TEST.NMS_IOU=0.7"]  # the peer's own IoU
    subprocess.run([sys.executable, "-m", "pipeline", "deploy", *flags, *settings], check=True)
    metric = json.loads((folder / "edgepipe/deploy/verification.json").read_text())["metric"]
    rows = {"the peer's own answers": own, "its ONNX file, here": metric["pytorch"], "the int8 bundle": metric["ncnn"]}
    print_table(["", "test AP"], ([what, f"{value:.4f}"] for what, value in rows.items()))


if __name__ == "__main__":
    main()
