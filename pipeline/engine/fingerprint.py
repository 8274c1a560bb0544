"""A digest of all that can change a test's rows: the settings, the code, the weights and the batches."""

import ast
import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.config.load import flat_values
from pipeline.exporting.onnx_reference import OnnxModule
from pipeline.log import log
from pipeline.results.checkpoint import RUN_SPECIFIC_KEYS
from pipeline.run.run import Run
from pipeline.types import Truth

# A task's hooks may read any key, so every other one counts.
IGNORED_KEYS = {
    *(f"PIPELINE.TEST.{key}" for key in ("EVAL_SCRIPT", "EVAL_FUNCTION", "METRICS", "FORMATS", "VIS")),
    *(f"PIPELINE.TEST.{key}" for key in ("WRITE_CACHE", "EVAL_USE_CACHE")),
    *(f"PIPELINE.DATA.{key}" for key in ("NUM_WORKERS", "GPU_WORKERS", "WORKER_START", "PIN_MEMORY")),
    *(f"PIPELINE.TRAIN.{key}" for key in RUN_SPECIFIC_KEYS),
}
PLAIN_TYPES = (type(None), int, float, str, bytes, Path, np.ndarray, np.generic, Tensor)
MODULE_INTERNALS = set(vars(nn.Module()))
PACKAGE = Path(__file__).resolve().parents[1]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class Fingerprint(pickle.Pickler):
    """Pickles into a hash. The caller adds the batches themselves, since only those show what a dataset reads."""

    def __init__(self, run: Run) -> None:
        task = run.task
        self.hash, self.world = hashlib.sha256(), run.world
        self.failure = ""
        super().__init__(self)
        self.fast = True  # no memo, which would keep every batch alive
        self.add({key: value for key, value in flat_values(run.cfg).items() if key not in IGNORED_KEYS})
        self.add([task.device.type, str(torch.__version__), np.__version__])
        self.add([task.state_dict(), run.models.validation, run.models.step, run.models.input_shape])
        models, decoder = run.models.all(), run.decoder()
        self.add([list(model.state_dict().items()) for model in models])
        sections = [value for value in (run.cfg, *run.cfg.values(), *run.pipe.values()) if isinstance(value, dict)]
        code = CodeDescriber(skipped=[*sections, *(weight for model in models for weight in model.parameters())])
        try:
            self.add(code.describe([models, type(task), vars(task), type(decoder), vars(decoder) if decoder else {}]))
        except RecursionError:
            self.failure = "the task's objects are nested too deeply"
        self.add([file.read_bytes() for file in _source_files(code.modules)])

    def add(self, value: object) -> None:
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
            self.failure = str(error)

    def key(self) -> str:
        """Return the digest over all processes, or log why there is none and return ''."""
        digests, failures = zip(*self.world.gather((self.hash.hexdigest(), self.failure)), strict=True)
        if any(failures):
            log.warning(f"the test results can't be cached, since what made them can't be compared: {max(failures)}")
            return ""
        return "".join(digests)

    def write(self, data: bytes) -> None:
        self.hash.update(data)

    def persistent_id(self, value: object) -> str | None:
        """Hash what pickle would not: a tensor by its contents alone, and the photo that tiles are cut from."""
        if isinstance(value, Truth) and isinstance(value.source, str | Path):
            self.hash.update(Path(value.source).read_bytes())
        if not isinstance(value, Tensor):
            return None
        if value.ndim == 4 and value.is_contiguous(memory_format=torch.channels_last):
            value = value.permute(0, 2, 3, 1)
        self.hash.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return f"{value.dtype}{value.shape}"


