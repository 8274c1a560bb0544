"""edgepipe: from a folder of labelled images to a deployed model that is proven to give the same answers."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._config.key import Key
    from ._contracts.datasets import LabelledDataset
    from ._contracts.records import Prediction, Survey, Truth
    from ._contracts.table import Table
    from ._entry.cli import main, parse_args
    from ._entry.export import export
    from ._entry.load import load
    from ._errors import DataError, MissingSplitError, Problem, RunError, UsageError, suggest
    from ._io.images import IMAGE_SUFFIXES, Preprocess, image_size, read_image
    from ._log import log
    from ._pipeline.base import Pipeline
    from ._pipeline.original import Logger
    from ._results.earlier import run_output, saved_split
    from ._scripts import load_object
    from ._training.hooks import Hook

    Counter: Any  # these two are the bundle's own, from deploy/
    Tracker: Any

__all__ = [
    "IMAGE_SUFFIXES",
    "Counter",
    "DataError",
    "Hook",
    "Key",
    "LabelledDataset",
    "Logger",
    "MissingSplitError",
    "Pipeline",
    "Prediction",
    "Preprocess",
    "Problem",
    "RunError",
    "Survey",
    "Table",
    "Tracker",
    "Truth",
    "UsageError",
    "export",
    "image_size",
    "load",
    "load_object",
    "log",
    "main",
    "parse_args",
    "read_image",
    "run_output",
    "saved_split",
    "suggest",
]

# Names are imported on first use, so that --help and the modes without a model never load torch.
_HOMES = {
    "._pipeline.base": ["Pipeline"],
    "._entry.cli": ["main", "parse_args"],
    "._config.key": ["Key"],
    "._contracts.datasets": ["LabelledDataset"],
    "._training.hooks": ["Hook"],
    "._errors": ["DataError", "MissingSplitError", "Problem", "RunError", "UsageError", "suggest"],
    "._entry.export": ["export"],
    "._io.images": ["IMAGE_SUFFIXES", "Preprocess", "image_size", "read_image"],
    "._entry.load": ["load"],
    "._log": ["log"],
    "._pipeline.original": ["Logger"],
    "._contracts.records": ["Prediction", "Survey", "Truth"],
    "._results.earlier": ["run_output", "saved_split"],
    "._scripts": ["load_object"],
    "._contracts.table": ["Table"],
    ".deploy._runtime.tracking.counter": ["Counter"],
    ".deploy._runtime.tracking.tracker": ["Tracker"],
}

# In a checkout the script folders lie beside this package; setup.py installs them beneath it.
_checkout = Path(__file__).resolve().parent.parent
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(_checkout))


def __getattr__(name: str) -> Any:
    if name == "args":  # for scripts of the original Pipeline; `import *` and importing alone never parse
        return globals().setdefault("args", __getattr__("parse_args")())
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
