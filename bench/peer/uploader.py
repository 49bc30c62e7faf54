"""Copies 1 GiB to a device again and again. driver/workers.py describes the exchange.

usage: python -m peer.uploader DEVICE HOW

HOW is tensord, or for PyTorch pageable or pinned. Each copy is waited for by reading its last number.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import tensord
from peer.rounds import Repeat, serve

NUMBERS = 1 << 28


def repeat(
    upload: Callable[[], int], start: float, amount: float, unit: str
) -> tuple[int, float, float, float]:
    count = 0
    while (count if unit == "times" else time.monotonic() - start) < amount:
        if (last := upload()) != NUMBERS - 1:
            raise ValueError(f"the last number is {last}, expected {NUMBERS - 1}")
        count += 1
    return count, start, time.monotonic(), 0


def prepare(device: str, how: str) -> Repeat:
    array = np.arange(NUMBERS, dtype=np.int32)
    if how == "tensord":
        td = tensord.connect(device=device)
        return partial(repeat, lambda: int(td.tensor(array)[-1]))
    source = torch.from_numpy(array).pin_memory() if how == "pinned" else torch.from_numpy(array)
    target = torch.empty_like(source, device=device if device.startswith("cuda") else "cpu")
    return partial(repeat, lambda: int(target.copy_(source)[-1]))


if __name__ == "__main__":
    serve(partial(prepare, *sys.argv[1:]))
