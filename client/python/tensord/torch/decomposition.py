"""The graph of an ATen op that we lack. It is only the forward pass: the daemon differentiates it."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from . import export
from .aliasing import Cell
from .definitions import DEFINITIONS
from .tape import find_nested, map_nested


def name_of(op: Any) -> str:
    return str(op._schema.name).partition("::")[2]


def _definition(op: Any) -> Callable[..., Any] | None:
    if op.namespace == "aten" and name_of(op) in DEFINITIONS:
        return DEFINITIONS[name_of(op)]
    if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        definition: Callable[..., Any] | None = decomposition_table.get(op)
        return definition

    def composite(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():  # Export would record the op itself again.
            return op.decompose(*args, **kwargs)

    return composite


def _export(op: Any, args: list[Any]) -> Any:
    definition = _definition(op)
    if not definition:
        return None

    def function() -> list[Any]:
        numbers = iter(range(len(find_nested(Cell, args))))
        given = map_nested(lambda cell: export.placeholder(next(numbers), cell.shape, cell.dtype), Cell, args)
        kwargs = {argument.name: value for argument, value in zip(op._schema.arguments, given, strict=True)}
        positional = [kwargs.pop(x.name) for x in op._schema.arguments if not x.kwarg_only]
        results = definition(*positional, **kwargs)
        if results is NotImplemented:
            raise NotImplementedError
        return find_nested(torch.Tensor, results)

    try:
        return export.export(function)
    except Exception:  # A definition may read its operands' values, or decline them.
        return None


class Decompositions:
    """A model's layers repeat their ops, so each is exported once."""

    def __init__(self) -> None:
        self._graphs: dict[tuple[Any, str], Any] = {}

    def graph(self, op: Any, args: list[Any]) -> Any:
        """Its placeholders are the cells among the arguments, in order. None if there is no decomposition."""
        key = op, repr(map_nested(lambda cell: (cell.dtype, cell.shape), Cell, args))
        if key not in self._graphs:
            self._graphs[key] = _export(op, args)
        return self._graphs[key]
