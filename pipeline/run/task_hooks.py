"""What the engine and the modes ask of a task. Pipeline, which documents each member, provides them all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pipeline.types import Survey, Truth

if TYPE_CHECKING:
    import torch

F = TypeVar("F", bound=Callable[..., Any])


class Configurable(Protocol):
    has_classes: bool
    default_model: tuple[str, str, str] | None

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None: ...


class Evaluated(Configurable, Protocol):
    """A task whose model can be built, given weights and scored."""

    best_metric: str

    @property
    def model(self) -> Any: ...
    @property
    def device(self) -> torch.device: ...
    def build_model(self) -> Any: ...
    def setup(self) -> None: ...
    def carry_over(self, weights: dict[str, Any], old_cfg: Any) -> dict[str, Any]: ...
    def load_own_weights(self, file: str) -> str: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
    def open_test_set(self, name: str) -> Any: ...
    def prepare_batch(self, data: Any) -> Any: ...
    def loss(self, data: Any, output: Any) -> None: ...
    def eval_step(self, data: Any, output: Any) -> None: ...
    def eval(self) -> None: ...


class Trained(Evaluated, Protocol):
    capturable: bool

    def prepare_model(self) -> Sequence[str] | None: ...
    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer: ...
    def build_scheduler(self, optimizer: torch.optim.Optimizer, total_steps: int) -> Any: ...


class Task(Trained, Protocol):
    def fit(self, batches: Any) -> None: ...
    def decoder(self) -> Any: ...
    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None: ...
    def predict_step(self, image: Any, output: Any) -> Mapping[str, Any] | None: ...
    def visualize(self, folder: Path) -> None: ...
    def ladder(self) -> Sequence[Mapping[str, Any]]: ...
    def test(self) -> dict[str, float]: ...
    def deploy(self) -> dict[str, Any]: ...


def placeholder(hook: F) -> F:
    """Marks a hook of the base class that the core must tell from a subclass's own."""
    vars(hook)["is_placeholder"] = True
    return hook


def overrides(task: object, hook: str) -> bool:
    return not hasattr(getattr(type(task), hook), "is_placeholder")


def owner(task: object, hook: str) -> type:
    """The class whose version of the hook applies."""
    return next(kind for kind in type(task).__mro__ if hook in vars(kind))


def misspelling(task: object, hook: str) -> str:
    """A sentence ending that points at a method which looks like the hook that the task lacks."""
    near = get_close_matches(hook, set(dir(type(task))) - set(dir(owner(task, hook))), n=1, cutoff=0.75)
    return f"; is {near[0]} a misspelling?" if near else ""
