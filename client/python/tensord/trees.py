"""Nested lists, tuples and mappings as flat lists of leaves, and back."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from .arrays import is_dtype

# None for a leaf; else a container's type, its keys and its items' structures; or a constant, alone.
Structure = Hashable


def flatten(tree: object, leaves: list[Any], sort: bool = False) -> Structure:
    """Appends the leaves. None, bools, strings and dtypes are part of the structure. `sort` orders keys."""
    if tree is None or isinstance(tree, bool | str) or is_dtype(tree):
        return (tree,)
    if isinstance(tree, Mapping):
        keys = tuple(sorted(tree, key=lambda key: (isinstance(key, str), str(key))) if sort else tree)
        return dict, keys, tuple(flatten(tree[key], leaves, sort) for key in keys)
    if isinstance(tree, list | tuple):
        return type(tree), None, tuple(flatten(item, leaves, sort) for item in tree)
    leaves.append(tree)
    return None


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if len(structure) == 1:
        return structure[0]
    kind, keys, parts = structure
    items = [unflatten(part, leaves) for part in parts]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
