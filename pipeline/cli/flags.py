"""Every flag of the command line, as argparse takes it."""

import argparse
from typing import Any

from pipeline.config.choices import DRAFT_FORMATS, PRECISIONS, TARGETS, TASK_NAMES, listed_names
from pipeline.errors import suggest
from pipeline.runtime.service.flags import SERVICE_FLAGS


def _target_list(text: str) -> list[str]:
    names = listed_names(text)
    for name in names or [""]:
        if name not in TARGETS:
            hint = suggest("onnxruntime" if name == "onnx" else name, TARGETS)
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(TARGETS)}{hint}")
    return names


def _flag(metavar: str, description: str, **settings: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": description, **settings}


def _switch(description: str) -> dict[str, Any]:
    return {"action": "store_true", "help": description}


FLAGS = {
    "--data": _flag("DIR", "the labelled photos, as your labelling tool saved them"),
    "--source": _flag("PATH", "a photo, a folder of photos, a video, a camera's number or a stream's URL"),
    "--task": _flag("NAME", f"where the labels allow several: {', '.join(TASK_NAMES)}", choices=TASK_NAMES),
    "--epochs": _flag("N", "how many times to go through the training photos", type=int),
    "--batch-size": _flag("N", "photos in a training batch", type=int),
    "--input-size": _flag("SIZE", "the network's input: one side, as in 416, or height and width, as in 256x416"),
    "--classes": _flag("A=B,...", "old=new renames or merges, old= drops, and names alone keep only those"),
    "--weights": _flag("FILE", "another model: a run's folder, a checkpoint, an ONNX file or hf://OWNER/NAME"),
    "--resume": _flag(
        "FILE", "go on from the newest checkpoint, or from FILE; with no DATA, as the run began", nargs="?", const=True
    ),
    "--unlabelled": _flag("DIR", "photos without labels, to learn from as well"),
    "--threshold": _flag("SCORE", "the least score to report, from 0 to 1, in place of the fitted ones", type=float),
    "--drafts": _flag("A,B", f"also write labels to correct, as {', '.join(DRAFT_FORMATS)}"),
    "--target": _flag("A,B", f"the runtimes: {', '.join(TARGETS)}", type=_target_list),
    "--precision": _flag("NAME", f"the bundle's: {', '.join(PRECISIONS)}", choices=PRECISIONS),
    "--track": _switch("give each object of a video an id"),
    "--line": _flag("NAME=x1,y1,x2,y2", "count the objects that cross it", action="append"),
    "--zone": _flag("NAME=x,y,x,y,...", "count the objects that enter and leave it", action="append"),
    **SERVICE_FLAGS,
    "--teacher": _flag("MODEL", "what drafts: a run's folder, a checkpoint, a bundle or hf://OWNER/NAME"),
    "--pick": _flag("N", "label only N varied photos or frames", type=int),
    "--folder": _flag("DIR", "what `label`, `predict` or `audit` wrote, or a service's state (default: results)"),
    "--outlines": _flag("hf://OWNER/NAME", "a Segment Anything model, to turn boxes into polygons"),
    "--budget": _flag("MS", "name the largest model that takes no longer", type=float),
    "--cuda": _switch("use the visible GPUs"),
    "--nproc": _flag("N", "processes on this machine; with --cuda, one for each GPU", type=int),
    "--output": _flag("DIR", "the run's folder (default: results)"),
    "--cfg": _flag(
        "FILE", "configs, merged in order, from ., ./configs or the built-in ones", nargs="+", action="extend"
    ),
    "--opts": _flag("KEY=VALUE", "any keys of the config, as in TRAIN.LEARNING_RATE=0.001", nargs="+", action="extend"),
    "--verbose": _switch("show all that goes to log.txt"),
}
