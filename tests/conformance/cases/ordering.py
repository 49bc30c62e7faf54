"""Scans, sorts, sets and the random ops that draw indices."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
from rows import FLOAT32, FLOATS, NUMBERS, Given, T, invalid, known, row

Tensor = torch.Tensor


def scan(function: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    def oracle(x: Tensor, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x = x.flip(dim) if reverse else x
        if exclusive:
            first = torch.full_like(x.narrow(dim, 0, 1), identity)
            x = torch.cat([first, x.narrow(dim, 0, x.shape[dim] - 1)], dim)
        return function(x, dim).flip(dim) if reverse else function(x, dim)

    return oracle


def sort(x: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, ...]:
    return tuple(torch.sort(x, dim=dim, descending=descending, stable=True))


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    return tuple(y.narrow(dim, 0, k) if y.ndim else y for y in sort(x, dim, largest))


def median_of_all(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.median(), x.flatten().median(0).indices


def unique(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    values, inverse, counts = torch.unique(x.detach(), True, True, True, dim)
    nothing = torch.zeros(0, dtype=torch.int64)
    return values, inverse if return_inverse else nothing, counts if return_counts else nothing


def setdiff1d(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    positions = (x[:, None] != y).all(1).nonzero()[:, 0]
    return x[positions], positions


def holds_the_top(results: list[Tensor], x: Tensor, k: int, **_: object) -> None:
    values, indices = results
    assert torch.equal(x.gather(-1, indices), values)
    assert torch.equal(indices.sort().values, topk(x, k)[1].sort().values)


def is_shuffled(result: Tensor, n: int, **_: object) -> None:
    assert result.sort().values.tolist() == list(range(n))
    assert n < 20 or result.tolist() != list(range(n))


def are_possible(result: Tensor, weights: Tensor, count: int, replacement: bool = False) -> None:
    assert (weights.gather(-1, result) > 0).all()
    assert replacement or (result.sort().values.diff() > 0).all()


EDGES: dict[str, Any] = {"empty": True, "rank0": True, "special": True}
BOTH = {"return_inverse": True, "return_counts": True}
KEYS = (torch.float32, torch.int64)
WITH_ZEROS = Given([[2, 0, 3, 4], [0, 2, 0, 5], [1, 2, 3, 0], [0, 0, 0, 0]])
WEIGHTS = T(6, 500, then=torch.relu)
TOTALS = [("cumsum", scan(torch.cumsum, 0)), ("cumprod", scan(torch.cumprod, 1))]

ROWS = [
    *(row(op, T(3, 7, 5), -1, grad=2, **EDGES) for op in ("cumsum", "cumprod", "cummax", "cummin")),
    *(
        row(op, T(3, 7, 5), dim, dtypes=FLOAT32, empty=True, special=True)
        for op in ("cumsum", "cumprod", "cummax", "cummin")
        for dim in (0, 1)
    ),
    *(
        row(op, x, 1, exclusive=exclusive, reverse=reverse, oracle=oracle, dtypes=FLOAT32, grad=order)
        for op, oracle in TOTALS
        for exclusive, reverse in [(True, False), (False, True), (True, True)]
        for x, order in [(T(3, 6, 2), 2), (WITH_ZEROS, 1), (T(3, 1), 1)]
    ),
    row("cumsum", T(300_000, low=0, high=1), 0, dtypes=(torch.float32, torch.int64)),
    row("cumsum", T(4, 5), 1, dtype=torch.float64, dtypes=(torch.float32, torch.int8)),
    row("cumsum", T(4, 500, low=0), 1, dtype=torch.int8, dtypes=(torch.int32,)),
    row("cumprod", WITH_ZEROS, 1, dtypes=FLOATS),
    row("cumprod", Given([[2, 0, 3, 4], [0, 2, 1, 5]]), 1, dtypes=FLOAT32, grad=2),
    known("cumprod", Given([2, 3, 4]), 0, exclusive=True, gives=[1, 2, 6]),
    known("cumprod", Given([2, 3, 4]), 0, exclusive=True, reverse=True, gives=[12, 4, 1]),
    known("cummax", Given([1, nan, 3, inf]), 0, gives=([1, nan, nan, nan], [0, 1, 1, 1])),
    known("cummax", Given([2, 2, 1, 2]), 0, gives=([2, 2, 2, 2], [0, 1, 1, 3]), gradients=[[1, 2, 0, 1]]),
    known("cummin", Given([inf, inf, 1, 1]), 0, gives=([inf, inf, 1, 1], [0, 1, 2, 3])),
    invalid("cumsum", T(3, 4), 2, error="dimension 2"),
    invalid("cummax", T(3, 4), -3, error="dimension -3"),
    invalid("cumsum", T(3), 0, dtype=torch.bool, error="bool"),
    row("sort", T(3, 4, 70, low=-100, high=100), oracle=sort, grad=2, **EDGES),
    row("sort", T(9, 4, 3), 0, True, oracle=sort, empty=True, special=True),
    row("sort", T(2, 70_000, low=-1e4, high=1e4), oracle=sort, dtypes=(torch.float32, torch.int16)),
    row("argsort", T(3, 40, 2), 1, True, oracle=lambda *args: sort(*args)[1], dtypes=FLOAT32, special=True),
    known("argsort", Given([nan, 0.0, -0.0, 0.0, -inf, -nan]), gives=[4, 1, 2, 3, 0, 5]),
    known("argsort", Given([1, nan, 1, 2]), descending=True, gives=[1, 3, 0, 2]),
    invalid("sort", T(3), 1, error="dimension 1"),
    row("topk", T(3, 500), 7, oracle=topk, grad=2, empty=True, special=True),
    row("topk", T(), 1, oracle=topk, dtypes=FLOAT32),
    *(
        row("topk", T(500, 3), k, 0, False, oracle=topk, dtypes=FLOAT32, special=True)
        for k in (0, 1, 200, 500)
    ),
    row("topk", T(200_000), 100, oracle=topk, dtypes=(torch.float32, torch.int64)),
    row("topk", T(3, 500), 90, sorted=False, check=holds_the_top, dtypes=(torch.int32,)),
    known("topk", Given([1, 3, 3, 1]), 4, gives=([3, 3, 1, 1], [1, 2, 0, 3])),
    invalid("topk", T(3), 4, error="at most 3"),
    invalid("topk", T(3), -1, error="k is -1"),
    row("median", T(3, 4, 8), -1, dtypes=NUMBERS, grad=2, **EDGES),
    row("median", T(501, 3), 0, keepdim=True, dtypes=(torch.float32, torch.int32), special=True),
    row(
        "median",
        T(20, 30),
        oracle=median_of_all,
        dtypes=(torch.float32, torch.int64),
        rank0=True,
        special=True,
    ),
    row("median", Given([1, 2, 2, 2, 5]), oracle=median_of_all, dtypes=FLOAT32),
    invalid("median", T(3, 0), 1, error="at least one"),
    row("unique", T(6, 50, then=torch.round), **BOTH, oracle=unique, grad=0, empty=True, rank0=True),
    row("unique", T(6, 50, then=torch.round), oracle=unique, grad=0, empty=True, rank0=True),
    row("unique", T(70_000, low=-999, high=999), return_counts=True, oracle=unique, grad=0, dtypes=KEYS),
    row(
        "unique", T(40, 3, low=0, high=2, then=torch.round), dim=0, **BOTH, oracle=unique, grad=0, empty=True
    ),
    *(
        row(
            "unique",
            T(*shape, low=-0.6, high=0.6, then=torch.round),
            dim=dim,
            **BOTH,
            oracle=unique,
            grad=0,
            dtypes=FLOAT32,
        )
        for shape, dim in [((9,), 0), ((1, 4), 0), ((2, 60, 5), 1), ((7, 3, 30), -1), ((5000, 6), 0)]
    ),
    known("unique", Given([nan, 1, nan, 1]), **BOTH, gives=([1, nan, nan], [1, 0, 2, 0], [2, 1, 1])),
    known("unique", Given([[1, nan], [0, 2], [1, nan]]), dim=0, gives=([[0, 2], [1, nan], [1, nan]], [], [])),
    invalid("unique", T(3, 2), dim=2, error="dimension 2"),
    invalid("unique", T(3, 0), dim=0, error="not empty"),
    invalid("unique", T(), dim=0, error="dimension 0"),
    row(
        "setdiff1d",
        T(60, low=-9, high=9, then=torch.round),
        T(7, then=torch.round),
        oracle=setdiff1d,
        grad=0,
        empty=True,
    ),
    row("setdiff1d", T(4), T(0), oracle=setdiff1d, dtypes=FLOAT32, grad=0),
    known("setdiff1d", Given([1, 2, 3, 2]), Given([1, 3]), gives=([2, 2], [1, 3])),
    known("setdiff1d", Given([nan, 0.0, 4, 9]), Given([nan, -0.0, 4]), gives=([nan, 9], [0, 3])),
    known("setdiff1d", Given([1, 1]), Given([1]), gives=([], [])),
    invalid("setdiff1d", T(2, 2), T(2), error="two lists"),
    invalid("setdiff1d", T(2), T(2, dtype=torch.int64), error="one dtype"),
    *(row("randperm", n, check=is_shuffled) for n in (0, 1, 30, 70_000)),
    row("randperm", 256, dtype=torch.uint8, check=is_shuffled),
    invalid("randperm", -1, error="n is -1"),
    invalid("randperm", 2050, dtype=torch.float16, error="2049"),
    row("multinomial", WEIGHTS, 100, check=are_possible, dtypes=FLOATS, grad=0, empty=True),
    row("multinomial", WEIGHTS, 900, True, check=are_possible, dtypes=FLOATS, grad=0, empty=True),
    row("multinomial", Given([0, 1e300, 1e-300]), 2, check=are_possible, dtypes=(torch.float64,), grad=0),
    known("multinomial", Given([0, 0, 1e-40, 0]), 1, gives=[2]),
    *(invalid("multinomial", Given([1, bad]), 1, error="a probability is") for bad in (-1, nan, inf)),
    invalid("multinomial", Given([[1, 1], [0, 0]]), 3, True, error="has 0 positive"),
    invalid("multinomial", Given([1, 0, 0]), 2, error="has 1 positive"),
    invalid("multinomial", Given([1, 1]), 3, error="num_samples is 3"),
    invalid("multinomial", Given([1, 1]), 0, True, error="num_samples is 0"),
    invalid("multinomial", T(2, 2, 2), 1, error="one or two dimensions"),
    invalid("multinomial", T(2), 1, dtypes=(torch.int64,), error="floating"),
]
