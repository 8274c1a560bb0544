"""What the built-in tasks share: classes that come from the data, and a checkpoint that carries them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._base import Pipeline
from .._config.load import plain
from .._config.schema import PREPROCESSING_KEYS
from .._errors import UsageError, suggest
from .._files import write_json, write_json_list
from .._images import Preprocess, read_image, runtime
from .._log import log
from .._records import Prediction, Truth
from .._scripts import load_object
from .._splits import Splits, offers

if TYPE_CHECKING:
    from torch import Tensor

    from .._engine.checkpoint import Checkpoint

# Beside the model's own keys: the preprocessing, and what a made split depends on.
CARRIED = {"PIPELINE.DATA": (*PREPROCESSING_KEYS, "VAL_FRACTION"), "PIPELINE": ("SEED",)}


class ImageTask(Pipeline):
    _MODEL: ClassVar[tuple[str, str, str]]  # the default task folder, script and class
    _DATA_DEFAULTS: ClassVar[dict[str, Any]]
    _known: Sequence[str] = ()  # every label that the training data had, learnt or not
    _derived = False  # whether DATA.CLASSES came from the data or a checkpoint, and not from the user
    _adopted = False  # whether they are a checkpoint's

    @property
    def classes(self) -> list[str]:
        """The names of the model's outputs."""
        return self.pipe_cfg.DATA.CLASSES

    def eval_step(self, data: Any, output: Any) -> None:
        for truth, outputs in zip(self._truths(data), self._each(output), strict=True):
            self.add_eval(self._row(truth, outputs))

    def predict_step(self, image: np.ndarray, output: Any) -> Mapping[str, Any]:
        return self._decode(next(self._each(output)), image.shape[:2], self._postprocess())

    def visualize(self, folder: Path) -> None:
        from .._report.drawing import save_picture

        for index, row in enumerate(self.eval_table()):
            name = f"{index:05}_{Path(row['truth'].file).stem}.jpg"
            save_picture(folder / name, self._picture(self._tested, index, row, self.pipe_cfg.PREDICT.SCORE_THRESHOLD))

    # What each task says of itself.

    def _postprocess(self) -> dict[str, Any]:
        """How outputs become answers, as the manifest has it."""
        raise NotImplementedError

    def _row(self, truth: Truth, outputs: list[np.ndarray]) -> dict[str, Any]:
        raise NotImplementedError

    def _scored_row(self, truth: Truth, prediction: Prediction) -> dict[str, Any]:
        """The row for an answer that came from elsewhere: a file of results, or the bundle."""
        return {"truth": truth, "prediction": prediction}

    def _truths(self, data: Any) -> list[Truth]:
        raise NotImplementedError

    def _details(self, truths: list[Truth], predictions: list[Prediction]) -> dict[str, Any]:
        raise NotImplementedError

    def _class_rows(self, classes: Sequence[str], old: Sequence[str]) -> tuple[list[int], list[int]]:
        """The rows of a class layer to carry over: in the new model, and in the old."""
        shared = [name for name in classes if name in old]
        return [classes.index(name) for name in shared], [old.index(name) for name in shared]

    # Settling the config before the model is built.

    def _prepare(self, checkpoint: Checkpoint | None = None) -> None:
        """Without a checkpoint, the model waits for its first use, since it may need the data's classes."""
        if checkpoint is None:
            if self._adopted and self.mode == "train":  # new training follows the data, not what was last loaded
                self.pipe_cfg.DATA.CLASSES = [] if self._derived else self.pipe_cfg.DATA.CLASSES
                self._adopted, self._known, self._model, self._splits = False, (), None, Splits(self.cfg)
                self.model_cfg.NUM_CLASSES = 0
            return
        before = plain(self.cfg)
        if checkpoint.config is not None:
            self._adopt(checkpoint.config, checkpoint.state["labels"])
        if self._model is None or plain(self.cfg) != before:
            self._build()

    def _adopt(self, stored: dict[str, Any], labels: list[str]) -> None:
        """Take from a checkpoint all that its weights depend on. Only a flag overrules it."""
        data, old = self.pipe_cfg.DATA, stored["PIPELINE"]["DATA"]
        if stored["PIPELINE"]["MODEL"]["TASK"] != self._model_names()[0]:
            task = stored["PIPELINE"]["MODEL"]["TASK"]
            raise UsageError(f"the checkpoint is of a {task} model; leave --cfg out to use the config that it carries")
        self._derived, self._adopted = self._derived or not data.CLASSES, True
        if not self._derived and (lacking := [name for name in data.CLASSES if name not in old["CLASSES"]]):
            self._refuse_classes(lacking, old["CLASSES"])
        self._known = [*labels, *old["CLASSES"]]
        data.CLASSES = old["CLASSES"]
        if self.mode == "train":  # a resumed run follows its config, and reports what changed
            return
        carried = {"PIPELINE.MODEL": self.pipe_cfg.MODEL, "MODEL": self.model_cfg, **CARRIED}
        for path, keys in carried.items():
            ours, theirs = (reduce(getitem, path.split("."), tree) for tree in (self.cfg, stored))
            ours.update({key: theirs[key] for key in keys if key in theirs and f"{path}.{key}" not in self._flagged})

    def _refuse_classes(self, lacking: Sequence[str], classes: Sequence[str]) -> None:
        raise UsageError(
            f"the checkpoint has no class {', '.join(lacking)}"
            f"{suggest(lacking[0], classes) or '.'} Its classes are {', '.join(classes)}. "
            "To add classes, fine-tune: --mode train --weights FILE --output NEW_DIR"
        )

    def _check_labels(self, dataset: Any) -> None:
        found = dataset.survey.classes if hasattr(dataset, "survey") else []
        if self._adopted and self._derived and (lacking := [name for name in found if name not in self._known]):
            self._refuse_classes(lacking, self.pipe_cfg.DATA.CLASSES)

    def _model_names(self) -> tuple[str, str, str]:
        names = self.pipe_cfg.MODEL
        task = self._MODEL[0] if names.TASK == "detection" else names.TASK  # the key's default
        return (task, names.SCRIPT, names.NAME) if names.SCRIPT else self._MODEL

    def _settle_data(self) -> None:
        """Fill the preprocessing keys that the config leaves open, from the model and then the task."""
        task, script, name = self._model_names()
        self.pipe_cfg.MODEL.update(TASK=task, SCRIPT=script, NAME=name)
        kind = load_object(f"model.{task}.{script}", name, "PIPELINE.MODEL.SCRIPT and NAME")
        self._fill_data_keys(kind.data_defaults(self.model_cfg) if hasattr(kind, "data_defaults") else {})

    def _fill_data_keys(self, own: dict[str, Any]) -> None:
        for key, value in (self._DATA_DEFAULTS | own).items():
            if self.pipe_cfg.DATA[key] in ("", [], -1):
                self.pipe_cfg.DATA[key] = value

    def _build(self) -> None:
        self._settle_data()
        data = self.pipe_cfg.DATA
        if not data.CLASSES or (self.mode == "train" and not self._known):
            dataset = self._splits.train if self.mode in ("train", "throughput") else self._splits.test
            self._known = dataset.survey.classes if hasattr(dataset, "survey") else getattr(dataset, "classes", [])
            self._derived = self._derived or not data.CLASSES
            data.CLASSES = data.CLASSES or [str(name) for name in self._known]
            if not data.CLASSES:
                raise UsageError(f"{data.LOADER} has no `classes`; name them in PIPELINE.DATA.CLASSES")
        if self.model_cfg.NUM_CLASSES not in (0, len(self._outputs())):
            raise UsageError(f"MODEL.NUM_CLASSES is {self.model_cfg.NUM_CLASSES}, but the classes are {data.CLASSES}")
        self.model_cfg.NUM_CLASSES = len(self._outputs())
        super()._build()

    def _outputs(self) -> Sequence[str]:
        """What the model has a logit for."""
        return self.classes

    def _checkpoint_extras(self) -> dict[str, Any]:
        return {"labels": list(dict.fromkeys(map(str, self._known)))}

    def _carry_over(self, weights: dict[str, Tensor], checkpoint: Checkpoint) -> dict[str, Tensor]:
        """Give each class the rows that it had in the old model, by name."""
        if checkpoint.config is None:
            return weights
        old, own = self._old_outputs(checkpoint.config), self.model.state_dict()
        new_rows, old_rows = self._class_rows(self._outputs(), old)
        carried = dict(weights)
        layers = getattr(self.model, "class_layers", ())
        for key in (f"{layer}.{part}" for layer in layers for part in ("weight", "bias")):
            if key in own and key in weights and own[key].shape[1:] == weights[key].shape[1:]:
                carried[key] = self._fresh_rows(key, own[key].cpu().clone())
                carried[key][new_rows] = weights[key][old_rows]
        if list(old) != list(self._outputs()):
            added, gone = [n for n in self._outputs() if n not in old], [n for n in old if n not in self._outputs()]
            log.info(f"Classes are carried over by name. Added: {added or 'none'}; removed: {gone or 'none'}")
        return carried

    def _old_outputs(self, stored: dict[str, Any]) -> Sequence[str]:
        return stored["PIPELINE"]["DATA"]["CLASSES"]

    def _fresh_rows(self, key: str, initial: Tensor) -> Tensor:
        return initial

    # From outputs to answers and files.

    def _preprocess(self) -> Preprocess:
        return Preprocess.from_config(self.cfg)

    def _each(self, output: Any) -> Iterator[list[np.ndarray]]:
        """The outputs for each image of a batch."""
        arrays = [part.float().cpu().numpy() for part in (output if isinstance(output, list | tuple) else [output])]
        return map(list, zip(*arrays, strict=True))

    def _decode(self, outputs: list[np.ndarray], size: Sequence[int], post: dict[str, Any]) -> dict[str, Any]:
        return runtime.decode(outputs, size, self._preprocess().spec, post)

    def _test_sets(self) -> Iterator[tuple[str, Any]]:
        for name, dataset in super()._test_sets():
            self._check_labels(dataset)
            yield name, dataset

    def _picture(self, dataset: Any, index: int, row: dict[str, Any], threshold: float) -> np.ndarray:
        from .._report.drawing import annotate

        if offers(dataset, "source"):
            source = dataset.source(index)
            image = source if isinstance(source, np.ndarray) else read_image(source)
        else:
            image = self._preprocess().denormalize(dataset[index][0])
        return annotate(image, row["prediction"].above(threshold), row["truth"], self.classes)

    def _write_results(self, folder: Path, dataset: Any) -> None:
        from .._report.drawing import save_picture

        self._tested, rows = dataset, list(self.eval_table())
        if not {"truth", "prediction"} <= rows[0].keys():  # a subclass collects rows of its own
            return
        write_json_list(folder / "predictions.json", (row["prediction"].to_json() for row in rows))
        details = self._details([row["truth"] for row in rows], [row["prediction"] for row in rows])
        shutil.rmtree(folder / "worst", ignore_errors=True)
        for number, entry in enumerate(details["worst"]):
            picture = self._picture(dataset, entry["index"], rows[entry["index"]], details.get("threshold", 0))
            save_picture(folder / "worst" / f"{number}.jpg", picture)
        write_json(folder / "details.json", details)
