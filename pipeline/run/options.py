"""What was asked for, on the command line or in `from_config`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from pipeline.config.choices import TARGETS, Arguments, listed_names
from pipeline.errors import UsageError
from pipeline.privacy import URL
from pipeline.tasks.registry import TASKS

ConfigSource = str | Path | Mapping[str, object]  # a file's name, or its content
Opts = Sequence[object] | Mapping[str, object]  # pairs of a dotted key and its value
Regions = Sequence[str] | Mapping[str, Sequence[float]]  # the words of --line or --zone, or a dict as Counter takes it
# A parser of the user's own may well have these, with another meaning.
AMBIGUOUS_NAMES = ("track", "line", "zone", "input_size", "precision", "threshold", "classes", "drafts", "teacher")


@dataclass(frozen=True)
class Options:
    """The command line's flags, each under its own name."""

    cfg: ConfigSource | Sequence[ConfigSource] | None = None
    mode: str = "train"
    cuda: bool = False
    opts: Opts | None = None
    data: str | Path | None = None
    output: str | Path | None = None
    epochs: int | None = None
    batch_size: int | None = None
    resume: bool | str | Path | None = None
    weights: str | Path | None = None
    source: str | Path | None = None
    nproc: int | None = None
    local_rank: int | None = None
    budget: float | None = None
    task: str | None = None  # what to learn from --data, where no config says
    target: str | Sequence[str] | None = None  # the runtimes to deploy to, as a list or joined by commas
    track: bool = False
    line: Regions | None = None
    zone: Regions | None = None
    unlabelled: str | Path | None = None
    input_size: int | str | Sequence[int] | None = None  # one side, "HEIGHTxWIDTH", or the two
    precision: str | None = None
    threshold: float | None = None
    classes: str | Sequence[str] | Mapping[str, str | None] | None = None  # "old=new,...", or the map itself
    drafts: str | Sequence[str] | None = None
    teacher: str | Path | None = None
    verbose: bool = False
    note: str = ""  # what was chosen for the user, to be said when the log opens

    def __post_init__(self) -> None:
        """Refuse a URL in place of a path, before its password is stored with the config."""
        paths = {"data": self.data, "unlabelled": self.unlabelled, "output": self.output}
        if self.mode in ("deploy", "score"):
            paths["source"] = self.source
        for flag, path in paths.items():
            if URL.match(str(path)):
                raise UsageError(f"--{flag} takes files here, not the address of a stream or a web page")

    @classmethod
    def from_args(cls, args: object) -> "Options":
        """Take the flags from any parser's result, but for those by which a user's own parser means something else."""
        if isinstance(args, cls):
            return args
        given = {field.name: getattr(args, field.name) for field in fields(cls) if hasattr(args, field.name)}
        if isinstance(args, Arguments):
            return cls(**given)
        is_ours = {
            "task": str(given.get("task")) in TASKS,
            "target": set(listed_names(given.get("target"))) <= set(TARGETS),
            "unlabelled": isinstance(given.get("unlabelled"), str | Path),
            **dict.fromkeys(AMBIGUOUS_NAMES, False),
        }
        return cls(**{name: value for name, value in given.items() if is_ours.get(name, True)})

    @property
    def tracks(self) -> bool:
        """Whether objects are to be tracked from frame to frame."""
        return bool(self.track or self.line or self.zone)
