"""A bundle's manifest, and the files that it vouches for."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from .types import FileEntry, ImageSpec, NetworkStage, PostProcess

FORMAT_VERSION = 1


class BundleError(Exception):
    """The bundle, or what it was given, can't be used."""


def find_manifest(bundle: Path, suffixes: Sequence[str]) -> Path:
    """Return the manifest's path. In a folder, it is named like the one model file with one of those suffixes."""
    if bundle.is_file():
        return bundle
    named = {path.with_suffix(".json") for suffix in suffixes for path in bundle.glob(f"*{suffix}")}
    manifests = list(filter(Path.is_file, named)) or list(named)
    if len(manifests) != 1:
        kinds = " or ".join(dict.fromkeys(suffixes))
        raise BundleError(f"{bundle} holds {len(manifests)} {kinds} files; give the manifest's path")
    return manifests[0]


class Manifest:
    network: NetworkStage
    post: PostProcess
    image: ImageSpec  # the first input
    files: dict[str, FileEntry]

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        try:
            self.network, self.post = json.loads(path.read_bytes())
            version = self.network["format_version"]
            if version > FORMAT_VERSION:
                raise BundleError(f"{path} has the newer format {version}; use the infer.py that came with it")
            self.task = self.post["task"]
            self.runtime = self.network.get("runtime", "ncnn")  # the first bundles don't say
            self.image = self.network["inputs"][0]
            self.files = self.network["files"]
            self.options = self.network["options"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BundleError(f"{path} is missing, cut or not a manifest: {error!r}") from None

    def file(self, role: str) -> Path:
        """Return the path of a listed file once it is checked, since a runtime may load a wrong one in silence."""
        if role not in self.files:
            raise BundleError(f"the manifest in {self.folder} lists no {role} file")
        entry = self.files[role]
        path = self.folder / Path(entry["name"]).name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
            raise BundleError(f"{path} is missing, cut or from another model: it doesn't have the manifest's checksum")
        return path
