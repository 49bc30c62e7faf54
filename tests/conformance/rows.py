"""What a case file is written in: rows, and recipes for their tensors. README.md is the guide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

BOOL = (torch.bool,)
SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
INTEGERS = (*SIGNED, torch.uint8)
HALVES = (torch.float16, torch.bfloat16)
FLOAT32 = (torch.float32,)
FLOATS = (torch.float32, torch.float64, *HALVES)
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, *BOOL)


@dataclass(frozen=True)
class Recipe:
    shape: tuple[int, ...]
    low: float
    high: float
    dtype: torch.dtype | None = None  # None is the dtype under test.
    nonzero: bool = False
    grad: bool = True
    then: Callable[[torch.Tensor], torch.Tensor] | None = None
    values: Any = None

    def make(self, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
        dtype = self.dtype or dtype
        if self.values is not None:
            return torch.tensor(self.values, dtype=torch.float64 if dtype.is_floating_point else None).to(
                dtype
            )
        if dtype.is_floating_point:
            unit = torch.rand(self.shape, generator=generator, dtype=torch.float64)
            tensor = self.low + (self.high - self.low) * unit
        else:
            least, most = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            low = min(max(-int(-self.low // 1), least), most)
            high = max(min(int(self.high // 1), most), low)
            tensor = torch.randint(low, high + 1, self.shape, generator=generator)
        if self.nonzero:
            tensor = torch.where(tensor.abs() < 0.25, 1, tensor)
        return (self.then(tensor) if self.then else tensor).to(dtype)


def T(*shape: int, low: float = -3, high: float = 3, **options: Any) -> Recipe:
    """Uniform numbers from low to high, in the dtype under test unless `dtype` fixes one."""
    return Recipe(shape, low, high, **options)


def Index(size: int, *shape: int, dtype: torch.dtype = torch.int64) -> Recipe:
    """Indices into a dimension of that size, which may repeat."""
    return Recipe(shape, 0, size - 1, dtype)


def Mask(*shape: int) -> Recipe:
    return Recipe(shape, 0, 1, torch.bool)


def Given(values: Any, **options: Any) -> Recipe:
    """These very values, in the dtype under test unless `dtype` fixes one."""
    return Recipe(tuple(torch.tensor(values).shape), 0, 0, values=values, **options)


@dataclass
class Row:
    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    oracle: Callable[..., Any] | None = None
    check: Callable[..., None] | None = None
    dtypes: Sequence[torch.dtype] = ALL
    wider: Sequence[torch.dtype] = HALVES
    tolerance: float = 1
    grad: int = 1
    permuted: bool = True
    broadcast: bool = False
    empty: bool = False
    rank0: bool = False
    special: bool = False
    error: str | None = None  # Of an invalid row: a pattern for its message.
    gradients: Sequence[Any] | None = None  # Of a known answer.


OPTIONS = set(Row.__dataclass_fields__) - {"op", "args", "kwargs"}


def row(op: str, /, *args: Any, **keywords: Any) -> Row:
    """The keywords are the row's options, and any others are the op's."""
    options = {name: keywords.pop(name) for name in OPTIONS & set(keywords)}
    return Row(op, args, keywords, **options)


def pointwise(op: str, /, *args: Any, **keywords: Any) -> Row:
    """A row with every variant and second derivatives. A recipe without a shape gets one."""
    shaped = [
        replace(x, shape=(3, 4, 5)) if isinstance(x, Recipe) and not x.shape else x for x in args or [T()]
    ]
    everything = {"broadcast": True, "empty": True, "rank0": True, "special": True, "grad": 2}
    return row(op, *shaped, **{**everything, **keywords})


def known(op: str, /, *args: Any, gives: Any, **keywords: Any) -> Row:
    """A row whose answer is written out: a tuple for several results. Lists and numbers fix no dtype."""
    options = {"dtypes": FLOAT32, "grad": int("gradients" in keywords)}
    return row(op, *args, oracle=lambda *_, **__: gives, **{**options, **keywords})


def invalid(op: str, /, *args: Any, error: str = "", **keywords: Any) -> Row:
    """Arguments that must give invalid_argument, with a message that names the op and matches `error`."""
    return row(op, *args, error=error, **{"dtypes": FLOAT32, **keywords})
