"""Train one Ultralytics model from scratch and record what it cost. Runs in the peer's own environment."""

import argparse
import json
import os
import time
from pathlib import Path

from common import peak_gib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a YOLO folder with data.yaml and test/images")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--time-only", action="store_true", help="neither predict nor export")
    parser.add_argument("--no-answers", action="store_true", help="export, but don't predict")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    out = args.out.resolve()
    (out / "settings").mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(out / "settings"))

    import torch
    from ultralytics import YOLO, settings

    settings.update({"sync": False})
    model = YOLO(f"{args.model}.yaml")
    marks = []

    def mark(_trainer: object) -> None:
        torch.set_num_threads(args.threads)  # the peer picks its own count while it sets up
        marks.append((time.perf_counter(), time.process_time()))

    model.add_callback("on_train_start", mark)
    model.add_callback("on_train_epoch_end", mark)
    # Validation and plots are off, so that only training is timed.
    model.train(data=str(args.data / "data.yaml"), epochs=args.epochs, imgsz=args.size, batch=16, device="cpu",
                pretrained=False, val=False, plots=False, project=str(out), name="run", exist_ok=True)  # fmt: skip
    (wall0, cpu0), (wall1, cpu1) = marks[0], marks[args.epochs]
    cost = {"seconds": wall1 - wall0, "cpu_seconds": cpu1 - cpu0, "peak_gib": peak_gib()}
    if not args.time_only:
        last, found = YOLO(out / "run/weights/last.pt"), []
        photos = [] if args.no_answers else [*args.data.glob("test/images/*"), *args.data.glob("images/test/*")]
        for file in sorted(photos):
            result = last.predict(str(file), imgsz=args.size, conf=0.001, rect=False, verbose=False)[0]
            if (boxes := result.boxes) is None:  # a segmenter, which is only timed
                break
            labels = [last.names[int(c)] for c in boxes.cls]
            found.append(
                {"file": file.name, "labels": labels, "scores": boxes.conf.tolist(), "boxes": boxes.xyxy.tolist()}
            )
            found[-1] |= {} if result.keypoints is None else {"keypoints": result.keypoints.data.tolist()}
        (out / "predictions.json").write_text(json.dumps(found))
        last.export(format="onnx", imgsz=args.size, simplify=False)
        last.export(format="ncnn", imgsz=args.size, half=True)
    (out / "cost.json").write_text(json.dumps(cost))


if __name__ == "__main__":
    main()
