"""Reductions."""

from math import inf, nan

import torch
from rows import FLOAT32, FLOATS, NUMBERS, Given, T, invalid, known, row

EVERY_SHAPE = {"empty": True, "special": True, "grad": 2}
LONG = 300_001  # A row that several threads share.

ROWS = [
    *(row(op, T(3, 4, 5), [0, -1], **EVERY_SHAPE) for op in ("sum", "mean", "any", "all", "logsumexp")),
    *(row(op, T(3, 4, 5), [1, -1], True, **EVERY_SHAPE) for op in ("amax", "amin")),
    *(row(op, T(3, 4), dtypes=FLOAT32, rank0=True) for op in ("sum", "mean", "prod", "amax", "any", "all")),
    row("sum", T(3, 4), 1, dtype=torch.float64),
    row("prod", T(3, 4, 5), 1, True, **EVERY_SHAPE),
    known("sum", T(0), gives=0),
    known("prod", T(0), gives=1),
    known("mean", T(0), gives=nan),
    known("all", T(0), gives=True),
    known("any", T(0), gives=False),
    known("any", Given([[0, nan], [0, 0]]), 1, gives=[True, False]),
    known("prod", Given([-2, 3]), gives=-6),
    known("prod", Given([2, 0, 3]), gives=0, gradients=[[0, 6, 0]]),
    known("amax", Given([1, nan, 3]), gives=nan),
    known("amin", Given([[1, 2], [nan, 0]]), 0, gives=[nan, 0]),
    known("amax", Given([3, 1, 3]), gives=3, gradients=[[0.5, 0, 0.5]]),
    invalid("amax", T(2, 0), 1, error="empty"),
    invalid("sum", T(2, 3), [1, -1], error="twice"),
    invalid("any", T(2, 3), 2, error="out of range"),
    *(
        case
        for op in ("max", "min", "argmax", "argmin")
        for case in [
            row(op, T(3, 9, 5), 1, dtypes=NUMBERS, **EVERY_SHAPE),
            row(op, T(3, 40), -1, True, dtypes=FLOAT32, rank0=True),
            row(op, T(2, LONG, then=torch.round), 1, dtypes=FLOAT32, permuted=False, grad=0),
            invalid(op, T(2, 0), 1, error="empty"),
        ]
    ),
    *(
        row(
            op,
            T(3, 4, 5, then=torch.round),
            oracle=oracle,
            dtypes=(torch.float32, torch.int64),
            rank0=True,
            special=True,
        )
        for op, oracle in [("max", lambda x: (x.max(), x.argmax())), ("min", lambda x: (x.min(), x.argmin()))]
    ),
    known("max", Given([[1, 3], [3, 2]]), gives=(3, 1), gradients=[[[0, 0.5], [0.5, 0]]]),
    invalid("min", T(2, 0), error="empty"),
    row("max", T(3, 4), 0, dtypes=[torch.bool]),
    row("argmax", T(3, 4, 5), dtypes=FLOAT32, rank0=True),
    row("argmin", T(3, 4, 5), None, True, dtypes=FLOAT32),
    known("argmax", Given([3, nan, nan]), gives=1),
    known("argmin", Given([-inf, -nan, nan]), gives=1),
    known("argmax", Given([-0.0, 0.0]), gives=0),
    known("argmin", Given([0.0, -0.0]), gives=0),
    known("argmax", Given([-inf, -inf]), gives=0),
    known("argmin", Given([2**31 - 1, -(2**31), -(2**31)]), gives=1, dtypes=[torch.int32]),
    known("argmax", Given([-(2**31), -(2**31)]), gives=0, dtypes=[torch.int32]),
    known("max", Given([1, 3, 3]), 0, gives=(3, 1), gradients=[[0, 1, 0]]),
    known("min", Given([2, 1, 1]), 0, gives=(1, 1), gradients=[[0, 1, 0]]),
    *(
        case
        for op in ("var", "std")
        for case in [
            row(op, T(3, 4, 5), [0, 2], **EVERY_SHAPE),
            row(op, T(3, 4), 1, correction=0, keepdim=True, dtypes=FLOATS, empty=True),
            row(op, T(3, 4), dtypes=FLOAT32, rank0=True),
            row(op, T(3, 2), 1, correction=2.5, dtypes=FLOAT32, grad=0),
        ]
    ),
    row(
        "var",
        T(LONG, low=1e6, high=1e6 + 8),
        oracle=lambda x: x.double().var().float(),
        dtypes=FLOAT32,
        grad=0,
    ),
    known("var", Given([1e15 + 1, 1e15 + 2, 1e15 + 3]), gives=1, dtypes=[torch.float64]),
    known("std", Given([2, 2, 2]), gives=0, gradients=[[0, 0, 0]]),
    row("logsumexp", T(3, 4, low=-900, high=900), 0, True, dtypes=FLOAT32, rank0=True, tolerance=4),
    known("logsumexp", Given([[-inf, -inf], [inf, 0], [1000, -inf]]), 1, gives=[-inf, inf, 1000]),
    row("vector_norm", T(3, 4, 5), 2, [0, 2], **EVERY_SHAPE),
    *(
        row("vector_norm", T(3, 4, 5), order, 1, True, dtypes=FLOATS[:2], **EVERY_SHAPE)
        for order in (0, 1, 3, 0.5, -1, inf, -inf)
    ),
    row("vector_norm", T(3, 4), dtype=torch.float64, dtypes=FLOATS, rank0=True),
    known("vector_norm", Given([0, 0]), gives=0, gradients=[[0, 0]]),
    known("vector_norm", Given([0, 4]), 0.5, gives=4, gradients=[[0, 1]]),
    invalid("vector_norm", T(0), inf, error="at least one element"),
    invalid("vector_norm", T(3), dtype=torch.float16, error="float16"),
]
