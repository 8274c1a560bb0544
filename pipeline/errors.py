"""The failures that end a run with a message instead of a traceback."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

from pipeline.runtime.passwords import hide_passwords

MAX_LISTED = 50


class UsageError(Exception):
    """Bad usage, config or data: exit status 2."""


class MissingSplitError(UsageError):
    """A dataset has no labelled split of that name. Validation and test splits then stand in for each other."""


class OtherTaskError(UsageError):
    """A checkpoint is of another task than the config."""

    def __init__(self, task: str) -> None:
        super().__init__(f"the checkpoint is of a {task} model; leave --cfg out to use the config that it carries")
        self.task = task


class RunError(Exception):
    """The run itself failed (a non-finite loss, conversion, verification): exit status 1."""


def dead_worker_error(detail: str) -> RunError:
    return RunError(f"a loader worker died: {detail} If memory ran out, lower DATA.NUM_WORKERS or CACHE_MB.")


@contextmanager
def explaining_dead_workers() -> Iterator[None]:
    """Turn torch's error for a dead loader worker into ours. It comes from a signal handler, so from anywhere."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise dead_worker_error(str(error).strip()) from None


class Stopped(SystemExit):
    """A signal ended training, after a snapshot was saved. The code is 128 + the signal."""


@dataclass(frozen=True)
class Problem:
    """Something wrong in a user's file. One that is not fatal is a warning."""

    file: str
    line: int | None
    message: str
    fatal: bool = True
    question: bool = False  # a warning that only the user can settle, and that may well spoil the training

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class DataError(UsageError):
    """All the faults found in a config or a dataset, listed together."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [f"{len(self.problems)} problems:", *map(str, self.problems[:MAX_LISTED])]
        if len(self.problems) > MAX_LISTED:
            lines.append(f"and {len(self.problems) - MAX_LISTED} more")
        return "\n  ".join(lines)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence ending that offers the nearest known name, or nothing if none is near."""
    spellings = {other.lower(): other for other in known}
    near = get_close_matches(name.lower(), spellings, n=1)
    return f"; did you mean {spellings[near[0]]}?" if near else ""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn our own failures into a message and an exit status. Anything else keeps its traceback."""
    try:
        yield
    except (UsageError, RunError) as error:
        print(hide_passwords(f"error: {error}"), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
