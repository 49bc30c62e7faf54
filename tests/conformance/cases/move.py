"""Ops that rearrange, join, cut and pad."""

from typing import Any

import torch
from rows import ALL, FLOAT32, Given, Row, T, invalid, known, row

HUGE = 2**63 - 1


def more(op: str, /, *args: Any, **keywords: Any) -> Row:
    """A further row of an op whose first has every dtype."""
    return row(op, *args, dtypes=FLOAT32, **keywords)


def sliced(x: torch.Tensor, dim: int, *bounds: int | None) -> torch.Tensor:
    return x[(slice(None),) * dim + (slice(*bounds),)]


ROWS = [
    row("reshape", T(3, 4, 5), [2, -1, 5], grad=2),
    more("reshape", T(), [1, 1]),
    invalid("reshape", T(3, 4), [5, -1]),
    invalid("reshape", T(3, 4), [-1, -1], error="at most one"),
    row("permute", T(3, 4, 5), [2, 0, -2], empty=True, grad=2),
    invalid("permute", T(3, 4), [0, 0], error="twice"),
    row("transpose", T(3, 4, 5), 0, -1, empty=True, rank0=True),
    row("expand", T(3, 1, 5), [2, -1, 4, 5], oracle=torch.Tensor.expand, empty=True, grad=2),
    invalid("expand", T(3, 2), [3, 4], error="broadcast"),
    row("slice", T(3, 9), 1, -8, 20, 3, oracle=sliced, empty=True, grad=2),
    more("slice", T(3, 9), 1, 5, 2, oracle=sliced),
    invalid("slice", T(3), 0, 0, 3, 0, error="step"),
    row("cast", T(3, 4, low=0), torch.int16, oracle=torch.Tensor.to, rank0=True),
    row("cast", T(3, 4), torch.float16, oracle=torch.Tensor.to, special=True),
    known("cast", Given([-1.5, 0, 0.5, torch.nan, 256]), torch.bool, gives=[True, False, True, True, True]),
    row("clone", T(3, 4), empty=True, rank0=True),
    known("detach", Given([1, 2]), gives=[1, 2], gradients=[[0, 0]]),
    row("squeeze", T(3, 1, 4, 1), empty=True, rank0=True),
    more("squeeze", T(3, 1, 4, 1), [0, -1]),
    more("squeeze", T(), 0),
    invalid("squeeze", T(3), 1, error="out of range"),
    row("unsqueeze", T(3, 4), -1, empty=True, rank0=True),
    invalid("unsqueeze", T(3), 2, error="out of range"),
    row("flatten", T(3, 4, 5), empty=True, rank0=True),
    more("flatten", T(2, 3, 4, 5), 1, 2, empty=True),
    invalid("flatten", T(3, 4), 1, 0, error="start_dim"),
    row("tile", T(3, 4), [2, 1, 3], empty=True, rank0=True, grad=2),
    more("tile", T(2, 3, 4), [0, 2]),
    more("tile", T(2, 2, 2, 2, 2, 2), [2] * 6),
    invalid("tile", T(3), [-1], error="repeats"),
    row("repeat_interleave", T(3, 4), 3, 1, empty=True, grad=2),
    more("repeat_interleave", T(3, 4), 2, rank0=True),
    more("repeat_interleave", T(3, 4), 0, 0),
    *(
        more("repeat_interleave", T(2, len(counts)), torch.tensor(counts), 1, output_size=sum(counts))
        for counts in ([3], [0, 2, 0, 0, 3, 1, 0], [1, 0, 2, 4], [0, 0])
    ),
    more("repeat_interleave", T(2, 3), torch.tensor(2), output_size=12),
    *(more("repeat_interleave", T(2, 3), torch.tensor(counts), 1) for counts in ([2, 0, 3], [0, 0, 0], [2])),
    more("repeat_interleave", T(0), torch.tensor([2])),
    invalid("repeat_interleave", T(2), torch.tensor([-1, 2]), error="got -1 repeats"),
    invalid("repeat_interleave", T(2), torch.tensor([1, 2, 3]), error="each of 2 slices"),
    invalid("repeat_interleave", T(2), torch.tensor([1, 2]), output_size=9, error="add up to 3"),
    invalid("repeat_interleave", T(2), torch.tensor([-1, 2]), output_size=1, error="repeats"),
    invalid("pad", T(3), [1, 1], value=300, dtypes=(torch.uint8,), error="fits uint8"),
    invalid("repeat_interleave", T(3), 1.5, error="int64"),
    invalid("repeat_interleave", T(3), -2, error="repeats"),
    row("flip", T(3, 4, 5), [0, -1], empty=True, grad=2),
    more("flip", T(3, 4), []),
    more("flip", T(), [0]),
    invalid("flip", T(3, 4), [1, -1], error="twice"),
    row("roll", T(3, 4, 5), [1, -7], [0, 2], empty=True, grad=2),
    more("roll", T(3, 4), 5, rank0=True),
    more("roll", T(3, 4), [1, 2, 3], [1, 1, 0]),
    known("roll", Given([1, 2, 3]), -HUGE - 1, gives=[3, 1, 2]),
    invalid("roll", T(3, 4), [1, 2], [0], error="2 shifts"),
    row("narrow", T(3, 7), 1, -5, 3, empty=True),
    more("narrow", T(3, 7), 0, 3, 0),
    invalid("narrow", T(7), 0, 5, HUGE, error="length"),
    invalid("narrow", T(7), 0, 8, 0, error="start"),
    row("select", T(3, 4, 5), 1, -1, empty=True),
    invalid("select", T(3), 0, 3, error="index 3 is out of range"),
    invalid("select", T(), 0, 0),
    row("diagonal", T(3, 4, 5), 1, 2, 0, empty=True, grad=2),
    *(more("diagonal", T(4, 6), offset) for offset in (-5, -2, 0, 3, 6)),
    more("diagonal", T(1, 1)),
    invalid("diagonal", T(3, 3), 0, 1, -1, error="both 1"),
    row("triu", T(2, 4, 5), 1, empty=True, special=True, grad=2),
    row("tril", T(2, 4, 5), -1, empty=True, special=True),
    known("tril", Given([[1, 2], [3, 4]]), HUGE, gives=[[1, 2], [3, 4]]),
    invalid("triu", T(3), error="2 or more"),
    row("cat", [T(3, 2, 5), T(3, 4, 5), T(3, 0, 5), T(3, 1, 5)], 1, empty=True, grad=2),
    more("cat", [T(2, 3), T(2, 1, dtype=torch.int64), T(2, 2, dtype=torch.float64)], -1),
    more("cat", [T(0), T(2, 3), T(0), T(1, 3)]),
    more("cat", [T(2, 3)]),
    more("cat", [T(0), T(0)]),
    invalid("cat", [], error="at least one"),
    invalid("cat", [T(2, 3), T(2, 4)], error=r"\[2, 4\].*\[2, 3\]"),
    invalid("cat", [T(2, 3), T(2)], 1),
    invalid("cat", [T(), T()]),
    row("stack", [T(3, 4), T(3, 4), T(3, 4)], -1, empty=True, rank0=True, grad=2),
    more("stack", [T(3, 4), T(3, 4, dtype=torch.int32)]),
    invalid("stack", [T(3), T(4)], error=r"\[4\].*\[3\]"),
    row("split", T(3, 7), 3, 1, empty=True, grad=2),
    more("split", T(6, 2), [1, 0, 5]),
    more("split", T(0, 2), 4),
    more("split", T(3), 9),
    invalid("split", T(6), [2, 3], error="add up to 5"),
    invalid("split", T(6), [7, -1], error="section 0"),
    invalid("split", T(6), 0, error="at least 1"),
    row("chunk", T(3, 7), 3, -1, empty=True),
    more("chunk", T(6, 2), 4, empty=True),
    invalid("chunk", T(6), 0, error="chunks"),
    row("unbind", T(2, 3, 4), 1, empty=True, grad=2),
    more("unbind", T(1)),
    invalid("unbind", T()),
    row("pad", T(2, 3, 4), [1, 2, 0, 3, 2, 0], value=1, empty=True, grad=2),
    more("pad", T(3, 5), [-1, 2, 1, -2], value=-torch.inf),
    more("pad", T(3, 5), [-5, 2]),
    more("pad", T(3, 5), [], rank0=True),
    *(
        case
        for mode in ("reflect", "replicate", "circular")
        for case in [
            row("pad", T(2, 3, 4, 5), [2, 4, 1, 0], mode, empty=True, grad=2, wider=ALL),
            more("pad", T(2, 4), [3, 3], mode),
            more("pad", T(1, 2, 3, 4, 5), [1, 1, 2, 2, 1, 2], mode),
            more("pad", T(2, 3, 7), [-2, 3], mode),
        ]
    ),
    more("pad", T(2, 1), [5, 6], "replicate"),
    invalid("pad", T(2, 4), [4, 0], "reflect", error="at most 3"),
    invalid("pad", T(2, 4), [0, 5], "circular", error="at most 4"),
    invalid("pad", T(2, 0), [1, 1], "replicate", error="at most 0"),
    invalid("pad", T(2, 4), [1, 1], "reflect", 2.0, error="value"),
    invalid("pad", T(2, 4), [-3, -2], error="removes more"),
    invalid("pad", T(2, 4), [HUGE, HUGE]),
    invalid("pad", T(4), [1, 1, 1], error="even"),
    invalid("pad", T(4), [1, 1], "mirror", error="mirror"),
]
