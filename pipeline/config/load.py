"""From files and flags to one checked config, and back to a file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from easydict import EasyDict

from pipeline.config import nodes
from pipeline.config.check import ConfigChecker, Schema, default_values, flatten_keys, schema_from_defaults
from pipeline.config.nodes import Node
from pipeline.config.retired import RETIRED_KEYS, migrate_keys, migrate_loader
from pipeline.config.schema import FORMAT_VERSION, PIPELINE
from pipeline.errors import DataError, Problem, UsageError, suggest
from pipeline.privacy import URL
from pipeline.scripts import BUILT_IN

SHIPPED_CONFIGS = BUILT_IN / "configs"
MAX_FILES = 50
PRETRAINED = "PIPELINE.TRAIN.PRETRAINED"
WEIGHT_FILES = {"PRETRAINED": "PRETRAINED_WEIGHT", "FINE_TUNE": "FINE_TUNE_MODEL"}  # TRAIN's switches, and their files
# The shipped configs whose values are defaults. Any other file, even beside them, holds the user's own choices.
RECIPES = ("_fast", "anomaly", "binary", "box_csv", "coco", "createml", "cvat", "demo", "detection", "dota",
           "imagefolder", "instances", "kitti", "label_studio", "labelme", "mnist", "pose", "reviewed", "rotated",
           "segment", "tags", "voc", "yolo", "zero_shot")  # fmt: skip


def find_config(name: str | Path, beside: Path | None = None) -> Path:
    """Look a name up beside the file that names it, then in `.`, `./configs` and the built-in configs."""
    places = [*([beside.parent] if beside else []), Path(), Path("configs"), SHIPPED_CONFIGS]
    candidates = [place / Path(name).expanduser() for place in places]
    found = [path for path in candidates if path.is_file()]
    # A file may extend the built-in config of its own name.
    others = [path for path in found if not (beside and path.samefile(beside))]
    if not found:
        known = sorted({path.name for place in places for path in place.glob("*.y*ml")})
        hint = suggest(Path(name).name, known) or f"; there are: {', '.join(known)}"
        raise UsageError(f"no config {name} in ., ./configs or the built-in configs{hint}")
    return (others or found)[0]


def read_layers(paths: Sequence[str | Path], problems: list[Problem]) -> list[Node]:
    """Return the files in the order in which they apply, each after the files that it extends."""
    layers: list[Node] = []

    def read(path: Path, chain: tuple[Path, ...]) -> None:
        if path.resolve() in chain:
            raise UsageError(f"BASE goes in a cycle: {' -> '.join(str(p) for p in (*chain, path))}")
        if len(layers) + len(chain) >= MAX_FILES:
            raise UsageError(f"{path}: more than {MAX_FILES} config files through BASE")
        with path.open("rb") as file:
            root = nodes.parse(file.read(nodes.MAX_BYTES + 1), str(path), problems)
        if isinstance(root.content, dict):
            _check_version(root.content.pop("VERSION", None))
            for base in _bases(root.content.pop("BASE", None)):
                try:
                    found = find_config(str(base.content), path)
                except UsageError as error:
                    raise DataError([base.problem(f"BASE: {error}")]) from None
                read(found, (*chain, path.resolve()))
        layers.append(root)

    for name in paths:
        read(find_config(name), ())
    return layers


def _bases(node: Node | None) -> list[Node]:
    if node is None or node.value is None:
        return []
    bases = node.content if isinstance(node.content, list) else [node]
    if not all(isinstance(base.content, str) for base in bases):
        raise DataError([node.problem("BASE: expected a file name or a list of them")])
    return bases


def _check_version(node: Node | None) -> None:
    if node is not None and node.value != FORMAT_VERSION:
        message = f"VERSION is {node.value}, but this edgepipe reads config format {FORMAT_VERSION}; upgrade edgepipe"
        raise DataError([node.problem(message)])


def dotted_key_layer(key: str, node: Node) -> Node:
    """Return the layer that sets one dotted key."""
    for name in reversed(key.split(".")):
        node = Node({name: node}, node.file, None)
    return node


@dataclass
class WrittenConfig:
    """The config as the files and flags have it, before the data and a checkpoint complete it."""

    cfg: EasyDict
    schema: Schema
    given: set[str]  # the keys that the user set, in a file of their own or by a flag
    flagged: set[str]  # those that a flag set
    offers_weights: bool = False  # TRAIN.PRETRAINED is detection.yml's, which means the built-in detector's weights


def merge_layers(
    files: Sequence[Node], flags: Sequence[Node], model_defaults: Mapping[str, object], problems: list[Problem]
) -> WrittenConfig:
    """Merge the files, and then the flags, over the defaults. Faults are added to `problems`."""
    schema = {"PIPELINE": PIPELINE, "MODEL": schema_from_defaults(model_defaults) if model_defaults else {}}
    values, checker = default_values(schema), ConfigChecker(schema, problems)
    for layer in files:
        checker.merge(values, layer, schema)
    in_files = dict(checker.origins)
    migrate_keys(values["PIPELINE"], {key: node.value for key, node in checker.retired.items()})
    migrate_loader(values["PIPELINE"]["DATA"])  # already here, so that a flag can choose another FORMAT
    checker.retired.clear()
    for layer in flags:
        checker.merge(values, layer, schema)
    problems += [node.problem(f"{key} is retired; {RETIRED_KEYS[key]}") for key, node in checker.retired.items()]
    migrate_loader(values["PIPELINE"]["DATA"])
    cfg = EasyDict(values)
    for key, message in _conflicts(cfg.PIPELINE):
        origin = checker.origins.get(f"PIPELINE.{key}", Node("", "the config", None))
        problems.append(origin.problem(f"PIPELINE.{key}: {message}"))
    flagged = {key for key, node in checker.origins.items() if node is not in_files.get(key)}
    for name, key in flatten_keys(schema):
        if name in flagged and (choice := str(checker.origins[name].content).lower()) in getattr(key, "retired", ()):
            problems.append(checker.origins[name].problem(f"{name} {choice} is retired; {key.retired[choice]}"))
    recipes = {layer.file for layer in files if _is_recipe(Path(layer.file))}
    given = flagged | {key for key, node in in_files.items() if node.file not in recipes}
    offers_weights = PRETRAINED in in_files.keys() - given and Path(in_files[PRETRAINED].file).stem == "detection"
    for switch, file in WEIGHT_FILES.items():  # whoever names a file means it to be used
        if cfg.PIPELINE.TRAIN[file] and f"PIPELINE.TRAIN.{switch}" not in given:
            cfg.PIPELINE.TRAIN[switch] = True
            given.add(f"PIPELINE.TRAIN.{switch}")
    return WrittenConfig(cfg, schema, given, flagged, offers_weights)


def default_config() -> EasyDict:
    """Return the PIPELINE section's defaults, for using a dataset or a metric on its own."""
    return merge_layers([], [], {}, []).cfg


