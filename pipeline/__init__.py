"""edgepipe: from a folder of labelled images to a deployed model that is proven to give the same answers."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .api import load
    from .base import Pipeline
    from .cli import main, parse_args
    from .config.key import Key
    from .data.protocol import LabelledDataset
    from .errors import DataError, MissingSplitError, Problem, RunError, UsageError, suggest
    from .exporting.standalone import export
    from .imaging.images import IMAGE_SUFFIXES, Preprocess, image_size, read_image
    from .log import log
    from .original import Logger
    from .results.earlier import run_output, saved_split
    from .run.table import Table
    from .scripts import load_object
    from .training.hooks import Hook
    from .types import Prediction, Survey, Truth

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
    ".base": ["Pipeline"],
    ".cli": ["main", "parse_args"],
    ".config.key": ["Key"],
    ".data.protocol": ["LabelledDataset"],
    ".training.hooks": ["Hook"],
    ".errors": ["DataError", "MissingSplitError", "Problem", "RunError", "UsageError", "suggest"],
    ".exporting.standalone": ["export"],
    ".imaging.images": ["IMAGE_SUFFIXES", "Preprocess", "image_size", "read_image"],
    ".api": ["load"],
    ".log": ["log"],
    ".original": ["Logger"],
    ".types": ["Prediction", "Survey", "Truth"],
    ".results.earlier": ["run_output", "saved_split"],
    ".scripts": ["load_object"],
    ".run.table": ["Table"],
    ".runtime.tracking.counter": ["Counter"],
    ".runtime.tracking.tracker": ["Tracker"],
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
