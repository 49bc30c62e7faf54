"""Arithmetic and the elementary functions."""

from collections.abc import Sequence
from math import inf, nan

import torch
from rows import FLOAT32, FLOATS, INTEGERS, NUMBERS, SIGNED, Given, T, invalid, known, pointwise, row

UINT8 = (torch.uint8,)
DIVISOR = T(nonzero=True)
WIDE = T(64, low=-100, high=100)
EDGES = Given([nan, inf, -inf, 0, -0.0, 1, -1, 2])
ANYWHERE = "neg abs sign square expm1 erf erfc sin cos atan sinh cosh tanh asinh floor ceil round trunc"
POSITIVE = "sqrt rsqrt reciprocal log log1p log2 log10"


def add_n(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    return sum(inputs[1:], inputs[0])


def squared_difference(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first - second) * (first - second)


ROWS = [
    *(pointwise(name) for name in ANYWHERE.split()),
    *(pointwise(name, T(low=0.1)) for name in POSITIVE.split()),
    *(pointwise(name, T(low=-0.9, high=0.9)) for name in ("asin", "acos", "atanh", "tan")),
    pointwise("acosh", T(low=1.1)),
    *(
        row(name, EDGES, dtypes=FLOAT32)
        for name in f"{ANYWHERE} {POSITIVE} asin acos tan acosh atanh".split()
    ),
    *(row("pow", EDGES, power, dtypes=FLOAT32) for power in (0, 2, 3, 0.5, -1, 1.7)),
    *(
        row(name, Given([[x] for x in EDGES.values]), EDGES, dtypes=FLOAT32)
        for name in ("maximum", "minimum", "hypot", "atan2", "div", "pow", "fmod", "remainder")
    ),
    *(pointwise(name, T(), T()) for name in ("add", "sub", "maximum", "minimum", "atan2", "hypot")),
    pointwise("add", T(), T(), alpha=3),
    pointwise("sub", T(), 2, alpha=0.5, dtypes=FLOATS),
    invalid("add", T(3), T(3), alpha=0.5, dtypes=SIGNED, error="alpha"),
    invalid("add", T(3), T(4), error=r"\[3\].*\[4\]"),
    pointwise("squared_difference", T(), T(), oracle=squared_difference),
    row("add_n", [T(3, 4), T(3, 4), T(3, 4)], oracle=add_n, empty=True, grad=2),
    invalid("add_n", [T(3), T(1)], error="input 1"),
    invalid("add_n", [], error="empty"),
    known("maximum", Given([1, 2]), Given([1, 3]), gives=[1, 3], gradients=[[0.5, 0], [0.5, 1]]),
    known("abs", Given([0, -2]), gives=[0, 2], gradients=[[0, -1]]),
    known("atan2", Given([0]), Given([0]), gives=[0], gradients=[[0], [0]]),
    # Promotion: a bare number or a tensor of rank 0 counts only by its kind, and wraps to the dtype.
    *(row("add", T(4), other) for other in (True, 3, 300, -1, 2.5)),
    *(row("mul", T(4), T(4, dtype=dtype)) for dtype in (torch.uint8, torch.int16, torch.float16)),
    *(row("mul", T(4), T(dtype=dtype)) for dtype in (torch.int64, torch.float64)),
    row("div", T(4), 300),
    row("remainder", T(4, low=0, high=200), 300, dtypes=UINT8),
    # Division.
    pointwise("div", T(), DIVISOR),
    pointwise("div", T(), DIVISOR, rounding_mode="trunc"),
    pointwise("div", T(), DIVISOR, rounding_mode="floor"),
    pointwise("floor_divide", T(), DIVISOR, grad=0),
    pointwise("remainder", T(), DIVISOR),
    pointwise("fmod", T(), DIVISOR),
    *(row(name, WIDE, -7, grad=0) for name in ("floor_divide", "remainder", "fmod")),
    row("fmod", T(64, low=-1e12, high=1e12), T(64, nonzero=True), dtypes=FLOATS[:2], grad=0),
    row("fmod", T(64, low=-4e6, high=4e6), T(64, nonzero=True), dtypes=FLOATS[:2], grad=0),
    known("remainder", Given([-7]), 3, gives=[2], dtypes=(*FLOATS, *SIGNED)),
    known("floor_divide", Given([-7]), 2, gives=[-4], dtypes=(*FLOATS, *SIGNED)),
    known("floor_divide", Given([1, -1]), 0.1, gives=[9, -10]),
    *(
        known(name, Given([lowest]), Given([-1]), gives=[answer], dtypes=(dtype,))
        for dtype in SIGNED
        for lowest in [torch.iinfo(dtype).min]
        for name, answer in (("floor_divide", lowest), ("remainder", 0), ("fmod", 0))
    ),
    *(
        invalid(name, T(3), Given([1, 0, 2]), dtypes=INTEGERS, error="divisor is 0")
        for name in ("floor_divide", "remainder", "fmod")
    ),
    invalid("div", T(3), 0, rounding_mode="trunc", dtypes=INTEGERS, error="divisor is 0"),
    invalid("floor_divide", T(3), 256, dtypes=UINT8, error="divisor is 0"),
    invalid("div", T(3), T(3), rounding_mode="up", error="trunc"),
    row("floor_divide", T(0), 0, dtypes=SIGNED),
    # Powers.
    pointwise("pow", T(low=0.2), T(), dtypes=NUMBERS),
    row("pow", WIDE, T(64, low=0, high=70), dtypes=INTEGERS),
    row("pow", T(64, low=-2, high=2), T(64, low=-4, high=4), dtypes=SIGNED),
    pointwise("pow", T(), 2),
    pointwise("pow", 2, T(), dtypes=NUMBERS),
    *(pointwise("pow", T(low=0.2), power, dtypes=FLOAT32) for power in (0, 1, 3, 0.5, -0.5, -1, -2, 1.7)),
    row("pow", T(5, low=1), 0.5, dtypes=INTEGERS),
    known("pow", Given([0, 0]), Given([0, 2]), gives=[1, 0], gradients=[[0, 0], [0, 0]]),
    invalid("pow", T(3), -1, dtypes=SIGNED, error="exponent is -1"),
    invalid("pow", T(3), 300, dtypes=UINT8, error="fits uint8"),
    # Clamping, interpolating and rounding.
    pointwise("clamp", T(), T(), T(), dtypes=NUMBERS, broadcast=False),
    row("clamp", T(3, 4), T(4), T(3, 1), dtypes=FLOAT32),
    pointwise("clamp", T(), 0, 2),
    pointwise("clamp", T(), min=0.5),
    pointwise("clamp", T(), max=T(), dtypes=NUMBERS),
    known("clamp", Given([-1, 1, nan, inf]), -1, 1, gives=[-1, 1, nan, 1], gradients=[[1, 1, 0, 0]]),
    invalid("clamp", T(3), error="both None"),
    invalid("clamp", T(3), max=300, dtypes=UINT8, error="max is 300"),
    pointwise("lerp", T(), T(), T(low=-0.5, high=1.5)),
    pointwise("lerp", T(), T(), 0.25),
    known("round", Given([0.5, 1.5, 2.5, -0.5]), gives=[0, 2, 2, 0]),
    *(row("round", WIDE, decimals=places) for places in (1, -1)),
]
