"""QR. The factors' signs are free, so the rows check what the factors are for."""

from typing import Any

import torch
from rows import FLOAT32, FLOATS, Recipe, Row, T, invalid, row

ROUNDING = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
FLOAT64 = (torch.float64,)


def factors(result: list[torch.Tensor], a: torch.Tensor, mode: str = "reduced") -> None:
    rounding = ROUNDING[a.dtype]
    q, r, a = (x.double() for x in (*result, a))
    assert torch.equal(r, r.triu()), "R is not upper triangular"
    scale = a.abs().max().item() if a.numel() else 0
    if mode == "r":
        torch.testing.assert_close(r.mT @ r, a.mT @ a, rtol=0, atol=rounding * scale**2 * a.shape[-2])
        return
    torch.testing.assert_close(q @ r, a, rtol=0, atol=rounding * scale)
    identity = torch.eye(q.shape[-1], dtype=q.dtype).expand(*q.shape[:-2], -1, -1)
    torch.testing.assert_close(q.mT @ q, identity, rtol=0, atol=rounding)


def qr(a: Recipe, *mode: str, **keywords: Any) -> Row:
    return row("qr", a, *mode, **{"check": factors, "dtypes": FLOAT32, "grad": 0, **keywords})


def differentiable_r(a: torch.Tensor, mode: str) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.linalg.qr(a.detach(), mode).Q, torch.linalg.qr(a).R


def of_rank_one(a: torch.Tensor) -> torch.Tensor:
    return a[..., :1] * a[..., :1, :]


MODES = ["reduced", "complete", "r"]
SHAPES = [(5, 5), (2, 3, 7, 4), (3, 4, 7), (1, 1), (1, 5), (40, 1), (150, 90), (2, 90, 150), (50, 70, 45)]

ROWS = [
    qr(T(2, 6, 4), dtypes=FLOATS),
    qr(T(200, 130), dtypes=FLOAT64),
    qr(T(2, 600, 520), permuted=False),
    *(qr(T(*shape), mode) for shape in SHAPES for mode in MODES),
    *(qr(T(*shape), mode) for shape in [(0, 3, 2), (3, 0), (2, 0, 3)] for mode in MODES),
    *(qr(T(*shape, then=of_rank_one)) for shape in [(2, 6, 4), (100, 100)]),
    *(qr(T(*shape, then=torch.zeros_like)) for shape in [(2, 6, 4), (100, 100)]),
    *(qr(T(6, 4, low=-size, high=size)) for size in [1e-30, 1e30]),
    # Householder reflections give every library the same signs, on which the gradients depend.
    *(
        qr(T(*shape), dtypes=FLOAT64, grad=2, tolerance=100)
        for shape in [(2, 6, 4), (3, 3), (2, 3, 5), (4, 1)]
    ),
    qr(T(90, 70), dtypes=FLOAT64, grad=1, tolerance=100),
    qr(T(8, 3), grad=1),
    qr(T(3, 5), "complete", dtypes=FLOAT64, grad=1),
    qr(T(6, 3), "r", dtypes=FLOAT64, grad=1, oracle=differentiable_r),
    invalid("qr", T(3), error="at least 2 dimensions"),
    invalid("qr", T(3, 3), dtypes=(torch.int32,), error="floating"),
    invalid("qr", T(3, 3), "raw", error="mode"),
]
