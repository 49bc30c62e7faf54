"""One PyTorch process of the benchmark. driver/workers.py describes the exchange.

usage: python -m peer.worker WORKLOAD SEED DEVICE THREADS [compile] [graph]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import torch

from peer.graphed import Graphed
from peer.rounds import Repeat, serve
from peer.workloads import make_case, make_step, move_case

# Replays are issued far faster than they run. Waiting this often keeps a window close to its length.
STEPS_IN_FLIGHT = 100


def measure(
    step: Callable[[], torch.Tensor], start: float, amount: float, unit: str
) -> tuple[int, float, float, float]:
    count = 0
    while True:
        loss = step()
        count += 1
        if (count if unit == "times" else time.monotonic() - start) >= amount:
            last_loss = loss.item()  # It is copied on the steps' stream, so this waits for all of them.
            return count, start, time.monotonic(), last_loss
        if count % STEPS_IN_FLIGHT == 0:
            loss.item()


def main() -> None:
    workload, seed, device, threads, *features = sys.argv[1:]
    torch.set_num_threads(int(threads))

    def prepare() -> Repeat:
        case = move_case(make_case(workload, int(seed), device), device)
        torch.backends.cudnn.benchmark = case.channels_last
        step = make_step(case, compiled="compile" in features, capturable="graph" in features)
        return partial(measure, Graphed(step, torch.cuda.Stream()) if "graph" in features else step)

    serve(prepare)


if __name__ == "__main__":
    main()
