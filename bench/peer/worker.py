"""One PyTorch process of the benchmark. driver/workers.py describes the exchange.

usage: python -m peer.worker WORKLOAD SEED DEVICE THREADS [compile] [graph]
"""

import os
import sys
import time
from collections.abc import Callable

import torch

from peer.workloads import make_case, make_step

# Replays are issued far faster than they run. Waiting this often keeps a window close to its length.
STEPS_IN_FLIGHT = 100
STEPS_BEFORE_CAPTURE = 3


class GraphedStep:
    """A step as a CUDA graph. It keeps the step, whose tensors the graph refers to only by address."""

    def __init__(self, step: Callable[[], torch.Tensor]) -> None:
        self.step = step
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_stream(stream)
        for _ in range(STEPS_BEFORE_CAPTURE):
            step()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.loss = step()

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.loss


def measure(step: Callable[[], torch.Tensor], start: float, amount: float, unit: str) -> str:
    count = 0
    while True:
        loss = step()
        count += 1
        if (count if unit == "times" else time.monotonic() - start) >= amount:
            last_loss = loss.item()  # It is copied on the steps' stream, so this waits for all of them.
            return f"{count} {start} {time.monotonic()} {last_loss}"
        if count % STEPS_IN_FLIGHT == 0:
            loss.item()


def main() -> None:
    workload, seed, device, threads, *features = sys.argv[1:]
    # Whatever PyTorch and its compilers print goes to the log.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_num_threads(int(threads))

    start = time.monotonic()
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    else:
        device = "cpu"
    case = make_case(workload, int(seed), device)
    step = make_step(case, compiled="compile" in features, capturable="graph" in features)
    if "graph" in features:
        step = GraphedStep(step)
    print(measure(step, start, 1, "times"), file=replies)

    for line in sys.stdin:
        amount, unit = line.split()
        print(measure(step, time.monotonic(), float(amount), unit), file=replies)


if __name__ == "__main__":
    main()
