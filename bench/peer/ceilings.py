"""Prints, as JSON, the FLOPs a second of large matmuls in each precision and the bytes a second of a copy.

usage: python -m peer.ceilings DEVICE
"""

import json
import sys
import time
from collections.abc import Callable

import torch

TRIALS = 5
COPIED_FLOATS = 1 << 27


def best_seconds(work: Callable[[], torch.Tensor], repeats: int) -> float:
    def trial() -> float:
        start = time.monotonic()
        for _ in range(repeats):
            result = work()
        result.view(-1)[0].item()
        return (time.monotonic() - start) / repeats

    return min(trial() for _ in range(TRIALS))


def matmul_rate(size: int, dtype: torch.dtype, repeats: int) -> float:
    left, right = torch.randn(2, size, size, dtype=dtype)
    return 2 * size**3 / best_seconds(lambda: left @ right, repeats)


def main() -> None:
    on_gpu = sys.argv[1].startswith("cuda")
    torch.set_default_device(sys.argv[1] if on_gpu else "cpu")
    source, target = torch.ones(2, COPIED_FLOATS)
    ceilings = {
        "bytes": 2 * source.nbytes / best_seconds(lambda: target.copy_(source), 8 if on_gpu else 1),
        "float32": matmul_rate(8192 if on_gpu else 2048, torch.float32, 1),
    }
    if on_gpu:
        ceilings["bf16"] = matmul_rate(8192, torch.bfloat16, 8)
        torch.set_float32_matmul_precision("high")
        ceilings["tf32"] = matmul_rate(8192, torch.float32, 4)
    print(json.dumps(ceilings), flush=True)


if __name__ == "__main__":
    main()
