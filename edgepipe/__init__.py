"""The same package as `pipeline`, under the product's name. `edgepipe.tasks` is the very module `pipeline.tasks`."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pipeline

if TYPE_CHECKING:  # a type checker can't follow sys.modules. The .pyi files beside this one serve it likewise
    from pipeline import *  # noqa: F403
    from pipeline import __version__ as __version__


class _Alias:
    """Without it, importing a submodule would load a second copy, whose classes and errors are other ones."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        is_ours = name.startswith("edgepipe.") and name != "edgepipe.__main__"  # `python -m` needs that one's code
        return ModuleSpec(name, loader) if is_ours and find_spec(_real(name)) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_real(module.__name__))


def _real(name: str) -> str:
    return "pipeline" + name.removeprefix("edgepipe")


sys.meta_path.insert(0, _Alias())
sys.modules[__name__] = pipeline
