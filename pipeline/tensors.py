"""The tensors in a batch or an output, whatever lists, tuples and dicts hold them."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree  # torch has no public way that knows the containers that libraries register


def flatten_tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def map_tensors(transform: Callable[[Tensor], object], tree: object) -> Any:
    """Return the same containers, with each tensor changed."""
    return transform(tree) if isinstance(tree, Tensor) else pytree.tree_map_only(Tensor, transform, tree)


def unflatten_tensors(tree: object, tensors: Iterable[object]) -> Any:
    """Return the same containers around other tensors, given in the order of `flatten_tensors`."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), tree)


def tensor_names(tree: object) -> list[str]:
    """Return a name for each tensor: its keys if it lies only in dicts, or else its number."""
    paths = [path for path, leaf in pytree.tree_flatten_with_path(tree)[0] if isinstance(leaf, Tensor)]
    keys = ([str(getattr(step, "key", "")) for step in path] for path in paths)
    return [".".join(key) if key and all(key) else f"out{number}" for number, key in enumerate(keys)]
