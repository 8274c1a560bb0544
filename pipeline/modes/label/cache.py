"""What slow models have answered, kept so that they are asked only once."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.results.files import as_json
from pipeline.results.folder import ResultsDir
from pipeline.results.names import ANSWER_CACHE, LABEL

FOLDER = f"{LABEL}/{ANSWER_CACHE}"
VERSION = 2  # of what is stored. It is part of every name


class AnswerCache:
    def __init__(self, results: ResultsDir) -> None:
        self._results = results
        self.hits = self.misses = 0

    def get(self, key: object, content: bytes, make: Callable[[], object]) -> Any:
        """Return what is stored for that key and that photo's file, or else make and store it."""
        digest = hashlib.sha256(as_json([VERSION, key]).encode() + content).hexdigest()
        name = f"{FOLDER}/{digest[:24]}.json"
        if stored := self._results.read(name):
            self.hits += 1
            return json.loads(stored)
        self.misses += 1
        self._results.write(name, text := as_json(make()))
        return json.loads(text)


def identify_model(name: object, path: Path) -> list[object]:
    """Return a key for a model. Its files' sizes and times change when it is trained anew under the same name."""
    files = [file for file in sorted([path, *path.glob("*"), *path.glob("deploy*/*")]) if file.is_file()]
    weights = (file for file in files if file.suffix in (".pth", ".safetensors", ".onnx", ".json"))
    return [str(name), [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in weights]]
