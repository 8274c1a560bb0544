"""DETR through `edgepipe test`, against transformers' own processing: python benchmarks/hub.py SHIPS_DIR [SIDE]"""

import sys
from pathlib import Path

import torch
from common import CACHE, print_table
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from pipeline import Prediction, read_image
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.tasks import Detection
from pipeline.tasks.boxes.metrics import coco_metrics

MODEL, ITS_CLASS = "facebook/detr-resnet-50", "boat"


@torch.no_grad()
def by_transformers(test: BoxDataset, side: int) -> dict[str, float]:
    processor = AutoImageProcessor.from_pretrained(MODEL, size={"height": side, "width": side})
    model = AutoModelForObjectDetection.from_pretrained(MODEL, use_kernels=False, use_safetensors=True)
    truths, predictions = list(test.truths()), []
    for number, truth in enumerate(truths):
        output = model(**processor(read_image(test.source(number)), return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0.001, [truth.size])
        kept = found["labels"] == model.config.label2id[ITS_CLASS]
        answer = {name: found[name][kept].tolist() for name in ("scores", "boxes")}
        predictions.append(
            Prediction.from_json({"file": truth.file, "labels": test.classes * int(kept.sum()), **answer})
        )
    return coco_metrics(truths, predictions, test.classes)


def main(data: Path, side: int) -> None:
    test = BoxDataset(str(data), train=False)
    keys = {
        "DATA.CLASS_MAP": {ITS_CLASS: test.classes[0]},
        "DATA.INPUT_SIZE": [side, side],
        "PREDICT.FIT_THRESHOLD": "",
    }
    opts = {f"PIPELINE.{key}": value for key, value in keys.items()}
    ours = Detection.from_config(None, opts, weights=f"hf://{MODEL}", data=data, output=CACHE / "hub", mode="test")
    found = {"edgepipe": ours.test(), "transformers": by_transformers(test, side)}
    print_table(
        [f"at {side}", "AP", "AP50"], ([name, f"{own['AP']:.4f}", f"{own['AP50']:.4f}"] for name, own in found.items())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 800)
