"""The keys that the flags and --opts set, as layers over the config files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline.config import nodes
from pipeline.config.choices import listed_names
from pipeline.config.load import dotted_key_layer
from pipeline.config.nodes import Node
from pipeline.config.schema import MODEL
from pipeline.errors import Problem, UsageError
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, hub_model_name, lasting_name
from pipeline.run.options import Options, Opts


def flag_layers(options: Options, model_keys: Mapping[str, object], problems: list[Problem]) -> list[Node]:
    """Return a layer for each key of --opts, and then for each flag that is short for a key."""
    fine_tune, teacher = (
        lasting_name(name) if options.mode == "train" else None for name in (options.weights, options.teacher)
    )
    # A pretrained detector has no data of its own, so its bundle is proven on any photos.
    is_pretrained = options.weights == PRETRAINED_DETECTOR or hub_model_name(options.weights)
    data = options.data or (options.source if is_pretrained and options.mode == "deploy" else None)
    short_flags = [
        ("--data", "DATA.ROOT", data and Path(data).expanduser().absolute()),
        ("--unlabelled", "DATA.UNLABELLED", options.unlabelled and Path(options.unlabelled).expanduser().absolute()),
        ("--teacher", "DATA.TEACHER", teacher),
        ("--input-size", "DATA.INPUT_SIZE", _height_and_width(options.input_size)),
        ("--classes", "DATA.CLASS_MAP", parse_class_map(options.classes)),
        ("--output", "TRAIN.RESULTS_ROOT", options.output),
        ("--epochs", "TRAIN.END_EPOCH", options.epochs),
        ("--batch-size", "TRAIN.BATCH_SIZE", options.batch_size),
        ("--resume", "TRAIN.RESUME", True if options.resume else None),
        ("--weights", "TRAIN.FINE_TUNE", True if fine_tune else None),
        ("--weights", "TRAIN.FINE_TUNE_MODEL", fine_tune),
        ("--threshold", "PREDICT.SCORE_THRESHOLD", options.threshold),
        ("--drafts", "PREDICT.DRAFTS", listed_names(options.drafts) or None),
        ("--target", "DEPLOY.TARGETS", listed_names(options.target) or None),
        ("--precision", "DEPLOY.PRECISION", options.precision),
    ]
    opts = [(_full_name(key, model_keys), node) for key, node in _read_opts(options.opts, problems)]
    flags = [
        (f"PIPELINE.{key}", nodes.from_value(value, flag)) for flag, key, value in short_flags if value is not None
    ]
    return [dotted_key_layer(key, node) for key, node in opts + flags]


def _read_opts(opts: Opts | None, problems: list[Problem]) -> Iterator[tuple[str, Node]]:
    """Yield each key with its value, from a dict or from words that read KEY=VALUE or KEY VALUE."""
    if isinstance(opts, Mapping):
        yield from ((key, nodes.from_value(value, "opts")) for key, value in opts.items())
        return
    words, missing = iter(opts or ()), object()
    for word in words:
        key, equals, text = str(word).partition("=")
        value = text if equals else next(words, missing)
        if value is missing:
            raise UsageError(f"--opts takes KEY=VALUE or KEY VALUE, but {word!r} has no value; a folder goes before it")
        is_text = isinstance(value, str)
        yield (
            key,
            nodes.parse(str(value), "--opts", problems, lines=False) if is_text else nodes.from_value(value, "opts"),
        )


def _full_name(key: str, model_keys: Mapping[str, object]) -> str:
    """Return a key with the PIPELINE. that may be left out. Under MODEL, the task's own keys come first."""
    section, _, name = key.partition(".")
    if section == "MODEL":
        return f"PIPELINE.{key}" if name in MODEL and name not in model_keys else key
    return key if section == "PIPELINE" else f"PIPELINE.{key}"


def _height_and_width(size: object) -> object:
    if not isinstance(size, int | str):
        return size
    if not (match := re.fullmatch(r"(\d+)(?:\s*[x,]\s*(\d+))?", str(size).strip().lower())):
        raise UsageError(f"--input-size takes one side or HEIGHTxWIDTH, such as 416 or 256x416, not {size!r}")
    return [int(match[1]), int(match[2] or match[1])]


def parse_class_map(classes: object) -> object:
    """Read `old=new,...`. `old=` drops a class, and a name alone keeps it and drops all that are not named."""
    if classes is None or isinstance(classes, Mapping):
        return classes
    entries = [entry.partition("=") for entry in listed_names(classes)]
    class_map = {old.strip(): (new.strip() or None) if equals else old for old, equals, new in entries}
    if not entries or "" in class_map or len(class_map) < len(entries):
        raise UsageError(f"--classes takes each class once, as in car,person or van=car,sign=, not {classes!r}")
    return class_map if all(equals for _, equals, _ in entries) else class_map | {"*": class_map.get("*")}
