"""Writes docs/config.md from the keys' declarations: make docs"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline import Key, tasks
from pipeline.config.check import flatten_keys
from pipeline.config.schema import HOOK, PIPELINE

INTRODUCTION = """\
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
  SIZE: large
```

An unknown or doubled key, a wrong type and a value out of range are refused, all together, with file and line. Text
that YAML could take for something else (`no`, `007`) needs quotes. `VERSION: 1` at the top names the format, and is
the default. The defaults below are conservative; the shipped configs change many, and a run's `config.yml` shows
the result.

This page is written by `make docs`.
"""


def table(title: str, keys: Mapping[str, Any]) -> Iterator[str]:
    yield f"\n## {title}\n\n| key | default | accepts | meaning |\n| --- | --- | --- | --- |"
    for name, key in flatten_keys(keys):
        yield f"| `{name}` | `{json.dumps(key.default)}` | {key.describe()} | {key.help} |"


def page() -> str:
    sections = {"PIPELINE": {name: key for name, key in PIPELINE.items() if isinstance(key, Key)}}
    sections |= {f"PIPELINE.{name}": keys for name, keys in PIPELINE.items() if not isinstance(keys, Key)}
    sections["Each of PIPELINE.HOOKS"] = HOOK
    for name in tasks.__all__:
        sections[f"MODEL, for {name}"] = getattr(tasks, name).from_config({}).load_default_model_cfg()
    return INTRODUCTION + "\n".join(line for title, keys in sections.items() for line in table(title, keys)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page(), "utf-8")
