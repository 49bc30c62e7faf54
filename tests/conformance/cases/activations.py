"""Activations."""

from math import inf, nan

import torch
from rows import FLOAT32, FLOATS, NUMBERS, Given, T, invalid, known, pointwise, row

PLAIN = "relu relu6 leaky_relu elu celu selu sigmoid logsigmoid silu hardswish mish softplus softsign"
SPREAD = T(low=-8, high=8)
# PyTorch's scalar tail treats NaN differently from its vector loop, so these fill whole vectors.
KINKS = Given([-inf, -1000, -100, -3, -1, -0.0, 0, 1, 3, 6, 20, 100, 1000, inf, nan, 0.5] * 4)


def check_dropout(result: torch.Tensor, source: torch.Tensor, p: float) -> None:
    kept = result != 0
    assert abs(kept.float().mean().item() - (1 - p)) < 0.02
    torch.testing.assert_close(result[kept], source[kept] / (1 - p))


def plain_gelu(source: torch.Tensor) -> torch.Tensor:
    """Where PyTorch hands this to oneDNN with AVX-512, infinity gives NaN."""
    with torch.backends.mkldnn.flags(enabled=False):
        return torch.nn.functional.gelu(source)


ROWS = [
    *(pointwise(name, SPREAD, dtypes=NUMBERS) for name in PLAIN.split()),
    *(row(name, KINKS, dtypes=FLOAT32) for name in [*PLAIN.split(), "hardsigmoid", "hardtanh"]),
    pointwise("hardsigmoid", SPREAD, grad=1),  # PyTorch has no second derivative of it.
    pointwise("hardtanh"),
    pointwise("hardtanh", T(), 0.5, 2.5, dtypes=NUMBERS),
    invalid("hardtanh", T(3), 1, -1, error="min_val"),
    pointwise("leaky_relu", T(), 0.3, dtypes=FLOAT32),
    pointwise("elu", T(), 0.3, dtypes=FLOAT32),
    pointwise("celu", T(), 0.3, dtypes=FLOAT32),
    invalid("celu", T(3), 0.0, error="alpha"),
    pointwise("softplus", T(), 2.0, 3.0, dtypes=FLOATS),
    pointwise("softplus", T(), -0.5, dtypes=FLOAT32),
    pointwise("gelu", SPREAD, dtypes=NUMBERS, oracle=plain_gelu),
    row("gelu", KINKS, dtypes=FLOAT32, oracle=plain_gelu),
    pointwise("gelu", SPREAD, approximate="tanh"),
    row("gelu", KINKS, approximate="tanh", dtypes=FLOAT32),
    invalid("gelu", T(3), approximate="fast", error="tanh"),
    row("prelu", T(2, 3, 4), T(3), empty=True, special=True, grad=2),
    row("prelu", T(5), T(1), dtypes=FLOAT32),
    row("prelu", T(), T(), dtypes=FLOAT32),
    invalid("prelu", T(2, 3), T(2), error="weight"),
    row("glu", T(3, 4, 6), empty=True, special=True, grad=2),
    row("glu", T(3, 4, 6), 1, dtypes=FLOAT32),
    invalid("glu", T(3, 5), error="even"),
    invalid("glu", T(), error="even"),
    *(pointwise(name, T(), dim) for name in ("softmax", "log_softmax") for dim in (0, -1)),
    row("softmax", T(3, 4), 1, dtype=torch.float64),
    known("softmax", Given([[-inf, -inf], [0, -inf]]), 1, gives=[[nan, nan], [1, 0]]),
    known("log_softmax", Given([1000, 0]), 0, gives=[0, -1000]),
    invalid("softmax", T(3, 4), 2, error="dimension 2"),
    row("dropout", T(100, 100, nonzero=True), 0.25, check=check_dropout, dtypes=FLOATS, grad=0),
    row("dropout", T(3, 4), 0.5, False),
    row("dropout", T(3, 4), 1.0, dtypes=FLOAT32),
    invalid("dropout", T(3), 1.5, error="p is 1.5"),
]
