"""The task of an ONNX model that comes with no config and no class names: a bundle that gives its outputs raw."""

from pathlib import Path
from typing import Any

from pipeline.base import Pipeline
from pipeline.errors import UsageError
from pipeline.exporting.standalone import export
from pipeline.imaging.images import Preprocess
from pipeline.results.names import DEPLOY


class RawOnnx(Pipeline):
    def __init__(self, args: Any) -> None:
        if args.mode != "deploy":
            raise UsageError(f"{args.weights} doesn't say what its outputs mean; give --data, or its task's --cfg")
        self.file = args.weights
        super().__init__(args)

    def deploy(self) -> dict[str, Any]:
        pipe = self.pipe_cfg
        if pipe.DEPLOY.PRECISION == "int8":
            raise UsageError("int8 is calibrated on real inputs: give --data, or a task's --cfg and --source PHOTOS")
        preprocess = Preprocess.from_config(self.cfg) if pipe.DATA.INPUT_SIZE else None
        folder = Path(pipe.TRAIN.RESULTS_ROOT) / DEPLOY
        return export(
            self.file, None, folder, preprocess=preprocess, precision=pipe.DEPLOY.PRECISION, targets=pipe.DEPLOY.TARGETS
        )
