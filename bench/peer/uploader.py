"""Copies 1 GiB to or from a device again and again. driver/workers.py describes the exchange.

usage: python -m peer.uploader DEVICE upload|download HOW

HOW is ordinary or shared for tensord's arrays, and pageable or pinned for PyTorch's. The last number of each
copy is checked, which also waits for it.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import tensord
from peer.rounds import Repeat, serve

NUMBERS = 1 << 28

Copy = Callable[[], int]


def repeat(copy: Copy, start: float, amount: float, unit: str) -> tuple[int, float, float, float]:
    count = 0
    while (count if unit == "times" else time.monotonic() - start) < amount:
        if (last := copy()) != NUMBERS - 1:
            raise ValueError(f"the last number is {last}, expected {NUMBERS - 1}")
        count += 1
    return count, start, time.monotonic(), 0


def download(array: Any, fill: Callable[[], object]) -> int:
    array[-1] = 0
    fill()
    return int(array[-1])


def by_tensord(numbers: NDArray[Any], device: str, direction: str, how: str) -> Copy:
    td = tensord.connect(device=device)
    array = numbers
    if how == "shared":
        array = td.shared_array(NUMBERS, "int32")
        array[:] = numbers
    if direction == "upload":
        return lambda: int(td.tensor(array)[-1])
    return partial(download, array, partial(td.tensor(array).numpy, out=array))


def by_pytorch(numbers: NDArray[Any], device: str, direction: str, how: str) -> Copy:
    host = torch.from_numpy(numbers).pin_memory() if how == "pinned" else torch.from_numpy(numbers)
    tensor = host.to(device if device.startswith("cuda") else "cpu", copy=True)
    if direction == "upload":
        return lambda: int(tensor.copy_(host)[-1])
    return partial(download, host, partial(host.copy_, tensor))


def prepare(device: str, direction: str, how: str) -> Repeat:
    system = by_tensord if how in ("ordinary", "shared") else by_pytorch
    return partial(repeat, system(np.arange(NUMBERS, dtype=np.int32), device, direction, how))


if __name__ == "__main__":
    serve(partial(prepare, *sys.argv[1:]))
