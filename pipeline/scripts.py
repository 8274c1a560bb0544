"""Importing the scripts that a config names. A user's script comes before a built-in one of the same name."""

import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from easydict import EasyDict

from pipeline.errors import UsageError, suggest

_PACKAGE = Path(__file__).resolve().parent
# In a checkout the script folders lie beside this package; setup.py installs them beneath it.
BUILT_IN = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent


def load_script(name: str, key: str) -> ModuleType:
    """Import `dataset.my_data`, say, from the working directory, beside the running script, or the built-ins.

    `key` is the setting that named it, for messages.
    """
    parts = name.removesuffix(".py").replace("/", ".").split(".")
    if not all(part.replace("-", "_").isidentifier() for part in parts):
        raise UsageError(f"{key}: {name!r} is not a script's name, such as my_script or folder.my_script")
    name, places = ".".join(parts), [*_user_folders(), BUILT_IN]
    for place in places:
        stem = place.joinpath(*parts)
        file = next(filter(Path.is_file, [stem.with_suffix(".py"), stem / "__init__.py"]), None)
        if file:
            return importlib.import_module(f"pipeline.{name}") if place == BUILT_IN else _import_from(place, name, file)
    folders = [place.joinpath(*parts[:-1]) for place in places]
    known = sorted({file.stem for folder in folders for file in folder.glob("[!_]*.py")})
    raise UsageError(
        f"{key}: there is no {'/'.join(parts)}.py{suggest(parts[-1], known)}\n"
        f"  searched: {', '.join(map(str, places))}\n  found there: {', '.join(known) or 'nothing'}"
    )


def is_overridden(name: str) -> bool:
    """Return whether the user has a script of that name."""
    return any(place.joinpath(*name.split(".")).with_suffix(".py").is_file() for place in _user_folders())


def load_object(script: str, name: str, key: str) -> Any:
    """Return a class or a function from a script. `key` is the setting to name in messages."""
    module = load_script(script, key)
    if not hasattr(module, name):
        defined = [n for n, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UsageError(f"{key}: {module.__file__} has no {name!r}{suggest(name, defined) or f'; it has {defined}'}")
    return getattr(module, name)


def model_class(pipe: EasyDict) -> Any:
    """Return the class that PIPELINE.MODEL names."""
    names = pipe.MODEL
    if not (names.SCRIPT and names.NAME):
        raise UsageError("set PIPELINE.MODEL.SCRIPT and NAME: the class NAME in model/<TASK>/<SCRIPT>.py")
    return load_object(f"model.{names.TASK}.{names.SCRIPT}", names.NAME, "PIPELINE.MODEL.SCRIPT and NAME")


def metric_function(pipe: EasyDict) -> Callable[..., Mapping[str, float]]:
    """Return the function that TEST.EVAL_SCRIPT and EVAL_FUNCTION name."""
    return load_object(pipe.TEST.EVAL_SCRIPT, pipe.TEST.EVAL_FUNCTION, "PIPELINE.TEST.EVAL_SCRIPT and EVAL_FUNCTION")


def _user_folders() -> list[Path]:
    script = getattr(sys.modules["__main__"], "__file__", None)
    folders = [Path.cwd().resolve(), *([Path(script).resolve().parent] if script else [])]
    return [folder for folder in dict.fromkeys(folders) if folder != BUILT_IN]


def _import_from(place: Path, name: str, file: Path) -> ModuleType:
    # An ordinary import through sys.path, because spawned loader workers must find the module again.
    if sys.path[0] != str(place):
        sys.path[:] = [str(place), *(entry for entry in sys.path if entry != str(place))]
    top = name.partition(".")[0]
    if top in sys.modules and top not in sys.stdlib_module_names and top != "pipeline":
        known = sys.modules.get(name, sys.modules[top])
        if not Path(getattr(known, "__file__", None) or place).resolve().is_relative_to(place):
            # Another project in this process had a script of the same name.
            for stale in [loaded for loaded in sys.modules if loaded.partition(".")[0] == top]:
                del sys.modules[stale]
    importlib.invalidate_caches()
    module = importlib.import_module(name)
    if Path(module.__file__ or "").resolve() != file.resolve():
        raise UsageError(f"{file} is hidden by another module named {name} ({module.__file__}); rename it")
    return module
