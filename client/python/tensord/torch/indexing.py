"""Rules for ATen's indexing ops."""

from typing import Any

import torch

from .tape import Tape, Value


def _by_dimension(indices: list[Value | None]) -> tuple[list[Value], list[int]]:
    dims = [dim for dim, index in enumerate(indices) if index]
    return [index for index in indices if index], dims


def take(tape: Tape, out: Any, x: Value, indices: list[Value | None]) -> Value:
    return tape.index(x, *_by_dimension(indices))


def put(tape: Tape, out: Any, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> Any:
    given, dims = _by_dimension(indices)
    if all(index.dtype != torch.bool for index in given):
        return tape.index_put(x, given, values, accumulate, dims)
    # A mask picks a number of elements that depends on data, so all of them must get the same values.
    after = len(x.shape) - dims[0] - len(given[0].shape)
    if len(given) > 1 or any(size != 1 for size in values.shape[: max(len(values.shape) - after, 0)]):
        return None
    mask = tape.reshape(given[0], [*given[0].shape, *[1] * after])
    values = tape.reshape(values, values.shape[-after:] if after else [])
    return tape.where(mask, tape.add(x, values) if accumulate else values, x)


def add(tape: Tape, out: Any, x: Value, dim: int, index: Value, source: Value, alpha: float) -> Value:
    scaled = source if alpha == 1 else tape.mul(source, alpha)
    return tape.index_put(x, [index], scaled, True, [dim % len(x.shape)])


def masked_scatter(tape: Tape, out: Any, x: Value, mask: Value, source: Value) -> Value:
    mask = tape.expand(mask, out.shape)
    flat = tape.reshape(mask, [-1])
    positions = tape.where(flat, tape.cumsum(flat, 0, exclusive=True), 0)
    taken = tape.index_select(tape.reshape(source, [-1]), 0, positions)
    return tape.where(mask, tape.reshape(taken, out.shape), x)


def windows(tape: Tape, out: Any, x: Value, dim: int, size: int, step: int) -> Value:
    """Tensor.unfold."""
    rank = len(x.shape)
    dim %= rank
    starts = tape.arange(0, out.shape[dim] * step, step)
    taken = tape.index(x, [tape.add(tape.unsqueeze(starts, 1), tape.arange(size))], [dim])
    return tape.permute(taken, [*range(dim + 1), *range(dim + 2, rank + 1), dim + 1])


def select(tape: Tape, out: Any, x: Value, dim: int, index: int | Value) -> Value:
    return tape.index(x, [index], [dim]) if isinstance(index, Value) else tape.select(x, dim, index)


def with_selected(tape: Tape, whole: Value, part: Value, dim: int, index: int | Value) -> Value:
    if isinstance(index, Value):
        return tape.index_put(whole, [index], part, False, [dim])
    start = index % whole.shape[dim]
    return tape.slice_scatter(whole, tape.unsqueeze(part, dim), dim, start, start + 1)
