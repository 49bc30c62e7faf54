"""Comparisons, masks and bits."""

from math import inf, nan

import torch
from rows import BOOL, FLOAT32, FLOATS, INTEGERS, Given, Mask, T, invalid, known, pointwise, row

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
BITS = T(low=-128, high=255)
UINT8 = (torch.uint8,)

ROWS = [
    *(pointwise(name, T(), T()) for name in COMPARISONS),
    *(row(name, Given([1, 44, 100]), 300, dtypes=INTEGERS) for name in COMPARISONS),
    row("eq", Given([0.1, 0.2]), 0.1, dtypes=FLOATS),
    *(pointwise(name) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    *(pointwise(f"logical_{name}", T(), T()) for name in ("and", "or", "xor")),
    *(pointwise(f"bitwise_{name}", BITS, BITS, dtypes=INTEGERS + BOOL) for name in ("and", "or", "xor")),
    pointwise("bitwise_not", BITS, dtypes=INTEGERS + BOOL + FLOAT32),
    invalid("bitwise_and", T(3), T(3), error="float32"),
    *(
        pointwise(f"bitwise_{side}_shift", BITS, T(low=-2, high=66), dtypes=INTEGERS + BOOL + FLOAT32)
        for side in ("left", "right")
    ),
    pointwise("where", Mask(), T(), T()),
    row("where", Mask(4), T(4), 2.5),
    row("where", Mask(4), 1, 0),
    invalid("where", T(4), T(4), T(4), error="bool"),
    invalid("where", Mask(4), T(4), 300, dtypes=UINT8, error="fits uint8"),
    pointwise("masked_fill", T(), Mask(), 1.5),
    row("masked_fill", T(3, 4), Mask(4), T(), dtypes=FLOATS, grad=2),
    row("masked_fill", T(3, 4), Mask(3, 1), -inf, dtypes=FLOATS),
    invalid("masked_fill", T(4), T(4), 0, error="mask"),
    invalid("masked_fill", T(4), Mask(4), T(4), error="value"),
    invalid("masked_fill", T(4), Mask(4), -inf, dtypes=INTEGERS, error="fits"),
    pointwise("isclose", T(), T(), rtol=0.5, atol=0.25),
    pointwise("isclose", T(), T(), equal_nan=True, dtypes=FLOAT32, broadcast=False),
    known("isclose", Given([1, 1, inf, nan]), Given([1 + 1e-6, 1 + 1e-4, inf, nan]), gives=[1, 0, 1, 0]),
    invalid("isclose", T(3), T(3, dtype=torch.float64), error="one dtype"),
    invalid("isclose", T(3), T(3), rtol=-1, error="rtol"),
    pointwise("check_numerics", oracle=torch.clone, dtypes=FLOATS, special=False),
    invalid("check_numerics", T(3), dtypes=INTEGERS, error="floating"),
]
