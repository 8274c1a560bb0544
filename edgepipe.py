"""The same package as `pipeline`, under the product's name. `edgepipe.tasks` is the very module `pipeline.tasks`."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import pipeline


class _Alias:
    """Without it, importing a submodule would load a second copy, whose classes and errors are other ones."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith("edgepipe.") and find_spec(_real(name)) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_real(module.__name__))


def _real(name: str) -> str:
    return "pipeline" + name.removeprefix("edgepipe")


if __name__ == "__main__":
    pipeline.main()
else:
    sys.meta_path.insert(0, _Alias())
    sys.modules[__name__] = pipeline
