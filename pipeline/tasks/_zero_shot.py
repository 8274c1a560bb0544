"""Zero-shot classification with an open_clip model: the class names, as text, make the last layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from .._config.key import Key
from .._errors import UsageError, suggest
from .._scripts import load_script
from ._classification import Classification


class ZeroShot(Classification):
    _MODEL = "zero_shot", "clip", "ClipClassifier"

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return {
            "ARCH": Key(
                "ViT-B-32", "An open_clip model's name, `hf-hub:<repo>`, `local-dir:<folder>` or a JSON config."
            ),
            "WEIGHTS": Key("laion2b_s34b_b79k", "An open_clip tag or a checkpoint file. `--weights` overrides it."),
            "TEMPLATES": Key(["a photo of a {}."], "Prompts, averaged; {} stands for the class name.", item=Key("")),
        }

    def train(self) -> dict[str, float]:
        raise UsageError("a zero-shot model has nothing to train; use --mode test, predict or deploy")

    def _load_trained(self) -> str:
        if self.mode == "predict" and not self._asked_classes:
            next(self._test_sets())  # the classes come from the data
        elif self.mode == "predict":
            self._use_classes(self._asked_classes)
        elif self._model is None:
            self._build()
        return f"{self.model_cfg.ARCH} ({self.model_cfg.WEIGHTS})"

    def _build(self) -> None:
        if not self.model_cfg.TEMPLATES or any("{}" not in template for template in self.model_cfg.TEMPLATES):
            raise UsageError("MODEL.TEMPLATES: each prompt needs {} where the class name goes")
        self.model_cfg.WEIGHTS = str(self._options.weights or self.model_cfg.WEIGHTS)
        self.pipe_cfg.MODEL.update(zip(("TASK", "SCRIPT", "NAME"), self._model_names(), strict=True))
        self._model = self.build_model().to(self.device)
        self._fill_data_keys(self._model.preprocessing)
        self.setup()

    def _settle_data(self) -> None:
        self._fill_data_keys({})  # without a model, as in --mode check

    @cached_property
    def _asked_classes(self) -> list[str]:
        return self.pipe_cfg.DATA.CLASSES

    def _use_classes(self, classes: list[str]) -> None:
        self.pipe_cfg.DATA.CLASSES = classes
        self.model.set_classes(classes)

    def _test_sets(self) -> Iterator[tuple[str, Any]]:
        self.pipe_cfg.DATA.CLASSES = self._asked_classes
        sets = {name: self._open(written) for name, written in (self._splits.further_sets() or {"": ""}).items()}
        for name, dataset in sets.items():
            self._use_classes(self._asked_classes or dataset.survey.classes)
            yield name, dataset

    def _open(self, name: str) -> Any:
        """A named dataset under the root, or a folder; '' is the root itself."""
        splits, named = self._splits, load_script("dataset.named", "PIPELINE.TEST.SETS")
        if name in named.NAMES:
            return named.NamedDataset(splits.root, False, self.cfg, name)
        folders = [
            folder for folder in (Path(splits.root, name), Path(name).expanduser().absolute()) if folder.exists()
        ]
        if name and not folders:
            hint = suggest(name, named.NAMES) or f" ({', '.join(named.NAMES)})"
            raise UsageError(f"PIPELINE.TEST.SETS: {name} is neither a folder nor a named dataset{hint}")
        root = str(folders[0]) if name else splits.root
        dataset = splits.held_out("TEST_SPLIT", lambda split: splits.open(split, root=root))
        return dataset.view("all", False) if dataset.survey.made_split else dataset  # nothing was trained on the rest