def _is_recipe(path: Path) -> bool:
    return path.stem in RECIPES and path.resolve().parent == SHIPPED_CONFIGS


def _conflicts(pipe: EasyDict) -> Iterator[tuple[str, str]]:
    """Yield each key whose value doesn't go with the others, and a message."""
    train, data = pipe.TRAIN, pipe.DATA
    if train.START_EPOCH and not train.RESUME:
        yield "TRAIN.START_EPOCH", "must be 0; to go on from an epoch, use --resume or RESUME_EPOCH"
    if train.FINE_TUNE and not train.FINE_TUNE_MODEL:
        yield "TRAIN.FINE_TUNE", "needs FINE_TUNE_MODEL, or --weights"
    if train.LR_SCHEDULE == "multistep" and not train.LR_MILESTONES:
        yield "TRAIN.LR_SCHEDULE", "multistep needs LR_MILESTONES"
    if not train.SNAPSHOT_PREFIX.strip(".") or set(train.SNAPSHOT_PREFIX) & set("/\\:\0"):
        yield "TRAIN.SNAPSHOT_PREFIX", "expected a file name, without folders"
    for key in ("ROOT", "UNLABELLED"):
        if URL.match(data[key]):
            yield f"DATA.{key}", "expected a folder or a file, not a URL"
    if data.TEACHER and not data.UNLABELLED:
        yield "DATA.TEACHER", "needs photos to label: give --unlabelled DIR"
    if twice := [name for name, count in Counter(data.CLASSES).items() if count > 1]:
        yield "DATA.CLASSES", f"{twice[0]} is listed twice"
    if any(not (hook.SCRIPT and hook.NAME) for hook in pipe.HOOKS):
        yield "HOOKS", "each hook needs SCRIPT and NAME"


def to_plain(value: object) -> Any:
    """Return a config as dicts, lists and scalars, which is what files and checkpoints may hold."""
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def flat_values(cfg: EasyDict) -> dict[str, Any]:
    """Return each key's plain value, under its dotted name."""
    return dict(flatten_keys(to_plain(cfg)))


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        looks_like_text = isinstance(nodes.scalar(text), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if looks_like_text else "'")

    def represent_row(self, items: list[object]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_row)


def dump_config(cfg: EasyDict) -> str:
    """Return the config as a file that loads to the same values."""
    values = {"VERSION": FORMAT_VERSION, **to_plain(cfg)}
    values["PIPELINE"]["TRAIN"]["START_EPOCH"] = 0
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
