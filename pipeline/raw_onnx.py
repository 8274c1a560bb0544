"""The task of an ONNX model that comes with no config and no class names: a bundle that gives its outputs raw."""

from argparse import Namespace
from pathlib import Path

from pipeline.base import Pipeline
from pipeline.errors import UsageError
from pipeline.exporting.proof.record import Proof
from pipeline.exporting.standalone import export
from pipeline.imaging.images import Preprocess
from pipeline.results.names import DEPLOY


class RawOnnx(Pipeline):
    def __init__(self, args: Namespace) -> None:
        if args.mode != "deploy":
            raise UsageError(f"{args.weights} doesn't say what its outputs mean; give --data, or its task's --cfg")
        self.onnx_file = args.weights
        super().__init__(args)

    def deploy(self) -> Proof:
        precision, targets = self.pipe_cfg.DEPLOY.PRECISION, self.pipe_cfg.DEPLOY.TARGETS
        if precision == "int8":
            raise UsageError("int8 is calibrated on real inputs: give --data, or a task's --cfg and --source PHOTOS")
        if self.pipe_cfg.DATA.CLASS_MAP:
            raise UsageError("DATA.CLASS_MAP needs a model with classes: give its task's --cfg, and DATA.CLASSES")
        preprocess = Preprocess.from_config(self.cfg) if self.pipe_cfg.DATA.INPUT_SIZE else None
        folder = Path(self.pipe_cfg.TRAIN.RESULTS_ROOT) / DEPLOY
        return export(self.onnx_file, None, folder, preprocess=preprocess, precision=precision, targets=targets)
