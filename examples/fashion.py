"""Reads Fashion-MNIST for the other examples: grey pictures of ten kinds of clothing."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
MEAN, STD = 0.286, 0.353  # Of the training pixels, scaled to 0..1.


def load(split: str, count: int | None = None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The first `count` of "train" (60,000) or "test" (10,000): images [count, 1, 28, 28], and labels."""
    prefix = {"train": "train", "test": "t10k"}[split]
    images = _read(f"{prefix}-images-idx3-ubyte.gz", header=16).reshape(-1, 1, 28, 28)
    labels = _read(f"{prefix}-labels-idx1-ubyte.gz", header=8).astype(np.int64)
    return images[:count], labels[:count]


def _read(name: str, header: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)
