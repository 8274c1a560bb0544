"""Exports an untrained YOLO11n as ONNX and for LiteRT. Runs in the peer's environment: OUT CLASSES HEIGHT WIDTH"""

import os
import sys
from pathlib import Path


def main(out: Path, classes: int, size: list[int]) -> None:
    (out / "settings").mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(out / "settings"))
    os.chdir(out)

    from ultralytics import YOLO, settings
    from ultralytics.nn.tasks import DetectionModel

    settings.update({"sync": False})
    model = YOLO("yolo11n.yaml")
    network = DetectionModel("yolo11n.yaml", nc=classes, verbose=False)
    network.args, network.task = model.model.args, "detect"
    model.model = network
    model.export(format="onnx", imgsz=size, simplify=False)
    model.export(format="litert", imgsz=size)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), list(map(int, sys.argv[3:])))
