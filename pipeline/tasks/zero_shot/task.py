"""The Pipeline subclass of zero-shot classification."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.data.protocol import LabelledDataset
from pipeline.errors import UsageError, suggest
from pipeline.scripts import load_object
from pipeline.tasks.classes.task import Classification
from pipeline.types import Metrics, Survey


class ZeroShot(Classification):
    """Zero-shot classification with an open_clip model: the class names, as text, make the last layer."""

    has_classes = False  # each test set has its own
    default_model = "zero_shot", "clip", "ClipClassifier"

    def load_default_model_cfg(self) -> dict[str, Key]:
        arch_help = "An open_clip model's name, `hf-hub:<repo>`, `local-dir:<folder>` or a JSON config."
        return {
            "ARCH": Key("ViT-B-32", arch_help),
            "WEIGHTS": Key("laion2b_s34b_b79k", "An open_clip tag or a checkpoint file. `--weights` overrides it."),
            "TEMPLATES": Key(["a photo of a {}."], "Prompts, averaged; {} stands for the class name.", item=Key("")),
        }

    def train(self) -> Metrics:
        raise UsageError("a zero-shot model has nothing to train; use `test`, `predict` or `deploy`")

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        if not cfg.MODEL.TEMPLATES or any("{}" not in template for template in cfg.MODEL.TEMPLATES):
            raise UsageError("MODEL.TEMPLATES: each prompt needs {} where the class name goes")

    def ladder(self) -> Sequence[Mapping[str, object]]:
        raise UsageError("a zero-shot model has one size; `deploy` gives its latency")

    def load_own_weights(self, file: str) -> str:
        self.model_cfg.WEIGHTS = file or self.model_cfg.WEIGHTS
        data = self.pipe_cfg.DATA
        data.update({key: value for key, value in self.model.preprocessing.items() if not data[key]})
        if self.mode == "predict" and self.__configured_classes:
            self.__set_classes(self.__configured_classes)
        elif self.mode == "predict":  # they come from the data
            self.open_test_set(next(iter(self.pipe_cfg.TEST.SETS), ""))
        return f"{self.model_cfg.ARCH} ({self.model_cfg.WEIGHTS})"

    def open_test_set(self, name: str) -> LabelledDataset | None:
        if not name and self.pipe_cfg.TEST.SETS:
            return None
        self.pipe_cfg.DATA.CLASSES = self.__configured_classes
        dataset = self.__open_dataset(name)
        self.__set_classes(self.__configured_classes or dataset.survey.classes)
        return dataset

    @cached_property
    def __configured_classes(self) -> list[str]:
        """DATA.CLASSES as the user gave it, before any test set put its own there."""
        return self.pipe_cfg.DATA.CLASSES

    def __set_classes(self, classes: list[str]) -> None:
        self.pipe_cfg.DATA.CLASSES = classes
        self.model.set_classes(classes)

    def __open_dataset(self, name: str) -> LabelledDataset:
        """Open a named dataset under the root, or a folder. '' is the root itself."""
        key = "PIPELINE.TEST.SETS"
        root = (Path("data") / Path(self.pipe_cfg.DATA.ROOT).expanduser()).absolute()
        names = load_object("dataset.named", "NAMES", key)
        if name in names:
            return load_object("dataset.named", "NamedDataset", key)(str(root), False, self.cfg, name)
        folders = [folder for folder in (root / name, Path(name).expanduser().absolute()) if folder.exists()]
        if name and not folders:
            hint = suggest(name, names) or f" ({', '.join(names)})"
            raise UsageError(f"{key}: {name} is neither a folder nor a named dataset{hint}")
        dataset = super().open_test_set(str(folders[0] if name else root))
        assert dataset is not None
        return dataset.view("all", False) if dataset.survey.made_split else dataset  # nothing was trained on the rest
