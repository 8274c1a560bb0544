"""Writes docs/commands.md and docs/config.md from the declarations of the flags and of the keys: make docs"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline import Key, tasks
from pipeline.cli.commands import COMMANDS, COMMON_FLAGS, Command
from pipeline.cli.flags import FLAGS
from pipeline.config.check import flatten_keys
from pipeline.config.schema import HOOK, PIPELINE

COMMANDS_INTRODUCTION = """\
# Commands

Each command shows its part of this page with `--help`, and refuses a flag that does nothing in it. A run lives in
`--output`, and remembers its data and its settings, so a command on a trained run needs neither.

This page is written by `make docs`.
"""
CONFIG_INTRODUCTION = """\
# Config reference

A config has two sections, `PIPELINE` and `MODEL`. Later sources win: the defaults below, each `--cfg` file in order
(after the files that its `BASE:` names), `--opts`, then the short flags. A bare file name is looked up in `.`,
`./configs` and the built-in configs; a `BASE` is looked up beside its own file first.

```yaml
BASE: voc.yml
PIPELINE:
  DATA: {INPUT_SIZE: [256, 416], CLASSES: [cat, dog, '007']}
  TRAIN: {END_EPOCH: 50, LEARNING_RATE: 4e-3}
MODEL:
  BACKBONE: resnet18
```

On the command line, write a key as messages print it: `--opts TRAIN.END_EPOCH=50 AUGMENT.FLIP=0`. `PIPELINE.` may be
left out, and a space may stand for the `=`. A value is YAML, so put a list or a map in quotes.

An unknown or doubled key, a wrong type and a value out of range are refused, all together, with file and line. Text
that YAML could take for something else (`no`, `007`) needs quotes. `VERSION: 1` at the top names the format, and is
the default. The defaults below are conservative; the shipped configs change many, and a run's `config.yml` shows
the result.

This page is written by `make docs`.
"""


def flag_table(flags: list[str], own_help: Mapping[str, str]) -> Iterator[str]:
    yield "\n| flag | meaning |\n| --- | --- |"
    for flag in flags:
        settings = FLAGS[flag]
        value = {"?": " [{}]", "+": " {} ..."}.get(settings.get("nargs"), " {}").format(settings.get("metavar", ""))
        yield f"| `{flag}{value.rstrip()}` | {as_markdown(own_help.get(flag, settings['help']))} |"


def as_markdown(text: str) -> str:
    """Return a line of help with its flags, keys and paths as code."""
    return re.sub(r"--[a-z-]+|hf://\S+|[A-Z]+\.[A-Z_]+(=[\d.]+)?|\b\w+=\w*", r"`\g<0>`", text)


def command_section(name: str, command: Command) -> Iterator[str]:
    yield f"\n## {name}\n\n{command.summary}.\n"
    yield "<!-- not run: the help's examples name the reader's own files and runs -->\n```sh"
    yield from (f"edgepipe {name} {words}".rstrip() for words in command.examples)
    yield "```"
    if flags := command.own_flags.split():
        yield f"\nThe word after the command stands for `{flags[0]}`."
        yield from flag_table(flags, command.help)


def commands_page() -> str:
    lines = [COMMANDS_INTRODUCTION, "| command | job |\n| --- | --- |"]
    lines += [f"| [`{name}`](#{name}) | {command.summary} |" for name, command in COMMANDS.items()]
    lines += ["\nAll but `compare` and `init` take these flags:", *flag_table(COMMON_FLAGS.split(), {})]
    lines += [line for name, command in COMMANDS.items() for line in command_section(name, command)]
    return "\n".join(lines) + "\n"


def key_table(title: str, keys: Mapping[str, Any]) -> Iterator[str]:
    yield f"\n## {title}\n\n| key | default | accepts | meaning |\n| --- | --- | --- | --- |"
    for name, key in flatten_keys(keys):
        yield f"| `{name}` | `{json.dumps(key.default)}` | {key.describe()} | {key.help} |"


def config_page() -> str:
    sections = {"PIPELINE": {name: key for name, key in PIPELINE.items() if isinstance(key, Key)}}
    sections |= {f"PIPELINE.{name}": keys for name, keys in PIPELINE.items() if not isinstance(keys, Key)}
    sections["Each of PIPELINE.HOOKS"] = HOOK
    for name in tasks.__all__:
        sections[f"MODEL, for {name}"] = getattr(tasks, name).from_config({}).load_default_model_cfg()
    lines = (line for title, keys in sections.items() for line in key_table(title, keys))
    return CONFIG_INTRODUCTION + "\n".join(lines) + "\n"


PAGES = {"commands.md": commands_page, "config.md": config_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
