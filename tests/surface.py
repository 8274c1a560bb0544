"""The public surface, a line for each name, argument, flag and key: python tests/surface.py adds the new ones."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from pipeline import tasks
from pipeline.config.check import leaves
from pipeline.config.schema import HOOK, PIPELINE

ROOT = Path(__file__).parent.parent
# What a user's subclass or script relies on in the built-in datasets and models, beyond the constructor.
SCRIPT_MEMBERS = ("classes", "collate_fn", "truth", "source")


def describe(name, value, members=None):
    yield name
    if inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__)):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            yield f"{name}({'*' if parameter.kind is parameter.KEYWORD_ONLY else place}: {parameter.name})"
    for owner in value.__mro__ if inspect.isclass(value) else ():
        for member in vars(owner) if owner.__module__.startswith("pipeline") else ():
            if not member.startswith("_") and (members is None or member in members):
                yield from describe(f"{name}.{member}", getattr(value, member))


def surface():
    scripts = [path for folder in ("dataset", "model", "eval", "deploy") for path in (ROOT / folder).rglob("*.py")]
    modules = ["pipeline." + ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in scripts]
    modules = [name for name in modules if "._" not in name]
    for module in map(
        import_module,
        [
            "pipeline",
            "pipeline.tasks",
            "pipeline.decoders",
            "pipeline.geometry",
            "pipeline.exporting.proof.job",
            *modules,
        ],
    ):
        members = SCRIPT_MEMBERS if module.__name__.startswith(("pipeline.dataset", "pipeline.model")) else None
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name), () if module is tasks else members)
    keys = [*leaves(PIPELINE, "PIPELINE."), *leaves(HOOK, "PIPELINE.HOOKS.")]
    for name in (name for name in tasks.__all__ if getattr(tasks, name).default_model):
        keys += leaves(getattr(tasks, name).from_config({}).load_default_model_cfg(), f"{name}: MODEL.")
    yield from (
        f"{name} {choice}".strip() for name, key in keys for choice in ["", *getattr(key.item, "choices", key.choices)]
    )
    for program in ("run.py", "deploy/infer.py"):
        usage = subprocess.run([sys.executable, ROOT / program, "--help"], capture_output=True, text=True).stdout
        yield from (f"{program} {word}" for word in re.findall(r"--[\w-]+", usage))
        yield from (f"{program} {word}" for words in re.findall(r"{([\w,]+)}", usage) for word in words.split(","))
    yield from (f"configs/{path.name}" for path in (ROOT / "configs").glob("[!_]*.yml"))


if __name__ == "__main__":
    listing = ROOT / "tests/v1/public.txt"
    listing.write_text("".join(f"{line}\n" for line in sorted({*surface(), *listing.read_text().splitlines()})))
