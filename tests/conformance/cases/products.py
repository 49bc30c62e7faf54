"""Matrix products, and a pointwise op of each arity."""

import torch
from rows import FLOATS, HALVES, NUMBERS, Given, T, invalid, known, pointwise, row

ROWS = [
    pointwise("exp"),
    pointwise("mul", T(), T()),
    row("matmul", T(3, 4), T(4, 5), dtypes=NUMBERS, empty=True, grad=2),
    row("matmul", T(2, 1, 3, 4), T(6, 4, 5), dtypes=FLOATS, empty=True, grad=2),
    row("matmul", T(4), T(4), dtypes=FLOATS),
    row("matmul", T(4), T(2, 4, 5), dtypes=FLOATS),
    row("matmul", T(2, 3, 4), T(4), dtypes=FLOATS),
    row("matmul", T(1, 7), T(7, 5), dtypes=FLOATS),  # Permuted, this is one row by a transposed matrix,
    row("matmul", T(5, 7), T(7, 1), dtypes=FLOATS),  # and this has a transposed column.
    known("matmul", T(2, 0), T(0, 3), gives=torch.zeros(2, 3)),
    known("matmul", Given([1, 2]), Given([3, 4]), gives=11, gradients=[[3, 4], [1, 2]]),
    invalid("matmul", T(3, 4), T(5, 6), error=r"\[3, 4\].*\[5, 6\]"),
    invalid("matmul", T(), T(3)),
    row("linear", T(2, 3, 4), T(5, 4), T(5), dtypes=FLOATS, empty=True, grad=2),
    row("linear", T(4), T(5, 4), dtypes=FLOATS),
    row("linear", T(2, 256, 8), T(513, 8), T(513), dtypes=HALVES, permuted=False),
    row("linear", T(2, 3, 8), T(16, 8), T(16), dtypes=FLOATS, grad=2),
    invalid("linear", T(3, 4), T(5, 6)),
]
