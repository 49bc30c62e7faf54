"""The sets of arguments that a row stands for."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from rows import Recipe, Row

SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0]


def transform(tree: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """The tree, with the function applied to each leaf of that kind, in order."""
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) in (list, tuple):
        return type(tree)(transform(item, kind, function) for item in tree)
    if isinstance(tree, dict):
        return {key: transform(item, kind, function) for key, item in tree.items()}
    return tree


def leaves(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    transform(tree, kind, found.append)
    return found


@dataclass
class Variant:
    name: str
    dtype: torch.dtype
    arguments: Any  # The positional ones and the keywords, with a recipe for each tensor.
    tensors: list[torch.Tensor]
    permuted: bool = False

    def filled(self, tensors: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        remaining = iter(tensors)
        args, kwargs = transform(self.arguments, Recipe, lambda _: next(remaining))
        return args, kwargs

    @property
    def recipes(self) -> list[Recipe]:
        return leaves(self.arguments, Recipe)


def make(
    row: Row, name: str, dtype: torch.dtype, reshape: Callable[[int, tuple[int, ...]], Any] = lambda _, s: s
) -> Variant:
    """`reshape` gets each recipe's position and shape. A row's numbers depend on its op's name alone."""
    arguments = transform(
        (row.args, row.kwargs),
        torch.Tensor,
        lambda x: Recipe(tuple(x.shape), 0, 0, x.dtype, values=x.tolist()),
    )
    generator = torch.Generator().manual_seed(zlib.crc32(row.op.encode()))
    tensors = []
    for position, recipe in enumerate(leaves(arguments, Recipe)):
        shape = recipe.shape if recipe.values is not None else tuple(reshape(position, recipe.shape))
        tensors.append(replace(recipe, shape=shape).make(dtype, generator).reshape(shape))
    return Variant(f"{name} {dtype}".replace("torch.", "").strip(), dtype, arguments, tensors)


def with_special_values(variant: Variant) -> Variant:
    """The first two tensors meet in every pair of special values, as far as they have room."""
    varied = [x for x, r in zip(variant.tensors, variant.recipes, strict=True) if not r.dtype]
    for position, tensor in enumerate(varied):
        period = len(SPECIAL) ** (position % 2)
        count = min(len(SPECIAL) ** min(len(varied), 2), tensor.numel())
        tensor.view(-1)[:count] = torch.tensor([SPECIAL[i // period % len(SPECIAL)] for i in range(count)])
    return variant


def of_values(row: Row) -> Iterator[Variant]:
    """Each dtype at the row's shapes, and the other shapes and layouts in its first dtype."""
    first = make(row, "", row.dtypes[0])
    yield first
    if any(not recipe.dtype for recipe in first.recipes):
        yield from (make(row, "", dtype) for dtype in row.dtypes[1:])
    if row.permuted and any(tensor.ndim > 1 for tensor in first.tensors):
        yield replace(first, name=f"permuted {first.name}", permuted=True)
    if row.rank0:
        yield make(row, "rank 0", first.dtype, lambda _, shape: ())
    if row.special and first.dtype.is_floating_point:
        yield with_special_values(make(row, "special", first.dtype))
    yield from _reshaped(row, first)


def _reshaped(row: Row, first: Variant) -> Iterator[Variant]:
    if row.broadcast and len(first.tensors) > 1:
        yield make(row, "broadcast", first.dtype, _broadcast)
    if row.empty and first.tensors and first.tensors[0].ndim:
        batch = first.tensors[0].shape[0]
        yield make(
            row, "empty", first.dtype, lambda _, shape: [0 if size == batch else size for size in shape]
        )


def _broadcast(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Every other tensor loses its last size, and the rest their first dimension."""
    return shape[1:] if position % 2 else (*shape[:-1], 1) if shape else ()


def of_gradients(row: Row) -> Iterator[tuple[Variant, int]]:
    """Each with the order of its derivative."""
    floats = [dtype for dtype in row.dtypes if dtype.is_floating_point]
    if not floats or not row.grad:
        return
    first = make(row, "", floats[0])
    for variant in [first, *_reshaped(row, first)]:
        yield replace(variant, name=f"gradient {variant.name}"), 1
    if row.grad > 1:
        yield make(row, "second derivative", torch.float64 if torch.float64 in floats else floats[0]), 2
