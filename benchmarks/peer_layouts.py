"""Trains an Ultralytics model briefly, and writes its ONNX file and its own answers. Runs in the peer's environment.

The arguments are MODEL DATA_DIR OUT EPOCHS SIZE.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import cv2

PHOTOS, ANSWERS = 8, 5
IOU = 0.6  # of our NMS


def described(result: Any) -> dict[str, Any]:
    found = result.boxes if result.obb is None else result.obb
    answer = {"labels": [result.names[int(number)] for number in found.cls], "scores": found.conf.tolist()}
    answer |= {"boxes": found.xyxy.tolist()} if result.obb is None else {"corners": found.xyxyxyxy.tolist()}
    answer |= {} if result.keypoints is None else {"keypoints": result.keypoints.data.tolist()}
    answer |= {} if result.masks is None else {"pixels": result.masks.data.int().tolist()}
    return answer


def main(name: str, data: Path, out: Path, epochs: int, size: int) -> None:
    (out / "settings").mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(out / "settings"))
    from ultralytics import RTDETR, YOLO, settings

    settings.update({"sync": False})
    kind = RTDETR if "rtdetr" in name else YOLO
    kind(f"{name}.yaml").train(data=str(data / "data.yaml"), epochs=epochs, imgsz=size, batch=4, nbs=4, device="cpu",
                               pretrained=False, val=False, plots=False, project=str(out), name="run", exist_ok=True,
                               mosaic=0, warmup_epochs=0, scale=0, hsv_h=0)  # fmt: skip
    file = kind(out / "run/weights/last.pt").export(
        format="onnx", imgsz=size, simplify=False, nms=False
    )  # end to end, where it can
    model, answers = kind(file), {}
    for number, photo in enumerate(sorted(data.glob("train/images/*"))[:PHOTOS]):
        # At the input's own size, since the two programs resize with different filters.
        cv2.imwrite(path := str(out / f"{number}.png"), cv2.resize(cv2.imread(str(photo)), (size, size)))
        (result,) = model.predict(path, imgsz=size, conf=0.001, iou=IOU, max_det=ANSWERS, verbose=False)
        answers[path] = described(result)
    (out / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:]))