class CodeDescriber:
    """Describes live objects and the user's code that they refer to, which in a notebook is in no file."""

    def __init__(self, skipped: list[object]) -> None:
        self.modules: set[str] = set()  # that define the classes and functions met
        self._seen = {id(value): (0, value) for value in skipped}  # holding an object keeps its id from being reused

    def describe(self, value: object) -> object:
        """Return plain data that changes when the value does."""
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        if isinstance(value, PLAIN_TYPES):
            return value
        if isinstance(value, list | tuple):
            return list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        self._seen[id(value)] = len(self._seen), value
        return self.describe(self._parts(value))

    def _parts(self, value: object) -> object:
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, type | FunctionType):
            return value.__module__, value.__qualname__, self._definition(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, MethodType | staticmethod | classmethod | property | partial | cached_property):
            return [getattr(value, name, None) for name in ("__func__", "fget", "func", "args", "keywords")]
        if isinstance(value, OnnxModule):
            return value.onnx_model.model.SerializeToString()  # with any external data
        if isinstance(value, nn.Module):
            settings = {name: item for name, item in vars(value).items() if name not in MODULE_INTERNALS}
            tensors = [*value.parameters(recurse=False), *value.buffers(recurse=False)]
            return type(value), settings, tensors, list(value.children())
        if _is_user_module(type(value).__module__):
            slots = getattr(value, "__slots__", ())
            return type(value), getattr(value, "__dict__", {}), [getattr(value, name, None) for name in slots]
        # A library's object counts by the plain settings that it holds, and by the function that it wraps, if any.
        attributes = inspect.getattr_static(value, "__dict__", None) and vars(value)
        settings = {name: item for name, item in (attributes or {}).items() if name[0] != "_" and _is_setting(item)}
        return type(value), settings, inspect.getattr_static(value, "__wrapped__", None)

    def _definition(self, value: type | FunctionType) -> object:
        self.modules.add(value.__module__)
        if not _is_user_module(value.__module__):
            return getattr(value, "__bases__", None)
        if isinstance(value, type):
            # Dunder entries that aren't methods are Python's own, and some appear only on first use.
            members = vars(value).items()
            return value.__bases__, [entry for entry in members if callable(entry[1]) or not entry[0].startswith("__")]
        used_globals = [(name, value.__globals__.get(name)) for name in sorted(_global_names(value.__code__))]
        closure = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                closure.append(cell.cell_contents)
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used_globals


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_user_module(name: str) -> bool:
    """Return whether a module is a notebook or the user's own file, rather than ours or a library's."""
    if str(name).partition(".")[0] in ("pipeline", "builtins"):
        return False
    file = _module_file(name)
    return _is_user_file(Path(file)) if file else name not in sys.stdlib_module_names


def _module_file(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__file__", None)


@cache
def _is_user_file(file: Path) -> bool:
    parents = file.resolve().parents
    is_installed = any(folder.name in ("site-packages", "dist-packages") for folder in parents)
    return not (is_installed or PACKAGE in parents or STANDARD_LIBRARY in parents)


def _source_files(modules: Iterable[str]) -> list[Path]:
    """Return those modules' files, all that the user's among them import at any depth, and our own package's."""
    visited: set[Path] = set()
    pending = [Path(file) for file in map(_module_file, modules) if file]
    for file in pending:
        if file.suffix == ".py" and file.is_file() and file.resolve() not in visited:
            visited.add(file.resolve())
            if _is_user_file(file):
                with suppress(SyntaxError):  # edited since it was imported, which its own bytes show
                    pending += _imported_files(file)
    return sorted(visited.union(PACKAGE.rglob("*.py")))


def _imported_files(file: Path) -> Iterator[Path]:
    """Yield every path that the file's import statements, those inside functions too, could stand for."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{getattr(node, 'module', None) or ''}.{alias.name}"
                yield from _candidate_files(file, name.strip(".").split("."), getattr(node, "level", 0))


def _candidate_files(importer: Path, parts: list[str], level: int) -> Iterator[Path]:
    folders = list(importer.parents)[level - 1 : level] if level else []
    with suppress(ValueError):  # __main__ has no spec
        if not level and (spec := find_spec(parts.pop(0))):
            yield Path(spec.origin or "")
            folders = list(map(Path, spec.submodule_search_locations or ()))
    for stem in (folder.joinpath(*parts[:length]) for folder in folders for length in range(len(parts) + 1)):
        yield from (stem / "__init__.py", Path(f"{stem}.py"))


def _is_setting(value: object) -> bool:
    return all(map(_is_setting, value)) if isinstance(value, list | tuple) else isinstance(value, PLAIN_TYPES)
