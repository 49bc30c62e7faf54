"""ATen ops in terms of others, where PyTorch has no decomposition or one with another gradient.

A definition takes the op's arguments as its schema lists them. NotImplemented declines them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch


def _cdist(first: Any, second: Any, p: float, *_: Any) -> Any:
    return torch.linalg.vector_norm(first.unsqueeze(-2) - second.unsqueeze(-3), p, -1)


def _bilinear(first: Any, second: Any, weight: Any, bias: Any) -> Any:
    product = torch.einsum("...i,oij,...j->...o", first, weight, second)
    return product if bias is None else product + bias


def _signbit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _kthvalue(x: Any, k: int, dim: int, keepdim: bool) -> list[Any]:
    return [part.narrow(dim, k - 1, 1) if keepdim else part.select(dim, k - 1) for part in x.sort(dim)]


def _isin(elements: Any, tests: Any, *, assume_unique: bool, invert: bool) -> Any:
    found = (torch.as_tensor(elements).unsqueeze(-1) == torch.as_tensor(tests).flatten()).any(-1)
    return ~found if invert else found


def _searchsorted(
    sequence: Any, x: Any, *, out_int32: bool, right: bool, side: str | None, sorter: Any
) -> Any:
    """The count of smaller elements does not depend on their order, so `sorter` is not needed."""
    x = torch.as_tensor(x, dtype=None if isinstance(x, torch.Tensor) else sequence.dtype).unsqueeze(-1)
    sequence = sequence.unsqueeze(-2) if sequence.ndim > 1 else sequence
    after = sequence > x if right or side == "right" else sequence >= x
    return (~after).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


def _diagonal_scatter(x: Any, source: Any, *where: int) -> Any:
    result = x.clone()
    result.diagonal(*where).copy_(source)
    return result


def _logcumsumexp(x: Any, dim: int) -> Any:
    """A scan by doubling: one shift for all of a row would lose its early, smaller sums."""
    size, distance = x.shape[dim], 1
    while distance < size:
        later = torch.logaddexp(x.narrow(dim, distance, size - distance), x.narrow(dim, 0, size - distance))
        x = torch.cat([x.narrow(dim, 0, distance), later], dim)
        distance *= 2
    return x.clone()


def _adaptive_max_pool(x: Any, sizes: list[int]) -> list[Any]:
    """One dimension at a time, from the last. A short window repeats its last element."""
    first = x.ndim - len(sizes)
    places = torch.arange(math.prod(x.shape[first:])).reshape(x.shape[first:]).expand(x.shape)
    for dim, count in reversed(list(enumerate(sizes, first))):
        size, cells = x.shape[dim], torch.arange(count).unsqueeze(1)
        longest = max(-(-(cell + 1) * size // count) - cell * size // count for cell in range(count))
        windows = torch.minimum(
            cells * size // count + torch.arange(longest), ((cells + 1) * size - 1) // count
        )
        x, places = (
            part.index_select(dim, windows.flatten()).unflatten(dim, (count, -1)) for part in (x, places)
        )
        x, best = x.max(dim + 1)
        places = places.gather(dim + 1, best.unsqueeze(dim + 1)).squeeze(dim + 1)
    return [x, places]


def _max_unpool(x: Any, indices: Any, sizes: list[int], *_: Any) -> Any:
    """Overlapping windows repeat an index, and each of the repeats gets the gradient."""
    x, indices = x.flatten(-len(sizes)), indices.flatten(-len(sizes))
    empty = x.new_zeros([*x.shape[:-1], math.prod(sizes)])
    return (
        empty.scatter(-1, indices, x.detach()).scatter_add(-1, indices, x - x.detach()).unflatten(-1, sizes)
    )


def _embedding_bag(weight: Any, ids: Any, offsets: Any, by_frequency: bool, mode: int, *options: Any) -> Any:
    _, scales, has_end = options[:3]
    padding = options[3] if len(options) > 3 else None
    if by_frequency:
        return NotImplemented
    count = len(offsets) - has_end
    bags = (offsets <= torch.arange(len(ids)).unsqueeze(1)).sum(1) - 1
    if padding is not None:  # To a spare bag, as is whatever follows the last offset.
        bags = bags.masked_fill(ids == padding % len(weight), count)
    rows = torch.nn.functional.embedding(ids, weight)
    rows = rows if scales is None else rows * scales.unsqueeze(1)
    totals = rows.new_zeros(count + 1, rows.shape[1])
    reduce = ("sum", "mean", "amax")[mode]
    result = totals.scatter_reduce(0, bags.unsqueeze(1).expand_as(rows), rows, reduce, include_self=False)
    return [result[:count], bags, bags, bags]  # The others are for PyTorch's backward pass.


def _rrelu(x: Any, lower: float, upper: float, training: bool, *_: Any) -> Any:
    slope = torch.rand_like(x) * (upper - lower) + lower if training else (lower + upper) / 2
    return torch.where(x > 0, x, x * slope)


def _addbmm(x: Any, first: Any, second: Any, **scales: float) -> Any:
    return torch.addmm(x, first.transpose(0, 1).flatten(1), second.flatten(0, 1), **scales)


DEFINITIONS: dict[str, Callable[..., Any]] = {
    **{f"adaptive_max_pool{rank}d": _adaptive_max_pool for rank in (1, 2, 3)},
    **{f"max_unpool{rank}d": _max_unpool for rank in (2, 3)},
    "addbmm": _addbmm,
    "bilinear": _bilinear,
    "cdist": _cdist,
    "copysign": lambda x, sign: torch.where(_signbit(torch.as_tensor(sign)), -x.abs(), x.abs()),
    "diagonal_scatter": _diagonal_scatter,
    "embedding_bag": _embedding_bag,
    "fmax": lambda x, other: torch.where((x >= other) | other.isnan(), x, other),
    "fmin": lambda x, other: torch.where((x <= other) | other.isnan(), x, other),
    "isin": _isin,
    "kthvalue": _kthvalue,
    "logcumsumexp": _logcumsumexp,
    "rrelu": _rrelu,
    "searchsorted": _searchsorted,
    "signbit": _signbit,
    "take": lambda x, index: x.flatten()[index],
}
