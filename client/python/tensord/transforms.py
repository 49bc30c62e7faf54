"""Transforms for `Job.run`. They run on the device, and the random ones draw for each sample.

Each changes one column of images, whose last two dimensions are the height and the width: the part of the
batch at `column`, or if that is a string, that key of the batch's first part.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .batches import as_batch
from .errors import invalid
from .model import Transform
from .ops import Ops
from .tensor import Tensor

__all__ = ["compose", "normalize", "random_crop", "random_flip"]


def _on_column(name: str, column: int | str, change: Callable[[Ops, Tensor], Tensor]) -> Transform:
    def changed(images: object) -> Tensor:
        if not isinstance(images, Tensor):
            raise invalid(f"{name}: column {column!r} is {type(images).__name__}, expected a tensor")
        return change(Ops(images._session), images)

    def transform(*batch: Any) -> tuple[Any, ...]:
        parts = list(batch)
        if isinstance(column, int) and -len(parts) <= column < len(parts):
            parts[column] = changed(parts[column])
        elif isinstance(column, str) and parts and isinstance(parts[0], Mapping) and column in parts[0]:
            parts[0] = {**parts[0], column: changed(parts[0][column])}
        else:
            raise invalid(f"{name}: the batch has no column {column!r}")
        return tuple(parts)

    return transform


def random_crop(
    size: int | Sequence[int], padding: int = 0, *, fill: float = 0, column: int | str = 0
) -> Transform:
    """Pads every side with `fill`, and takes a window of `size` (a number, or height and width) anywhere."""
    sizes = [size, size] if isinstance(size, int) else list(size)
    if len(sizes) != 2 or min(sizes) < 1 or padding < 0:
        raise invalid(f"random_crop: got the size {size} and the padding {padding}, expected positive ones")

    return _on_column("random_crop", column, lambda ops, x: ops.random_crop(x, sizes, padding, fill))


def random_flip(p: float = 0.5, *, dim: int = -1, column: int | str = 0) -> Transform:
    """Mirrors an image with the probability `p`: left to right, or with `dim=-2` upside down."""
    if not 0 <= p <= 1:
        raise invalid(f"random_flip: got the probability {p}, expected one from 0 to 1")

    return _on_column("random_flip", column, lambda ops, x: ops.random_flip(x, p, dim))


def normalize(
    mean: float | Sequence[float], std: float | Sequence[float], *, column: int | str = 0
) -> Transform:
    """(x - mean) / std, by a number or one for each channel (dimension 1). uint8 is first scaled to 0..1."""
    means, deviations = np.ravel(mean).astype(np.float64), np.ravel(std).astype(np.float64)
    if not deviations.all():
        raise invalid("normalize: a standard deviation is 0")

    def standardize(ops: Ops, images: Tensor) -> Tensor:
        shape = images.shape
        dtype = images.dtype if "float" in images.dtype else "float32"

        def by_channel(values: Any) -> Tensor | float:
            if len(values) == 1:
                return float(values[0])
            if shape[1:2] != [len(values)]:
                raise invalid(f"normalize: got {len(values)} channels' statistics for the shape {shape}")
            return images._session.upload(values.reshape(-1, *[1] * (len(shape) - 2)), dtype, images.device)

        scaled = ops.cast(images, dtype) / 255 if images.dtype == "uint8" else ops.cast(images, dtype)
        return (scaled - by_channel(means)) / by_channel(deviations)

    return _on_column("normalize", column, standardize)


def compose(*transforms: Transform) -> Transform:
    """One after the other."""

    def transform(*batch: Any) -> tuple[Any, ...]:
        for each in transforms:
            batch = as_batch(each(*batch))
        return batch

    return transform
