"""Write a snapshot's weights in the form that the package ships: python publish.py SNAPSHOT OUT.safetensors"""

import argparse
import json

import torch
from safetensors.torch import save_file

from pipeline.tasks import Detection


def publish(snapshot: str, out: str, size: int) -> None:
    state = torch.load(snapshot, weights_only=True)
    data = state["config"]["PIPELINE"]["DATA"]
    # The file carries the config that predicts and deploys with it, and nothing of the machine that it was trained on.
    keys = {"SCRIPT": "unlabelled", "LOADER": "UnlabelledPhotos", "INPUT_SIZE": [size, size]}
    keys |= {key: data[key] for key in ("CLASSES", "RESIZE", "MEAN", "STD")}
    task = Detection.from_config("detection.yml", {f"PIPELINE.DATA.{key}": value for key, value in keys.items()})
    task.model.load_state_dict(state["ema"])
    about = {"format_version": state["format_version"], "config": task.cfg, "labels": data["CLASSES"]}
    about |= {"models": {}, "task": {}, "step": state["step"], "input_shape": [3, size, size]}
    weights = {
        key: value.half() if value.is_floating_point() else value for key, value in task.model.state_dict().items()
    }
    if not all(value.isfinite().all() for value in weights.values()):
        raise SystemExit(f"{snapshot} has values that fp16 can't hold")
    save_file(weights, out, {"edgepipe": json.dumps(about)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot")
    parser.add_argument("out")
    parser.add_argument("--size", type=int, default=320, help="the input to predict and deploy at")
    publish(**vars(parser.parse_args()))
