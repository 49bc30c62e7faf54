"""Ops that make a tensor from nothing, or from a distribution."""

from collections.abc import Callable
from math import inf

import torch
from rows import ALL, FLOATS, INTEGERS, NUMBERS, Given, Index, T, invalid, known, row

DRAWS = [20000]


def follows(distribution: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., None]:
    """Compares the mass at or below each number that was drawn, with room for a half type's rounding."""

    def check(result: torch.Tensor, *_: object, **__: object) -> None:
        points, counts = result.double().unique(return_counts=True)
        assert (counts.cumsum(0) / result.numel() - distribution(points)).abs().max() < 0.02

    return check


def between(low: int, high: int) -> Callable[..., None]:
    return follows(lambda x: (x - float(low) + 1) / float(high - low))


def truncated(mean: float, std: float, a: float, b: float) -> Callable[..., None]:
    def above(x: torch.Tensor | float) -> torch.Tensor:
        return torch.erfc((torch.as_tensor(x, dtype=torch.float64) - mean) / (std * 2**0.5))

    def check(result: torch.Tensor, *_: object, **__: object) -> None:
        assert result.min() >= a
        assert result.max() <= b
        follows(lambda x: (above(a) - above(x)) / (above(a) - above(b)))(result)

    return check


def blank(size: list[int], *_: float, dtype: torch.dtype | None = None) -> torch.Tensor:
    return torch.zeros(size, dtype=dtype)


def check_bernoulli(result: torch.Tensor, p: torch.Tensor) -> None:
    assert ((result == 0) | (result == 1)).all()
    for side in (p < 0.5, p >= 0.5):
        assert abs(result[side].double().mean() - p[side].double().mean()) < 0.02


UNIFORM, NORMAL = follows(lambda x: x), follows(torch.special.ndtr)

ROWS = [
    *(row(name, [2, 3], dtype=dtype) for name in ("zeros", "ones") for dtype in (None, *ALL)),
    *(row("full", [2, 3], 2.5, dtype=dtype) for dtype in ALL),
    *(row("full", [2], number) for number in (True, -3, 0.1)),
    *(row("full", size, 1) for size in ([], [0, 2])),
    row("full", [2], -1, dtype=torch.uint8),
    invalid("full", [2], 300, dtype=torch.uint8, error="fits uint8"),
    invalid("zeros", [2, -1], error="-1"),
    *(row(name, T(2, 3), empty=True, rank0=True) for name in ("zeros_like", "ones_like")),
    row("full_like", T(2, 3), 2.5, empty=True, rank0=True),
    row("ones_like", T(2, 3), dtype=torch.int16),
    *(
        row("arange", *bounds)
        for bounds in ([5], [2, 2], [-3, 8, 4], [0.5, 3], [1, 2, 0.1], [2**60, 2**60 + 3])
    ),
    *(row("arange", 1, 9, 2, dtype=dtype) for dtype in NUMBERS),
    known("arange", 3, 0, -1, gives=[3, 2, 1]),
    invalid("arange", 0, 3, 0, error="step is 0"),
    invalid("arange", 0, 3, -1, error="not reached"),
    invalid("arange", 0, inf, error="not reached"),
    *(row("linspace", 0.5, 10.7, 8, dtype=dtype) for dtype in NUMBERS),
    *(row("linspace", 3, -1, steps) for steps in (0, 1, 2, 101)),
    invalid("linspace", 0, 1, -1, error="steps"),
    *(row("eye", 3, dtype=dtype) for dtype in ALL),
    *(row("eye", *sizes) for sizes in ([2, 4], [4, 2], [0])),
    invalid("eye", -1, error="-1"),
    row("one_hot", Index(5, 3, 4), 5, empty=True, rank0=True),
    invalid("one_hot", Given([1, 5], dtype=torch.int64), 5, error="index 5"),
    invalid("one_hot", Given([-1], dtype=torch.int64), 5, error="index -1"),
    invalid("one_hot", Index(5, 3), 0, error="num_classes"),
    row("one_hot", Index(5, 3, 4), empty=True, rank0=True),
    invalid("one_hot", Given([-2], dtype=torch.int64), error="index -2"),
    invalid("one_hot", T(3), 5, error="float32"),
    *(row("rand", DRAWS, dtype=dtype, check=UNIFORM) for dtype in FLOATS),
    *(row("randn", DRAWS, dtype=dtype, check=NORMAL) for dtype in FLOATS),
    row("rand_like", T(*DRAWS), check=UNIFORM),
    row("randn_like", T(*DRAWS), check=NORMAL),
    invalid("rand", [3], dtype=torch.int32, error="int32"),
    *(row("randint", 0, 2, DRAWS, dtype=dtype, check=between(0, 2)) for dtype in ALL),
    *(
        row("randint", low, high, DRAWS, check=between(low, high))
        for low, high in ((-3, 4), (5, 10**6), (-(2**63), 2**63 - 1), (-(2**50), 2**52))
    ),
    invalid("randint", 3, 3, [2], error="low is 3"),
    invalid("randint", 0, 300, [2], dtype=torch.uint8, error="0 to 255"),
    row("bernoulli", T(*DRAWS, low=0, high=1), check=check_bernoulli, dtypes=FLOATS + INTEGERS, grad=0),
    known("bernoulli", Given([0, 1, 0, 1]), gives=[0, 1, 0, 1], dtypes=FLOATS),
    invalid("bernoulli", Given([0.5, 1.5]), error="probability"),
    *(row("trunc_normal", DRAWS, dtype=x, oracle=blank, check=truncated(0, 1, -2, 2)) for x in FLOATS),
    *(
        row("trunc_normal", DRAWS, *shape, oracle=blank, check=truncated(*shape))
        for shape in ((0, 0.02, -2, 2), (1, 2, 0, inf), (0, 1, 6, 7), (0, 1, 20, 21), (0, 1, -inf, inf))
    ),
    invalid("trunc_normal", [3], 0, 0, error="std"),
    invalid("trunc_normal", [3], 0, 1, 2, -2, error="a is 2"),
]


def like(images: torch.Tensor, size: list[int] | None = None, *_: object) -> torch.Tensor:
    return images.new_zeros([*images.shape[:-2], *size]) if isinstance(size, list) else images


def are_windows(result: torch.Tensor, images: torch.Tensor, size: list[int], padding: int, fill: int) -> None:
    padded = torch.nn.functional.pad(images, [padding] * 4, value=fill)
    windows = padded.unfold(-2, size[0], 1).unfold(-2, size[1], 1)  # [sample, channel, top, left, ...]
    assert (windows == result[:, :, None, None]).all(-1).all(-1).all(1).flatten(1).any(1).all()


def are_mirrored_or_not(result: torch.Tensor, images: torch.Tensor) -> None:
    same, mirrored = ((result == x).flatten(1).all(1) for x in (images, images.flip(-1)))
    assert (same | mirrored).all() and same.any() and mirrored.any()


ROWS += [
    row("random_crop", T(40, 2, 5, 6), [4, 5], 2, 1, oracle=like, check=are_windows, dtypes=ALL, grad=0),
    invalid("random_crop", T(2, 4, 4), [5, 4], error="does not fit"),
    invalid("random_crop", T(4, 4), [2], error="3 or more dimensions"),
    row("random_flip", T(60, 3, 4), oracle=like, check=are_mirrored_or_not, dtypes=ALL, grad=0),
    invalid("random_flip", T(2, 3), 0.5, 0, error="samples"),
    invalid("random_flip", T(2, 3), 1.5, error="probability"),
]
