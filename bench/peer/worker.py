"""One PyTorch process of the benchmark. driver/workers.py describes the exchange.

usage: python -m peer.worker WORKLOAD SEED DEVICE THREADS [compile] [graph]
"""

import math
import sys
import time
from collections.abc import Callable

import torch

from peer.graphed import Graphed
from peer.rounds import Repeat, serve
from peer.workloads import make_case, make_step, move_case

# Replays are issued far faster than they run. Waiting this often keeps a window close to its length.
STEPS_IN_FLIGHT = 100


class Stepping:
    def __init__(self, step: Callable[[], torch.Tensor]) -> None:
        self._step = step
        self._rate = 0.0  # Of the latest round.

    def __call__(self, start: float, amount: float, unit: str) -> tuple[int, float, float, float]:
        """Slow steps are waited for once a window's worth of them has been issued."""
        count, in_flight = 0, min(math.ceil(amount * self._rate) + 1, STEPS_IN_FLIGHT)
        while True:
            loss = self._step()
            count += 1
            if count % in_flight == 0:
                loss.item()
            if (count if unit == "times" else time.monotonic() - start) >= amount:
                last_loss = loss.item()  # It is copied on the steps' stream, so this waits for all of them.
                end = time.monotonic()
                self._rate = count / (end - start)
                return count, start, end, last_loss


def main() -> None:
    workload, seed, device, threads, *features = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch._inductor.config.compile_threads = int(threads)

    def prepare() -> Repeat:
        case = move_case(make_case(workload, int(seed), device), device)
        torch.backends.cudnn.benchmark = case.channels_last
        step = make_step(case, compiled="compile" in features, capturable="graph" in features)
        return Stepping(Graphed(step, torch.cuda.Stream()) if "graph" in features else step)

    serve(prepare)


if __name__ == "__main__":
    main()
