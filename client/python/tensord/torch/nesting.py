"""The containers in which a PyTorch function takes and gives its tensors."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch


class Fields(dict[str, Any]):
    """A dict whose items are attributes too, as those of a tokenizer's BatchEncoding are."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to(self, *args: Any, **kwargs: Any) -> "Fields":
        return Fields({key: item.to(*args, **kwargs) for key, item in self.items()})


@dataclasses.dataclass(frozen=True)
class Hole:
    """Where a tensor was."""

    index: int


def rebuild(tree: Any, leaf: Callable[[Any], Any], mapping: type[dict[str, Any]] = dict) -> Any:
    """The same containers around other leaves."""
    if dataclasses.is_dataclass(tree) and not isinstance(tree, Hole | type):
        # Its constructor may expect PyTorch's tensors, as a ModelOutput's does.
        copy: Any = type(tree).__new__(type(tree))
        if isinstance(tree, Mapping):
            for key, item in tree.items():
                copy[key] = rebuild(item, leaf, mapping)
        else:
            for field in dataclasses.fields(tree):
                object.__setattr__(copy, field.name, rebuild(getattr(tree, field.name), leaf, mapping))
        return copy
    if isinstance(tree, Mapping):
        return mapping({key: rebuild(item, leaf, mapping) for key, item in tree.items()})
    if isinstance(tree, list | tuple):
        items = [rebuild(item, leaf, mapping) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return leaf(tree)


def hollow(tree: Any, tensors: list[Any]) -> Any:
    """Moves the tensors to the list. An object that may hide some, such as a DynamicCache, becomes None."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            tensors.append(item)
            return Hole(len(tensors) - 1)
        if isinstance(item, torch.SymFloat | torch.SymInt):  # From Tensor.item.
            dtype = torch.float32 if isinstance(item, torch.SymFloat) else torch.int64
            return leaf(torch.scalar_tensor(item, dtype=dtype))
        return item if isinstance(item, int | float | str) else None

    return rebuild(tree, leaf)


def fill(outline: Any, tensors: list[Any]) -> Any:
    return rebuild(outline, lambda item: tensors[item.index] if isinstance(item, Hole) else item)
