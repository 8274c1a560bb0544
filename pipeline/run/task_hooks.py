"""Telling the hooks that a task has written from those that it inherits."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def placeholder(hook: F) -> F:
    """Mark a hook of the base class that the library must tell from a subclass's own."""
    vars(hook)["is_placeholder"] = True
    return hook


def overrides(task: object, hook: str) -> bool:
    """Return whether the task has its own version of a hook that is marked as a placeholder."""
    return not hasattr(getattr(type(task), hook), "is_placeholder")


def defining_class(task: object, hook: str) -> type:
    """Return the class whose version of the hook applies."""
    return next(base for base in type(task).__mro__ if hook in vars(base))


def still_applies(instance: object, member: str, to: str) -> bool:
    """Return whether a member was written for the version of `to` in use, rather than for one since overridden."""
    return issubclass(defining_class(instance, member), defining_class(instance, to))


def misspelling_hint(task: object, hook: str) -> str:
    """Return a sentence ending that points at a method which looks like the hook that the task lacks."""
    near = get_close_matches(hook, set(dir(type(task))) - set(dir(defining_class(task, hook))), n=1, cutoff=0.75)
    return f"; is {near[0]} a misspelling?" if near else ""
