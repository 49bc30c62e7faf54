"""Fusion and the plan cache change no result."""

import itertools
from collections.abc import Iterator
from math import inf, nan
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import tensord

functional = torch.nn.functional


def draw(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def assert_close(ours: tensord.Tensor, theirs: torch.Tensor, tolerance: float = 1e-5) -> None:
    assert ours.dtype == str(theirs.dtype).removeprefix("torch.")
    got = torch.from_numpy(ours.numpy()).to(theirs.dtype)
    torch.testing.assert_close(got, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.fixture
def unfused(build: Path, device: str) -> Iterator[tensord.Client]:
    flags = ["--no-optimize", f"--cache-dir={build / 'test-cache'}", "--cpu-threads=2"]
    with tensord.local(binary=build / "bin/tensord", device=device, flags=flags) as client:
        yield client


@pytest.mark.parametrize("dim", range(3))
def test_nan_wins_a_fused_extreme_along_any_dimension(td: tensord.Client, dim: int) -> None:
    def extremes(ops: Any, x: Any) -> list[Any]:
        y = ops.relu(x * 2) + 1
        plain = [op(y, dim) for op in (ops.amax, ops.amin, ops.argmax, ops.argmin)]
        paired = [part for op in (ops.max, ops.min, ops.cummax, ops.cummin) for part in op(y, dim)]
        return [part * 3 for part in (*plain, *paired, ops.maximum(y, x), ops.minimum(x, y))]

    x = draw(5, 37, 70)
    x[x > 1.9] = nan
    results = td.program(lambda a: extremes(td.ops, a))(x)
    for ours, theirs in zip(results, extremes(torch, x), strict=True):
        assert_close(ours, theirs, 0)


def test_the_rows_of_a_masked_softmax_sum_to_one(td: tensord.Client, unfused: tensord.Client) -> None:
    def weights(ops: Any, scores: Any, mask: Any) -> Any:
        return ops.softmax(ops.masked_fill(scores * 0.125, mask, -inf), -1)

    scores, mask = 8 * draw(6, 96, 96), torch.ones(96, 96, dtype=torch.bool).triu(1)
    fused = td.program(lambda *inputs: weights(td.ops, *inputs))(scores, mask)
    assert_close(fused, weights(torch, scores, mask))
    np.testing.assert_allclose(fused.numpy().sum(-1), 1, rtol=1e-5)
    np.testing.assert_allclose(fused.numpy(), weights(unfused.ops, scores, mask).numpy(), rtol=1e-5)


# Each differs from the first in one thing, and most have its output's shape.
CONVOLUTIONS = [
    ("conv2d", {"padding": 1}),
    ("conv_transpose2d", {"padding": 1}),
    ("conv2d", {"padding": 2, "dilation": 2}),
    ("conv2d", {"padding": [2, 1], "dilation": [2, 1]}),
    ("conv2d", {"padding": [1, 2], "dilation": [1, 2]}),
    ("conv2d", {"padding": 3, "stride": 2}),
]


def test_no_convolution_takes_the_plan_of_another(td: tensord.Client) -> None:
    x, weight = draw(2, 4, 4, 4), draw(4, 4, 3, 3)
    for name, options in CONVOLUTIONS * 2:
        for w, groups in [(weight, 1), (weight[:, :2], 2)]:
            ours = getattr(td.ops, name)(x, w, groups=groups, **options)
            assert_close(ours, getattr(functional, name)(x, w, groups=groups, **options), 1e-4)


def test_no_product_takes_the_plan_of_another(td: tensord.Client) -> None:
    """The halves have one size, and a square matrix has one shape in both layouts."""
    dtypes = [torch.float32, torch.int32, torch.float16, torch.bfloat16]
    for dtype, size, left, right in [*itertools.product(dtypes, (7, 8), (0, 1), (0, 1))] * 2:
        a, b = (2 * draw(2, size, size)).round().clamp(-3, 3).to(dtype)
        ours = td.ops.transpose(a, 0, left) @ td.ops.transpose(b, 0, right)
        assert_close(ours, a.transpose(0, left) @ b.transpose(0, right), 0)


def test_no_op_takes_the_plan_of_one_with_other_attributes(td: tensord.Client) -> None:
    x = draw(6, 6)
    for dim, flag in [*itertools.product((0, 1), (False, True))] * 2:
        assert_close(td.ops.sum(x, dim, flag), x.sum(dim, flag))
        assert_close(td.ops.sort(x, dim, flag).values, x.sort(dim, flag).values)
        assert_close(td.ops.topk(x, 2, dim, flag).values, x.topk(2, dim, flag).values)
        assert_close(td.ops.roll(x, 1 + flag, dim), x.roll(1 + flag, dim))
        assert_close(td.ops.leaky_relu(x, 0.5 * dim + flag), functional.leaky_relu(x, 0.5 * dim + flag))
