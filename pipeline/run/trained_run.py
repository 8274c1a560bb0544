"""The run that lies in --output already, whose task, settings and data later commands take up."""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pipeline.config.schema import TRAIN
from pipeline.errors import UsageError
from pipeline.results.checkpoint import Checkpoint, CorruptCheckpointError, list_snapshots, refuse_folds
from pipeline.results.names import CONFIG, FOLD, SNAPSHOTS
from pipeline.run.options import Options
from pipeline.tasks.registry import TASKS


def results_folder(options: Options) -> Path:
    return Path(options.output or TRAIN["RESULTS_ROOT"].default).expanduser()


def holds_a_run(folder: Path) -> bool:
    return bool(list_snapshots(folder) or list_snapshots(folder / FOLD.format(1)))


def find_meant_run(folder: Path) -> Path | None:
    """Return the run that a folder without one may stand for: the newest in it, or else one of nearly its name."""
    if inside := list(filter(holds_a_run, folder.glob("*/"))):
        return max(inside, key=os.path.getmtime)
    beside = {path.name: path for path in folder.parent.glob("*/")}
    near = (beside[name] for name in get_close_matches(folder.name, beside, cutoff=0.75))
    return next(filter(holds_a_run, near), None)


@dataclass
class TrainedRun:
    """A results folder, with one of its checkpoints."""

    folder: Path
    checkpoint: Checkpoint

    @classmethod
    def find(cls, folder: Path) -> "TrainedRun | None":
        """Return the folder's run, if a whole snapshot of it, or of its first fold, has a config."""
        # The newest, since a run that was resumed may have changed its settings after its best epoch.
        for path in list_snapshots(folder) or list_snapshots(folder / FOLD.format(1)):
            try:
                checkpoint = Checkpoint.load(path)
            except CorruptCheckpointError:  # the mode says so, as it passes over it
                continue
            if checkpoint.config:
                return cls(folder, checkpoint)
        return None

    @property
    def pipe(self) -> dict[str, Any]:
        return self.checkpoint.state["config"]["PIPELINE"]

    @property
    def task(self) -> str | None:
        """The name of its task, if that and its dataset are built-in ones."""
        for name, spec in TASKS.items():
            if spec.model_folder == self.pipe["MODEL"]["TASK"] and self.pipe["DATA"]["SCRIPT"] in spec.dataset_scripts:
                return None if self.pipe["CLASS"] else name
        return None

    @property
    def data_root(self) -> Path:
        return Path("data") / Path(self.pipe["DATA"]["ROOT"]).expanduser()

    @property
    def is_cross_validated(self) -> bool:
        return self.checkpoint.path.parent != self.folder / SNAPSHOTS

    def config_for(self, mode: str) -> dict[str, Any]:
        """Return its config, for going on in that mode."""
        if mode == "train" and self.pipe["HOOKS"]:  # a checkpoint never starts a hook
            raise UsageError(
                f"the run in {self.folder} has hooks; to go on with them, add --cfg {self.folder / CONFIG}"
            )
        if mode == "predict":
            refuse_folds(self.folder)
        config = self.checkpoint.portable_config()
        config["PIPELINE"]["TRAIN"]["KFOLD"] = self.pipe["TRAIN"]["KFOLD"] if self.is_cross_validated else -1
        if mode == "train":  # the folds that have not begun need the same start
            config["PIPELINE"]["TRAIN"] |= {key: self.pipe["TRAIN"][key] for key in ("FINE_TUNE", "FINE_TUNE_MODEL")}
        return config
