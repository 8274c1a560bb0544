"""imagefolder.yml against a plain fp32 PyTorch loop that reads JPEG files: python benchmarks/classifier.py DIR

Both train every layer, and are timed from the first batch to the end of the last epoch, with the same threads. The
plain loop has one loader worker.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import timm
import torch
from common import in_child, peak_gib, print_table
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from pipeline.tasks import Classification

SIZE, BATCH, RATE = 128, 32, 0.002


def plain(args: argparse.Namespace) -> dict[str, float]:
    model = timm.create_model(args.arch, "." in args.arch, num_classes=args.classes)
    tensor = [transforms.ToTensor(), transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])]
    augment = [transforms.RandomResizedCrop(SIZE, (0.5, 1)), transforms.RandomHorizontalFlip()]
    train = datasets.ImageFolder(args.data / "train", transforms.Compose(augment + tensor))
    loader = DataLoader(train, BATCH, shuffle=True, num_workers=1)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, args.epochs * len(loader), pct_start=0.1)
    start = time.perf_counter()
    for _ in range(args.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    rate = args.epochs * len(train) / (time.perf_counter() - start)
    val = datasets.ImageFolder(
        args.data / "val", transforms.Compose([transforms.Resize(SIZE), transforms.CenterCrop(SIZE), *tensor])
    )
    with torch.no_grad():
        right = sum(
            (model.eval()(images).argmax(1) == labels).sum().item() for images, labels in DataLoader(val, BATCH)
        )
    return {"rate": rate, "top1": right / len(val)}


def ours(args: argparse.Namespace) -> dict[str, float]:
    class Timed(Classification):
        start, images = 0.0, 0

        def loss(self, data: Any, output: Any) -> None:
            self.start = self.start or time.perf_counter()
            self.images += len(output)
            super().loss(data, output)

        def test(self) -> dict[str, float]:
            return {"rate": self.images / (time.perf_counter() - self.start), **super().test()}

    opts = {"MODEL.ARCH": args.arch, "PIPELINE.TRAIN.PRETRAINED": "." in args.arch, "PIPELINE.TRAIN.EVAL_INTERVAL": -1}
    opts |= {"PIPELINE.DATA.INPUT_SIZE": [SIZE, SIZE], "PIPELINE.DEPLOY.AFTER_TRAIN": False, "MODEL.FROZEN_STRIDE": 0}
    with tempfile.TemporaryDirectory() as folder:
        return Timed.from_config("imagefolder.yml", opts, data=args.data, output=folder, epochs=args.epochs).train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="train/ and val/, each with a folder for each class")
    parser.add_argument(
        "--arch", default="mobilenetv3_large_100.ra_in1k", help="without a tag of weights, it trains from scratch"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--only", choices=["plain", "ours"])
    args = parser.parse_args()
    args.classes = len(list(args.data.glob("train/*/")))
    if args.only:
        return print(json.dumps({"plain": plain, "ours": ours}[args.only](args) | {"peak": peak_gib()}))
    flags = [args.data, "--arch", args.arch, "--epochs", args.epochs, "--only"]
    runs = {name: in_child(__file__, *flags, name) for name in ("plain", "ours")}
    rows = (
        [name, run["rate"], run["rate"] / runs["plain"]["rate"], run["top1"], run["peak"]] for name, run in runs.items()
    )
    return print_table([args.arch, "images a second", "ratio", "top-1", "peak GiB"], rows)


if __name__ == "__main__":
    main()
