"""A digest of all that can change a test's rows: the settings, the code, the weights and the batches."""

import dis
import hashlib
import inspect
import pickle
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.config.check import flatten_keys
from pipeline.config.load import to_plain
from pipeline.engine.source_files import is_user_code, module_file, source_files
from pipeline.exporting.onnx_reference import OnnxModule
from pipeline.log import log
from pipeline.results.checkpoint import RUN_SPECIFIC_KEYS
from pipeline.run.run import Run
from pipeline.tasks.user_decoder import get_decoder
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


class Fingerprint(pickle.Pickler):
    """Pickles into a hash. The caller adds the batches themselves, since only those show what a dataset reads."""

    def __init__(self, run: Run) -> None:
        task = run.task
        self.hash, self.world = hashlib.sha256(), run.world
        self.failure = ""
        super().__init__(self)
        self.fast = True  # no memo, which would keep every batch alive
        self.add({key: value for key, value in flatten_keys(to_plain(run.cfg)) if key not in IGNORED_KEYS})
        self.add([task.device.type, str(torch.__version__), np.__version__])
        self.add([task.state_dict(), run.models.validation, run.models.step, run.models.input_shape])
        models, decoder = run.models.all(), get_decoder(task)
        self.add([list(model.state_dict().items()) for model in models])
        sections = [value for value in (run.cfg, *run.cfg.values(), *run.pipe.values()) if isinstance(value, dict)]
        code = CodeDescriber(skipped=[*sections, *(weight for model in models for weight in model.parameters())])
        try:
            self.add(code.describe([models, type(task), vars(task), type(decoder), vars(decoder) if decoder else {}]))
        except RecursionError:
            self.failure = "the task's objects are nested too deeply"
        self.add([file.read_bytes() for file in source_files(code.files)])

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
        self.files: set[Path] = set()  # that define the classes and functions met
        self._seen = {id(value): (0, value) for value in skipped}  # holding an object keeps its id from being reused

    def describe(self, value: object) -> object:
        """Return plain data that changes when the value does. A library's object counts by its class alone."""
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
            self._note_file(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, MethodType | staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, partial | cached_property):
            return value.func, getattr(value, "args", ()), getattr(value, "keywords", {})
        if isinstance(value, OnnxModule):
            return value.onnx_model.model.SerializeToString()  # with any external data
        if isinstance(value, nn.Module):
            settings = {name: item for name, item in vars(value).items() if name not in MODULE_INTERNALS}
            tensors = [*value.parameters(recurse=False), *value.buffers(recurse=False)]
            return type(value), settings, tensors, list(value.children())
        if is_user_code(type(value).__module__):
            slots = getattr(value, "__slots__", ())
            return type(value), getattr(value, "__dict__", {}), [getattr(value, name, None) for name in slots]
        return type(value), inspect.getattr_static(value, "__wrapped__", None)  # as of functools.cache

    def _note_file(self, module: str) -> None:
        if file := module_file(module):
            self.files.add(file)

    def _definition(self, value: type | FunctionType) -> object:
        self._note_file(value.__module__)
        if not is_user_code(value.__module__):
            return getattr(value, "__bases__", None)
        if isinstance(value, type):
            # Dunder entries that aren't methods are Python's own, and some appear only on first use.
            members = vars(value).items()
            return value.__bases__, [entry for entry in members if callable(entry[1]) or not entry[0].startswith("__")]
        names = _global_names(value.__code__)
        used_globals = [(name, value.__globals__[name]) for name in sorted(names) if name in value.__globals__]
        closure = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                closure.append(cell.cell_contents)
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used_globals


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
