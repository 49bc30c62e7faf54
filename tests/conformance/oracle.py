"""What PyTorch says of a variant, and whether our results agree."""

from collections.abc import Callable
from typing import Any

import torch
from rows import HALVES, Row
from variants import Variant

import tensord

REFUSALS = (RuntimeError, TypeError, ValueError, IndexError)
# Both relative and absolute.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def function_of(row: Row) -> Callable[..., Any]:
    if row.oracle:
        return row.oracle
    modules = (torch.nn.functional, torch.linalg, torch)
    if row.op in ("matmul", "diagonal", "unique"):  # torch.linalg's take fewer arguments.
        modules = modules[::-1]
    found = [getattr(module, row.op) for module in modules if callable(getattr(module, row.op, None))]
    assert found, f"PyTorch has no {row.op}: give the row an oracle"
    return found[0]  # type: ignore[no-any-return]


def answer(row: Row, variant: Variant, tensors: list[torch.Tensor], listed: bool = False) -> list[Any]:
    args, kwargs = variant.filled([tensor.clone() for tensor in tensors])
    results = function_of(row)(*args, **kwargs)
    return (
        list(results) if isinstance(results, tuple) or (listed and isinstance(results, list)) else [results]
    )


def _widened(row: Row, variant: Variant, wide: torch.dtype, listed: bool) -> list[Any]:
    pairs = zip(variant.tensors, variant.recipes, strict=True)
    return answer(row, variant, [x if recipe.dtype else x.to(wide) for x, recipe in pairs], listed)


def expect(row: Row, variant: Variant, listed: bool) -> list[Any] | Exception:
    """The results, or why we must refuse."""
    try:
        results = answer(row, variant, variant.tensors, listed)
    except REFUSALS as refusal:
        if variant.dtype not in row.wider:
            return refusal
        for wide in [torch.float32] if variant.dtype in HALVES else [torch.int64, torch.float64]:
            try:
                results = _widened(row, variant, wide, listed)
            except REFUSALS:
                continue
            same_kind = wide.is_floating_point == variant.dtype.is_floating_point
            return [x.to(variant.dtype) if same_kind and x.dtype == wide else x.tolist() for x in results]
        return refusal
    if variant.dtype not in HALVES:
        return results
    # We round once, and PyTorch's half kernels may round at every step.
    try:
        precise = _widened(row, variant, torch.float32, listed)
    except REFUSALS:
        return results
    return [
        y.to(x.dtype) if isinstance(x, torch.Tensor) and x.dtype in HALVES and x.shape == y.shape else x
        for x, y in zip(results, precise, strict=True)
    ]


def download(tensor: tensord.Tensor) -> torch.Tensor:
    return torch.from_numpy(tensor.numpy()).to(getattr(torch, tensor.dtype))


def compare(ours: torch.Tensor, expected: Any, scale: float = 1, dtype: torch.dtype = torch.float64) -> None:
    """The tolerance is that of the result's dtype or of `dtype`, whichever is larger."""
    if not isinstance(expected, torch.Tensor):
        expected = torch.tensor(expected, dtype=torch.float64 if ours.is_floating_point() else None)
        expected = expected.to(ours.dtype).reshape(ours.shape if not ours.numel() else expected.shape)
    tolerance = (
        scale * max(TOLERANCES[ours.dtype], TOLERANCES.get(dtype, 0)) if ours.is_floating_point() else 0
    )
    try:
        torch.testing.assert_close(ours, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as mismatch:
        shown = "\n".join(
            f"{who} {x.flatten()[:12].tolist()}" for who, x in [("ours", ours), ("not ", expected)]
        )
        raise AssertionError(f"{mismatch}\n{shown}".replace("\n\n", "\n")) from None
