"""The tensors in a batch or an output, whatever lists, tuples and dicts hold them."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree  # torch has no public way that knows the containers that libraries register


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def map_tensors(change: Callable[[Tensor], Any], tree: Any) -> Any:
    return change(tree) if isinstance(tree, Tensor) else pytree.tree_map_only(Tensor, change, tree)


def with_tensors(tree: Any, tensors: Iterable[Any]) -> Any:
    """The same form around other tensors, in the order of `tensors_in`."""
    given = iter(tensors)
    return map_tensors(lambda _: next(given), tree)


def tensor_names(tree: Any) -> list[str]:
    """Dicts name their tensors by their keys. The others are numbered."""
    paths = [path for path, leaf in pytree.tree_flatten_with_path(tree)[0] if isinstance(leaf, Tensor)]
    keys = ([str(getattr(step, "key", "")) for step in path] for path in paths)
    return [".".join(key) if key and all(key) else f"out{number}" for number, key in enumerate(keys)]
