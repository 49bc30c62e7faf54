"""One user who keeps the device busy, and counts the work that gets done. See driver/calls.py.

usage: python -m peer.tenant DEVICE WORK CONNECTIONS PRIORITY

WORK is a key of `KINDS`. Each connection has its own tensors or its own job.
"""

import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

import tensord
from peer.calls import answer

LARGER = 5  # In each of a matmul's three sizes.
PROGRESS_PATIENCE_SECONDS = 5.0


class Feed:
    """One connection's work, with the times at which it was seen to get done."""

    threads = 1

    def __init__(self) -> None:
        self.times: list[float] = []
        self.totals: list[int] = []
        self.stopping = threading.Event()
        self._noting = threading.Lock()

    def note(self, done: int) -> None:
        with self._noting:
            self.totals.append(done + (self.totals[-1] if self.totals else 0))
            self.times.append(time.monotonic())

    def done_between(self, start: float, end: float) -> float:
        with self._noting:
            before, after = np.interp([start, end], self.times, self.totals)
        return float(after - before)

    def keep_busy(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        self.stopping.set()


class Matmuls(Feed):
    threads = 2  # While one waits for its result, the other's calls are queued behind it.

    def __init__(self, td: tensord.Client, size: int, burst: int) -> None:
        super().__init__()
        self._burst = burst
        self._operands = left, right = td.ops.rand([size, size]), td.ops.rand([size, size])
        self._expected = float(td.ops.sum(td.ops.sum(left, 0) * td.ops.sum(right, 1)))
        self._multiply = td.program(lambda a, b: td.ops.sum(a @ b))
        self._send_and_check(1)

    def _send_and_check(self, count: int) -> None:
        totals = [self._multiply(*self._operands) for _ in range(count)]
        if not math.isclose(total := float(totals[-1]), self._expected, rel_tol=1e-3):
            raise ValueError(f"a product's sum is {total}, expected {self._expected}")

    def keep_busy(self) -> None:
        while not self.stopping.is_set():
            self._send_and_check(self._burst)
            self.note(self._burst)


class Training(Feed):
    def __init__(self, td: tensord.Client, widths: Sequence[int], batch: int, flush_every: int) -> None:
        super().__init__()
        parameters = {}
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            parameters[f"{layer}.weight"] = td.ops.randn([outputs, inputs]) / math.sqrt(inputs)
            parameters[f"{layer}.bias"] = td.ops.zeros([outputs])

        def loss(
            weights: Mapping[str, tensord.Tensor], x: tensord.Tensor, y: tensord.Tensor
        ) -> tensord.Tensor:
            for layer in range(len(widths) - 1):
                x = td.ops.relu(x) if layer else x
                x = td.ops.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
            return td.ops.cross_entropy(x, y)

        self.job = td.create_job(loss, parameters, {"kind": "adamw", "lr": 3e-4})
        data = td.dataset(td.ops.rand([batch, widths[0]]), td.ops.randint(0, widths[-1], [batch]))
        self._run = partial(self.job.run, data, steps=10**9, batch_size=batch, flush_every=flush_every)

    def keep_busy(self) -> None:
        step = self.job.status().step
        self._run()
        for status in self.job.watch():
            if status.step > step:
                self.note(status.step - step)
                step = status.step

    def stop(self) -> None:
        self.job.cancel()


def on_cpu(td: tensord.Client) -> bool:
    return td.device.startswith("cpu")


def matmul_size(td: tensord.Client) -> int:
    """About the least that fills the device."""
    return 384 if on_cpu(td) else 2048


KINDS: dict[str, Callable[[tensord.Client, int], Feed]] = {
    "matmuls": lambda td, connections: Matmuls(
        td, matmul_size(td), max(16 // connections, 2 if on_cpu(td) else 4)
    ),
    "large-matmuls": lambda td, _: Matmuls(td, LARGER * matmul_size(td), 1),
    "wide-mlp": lambda td, _: Training(td, [784, 1024, 1024, 10], 256 if on_cpu(td) else 16384, 1),
    "mlp": lambda td, _: Training(td, [784, 512, 512, 10], 128, 1 if on_cpu(td) else 100),
}


class Tenant:
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds = feeds
        self._pool = ThreadPoolExecutor(sum(feed.threads for feed in feeds))
        self._running: list[Future[None]] = []

    def _await_progress(self, after: float) -> bool:
        """Whether every connection gets something done in time. It raises what has stopped any."""
        while not all(feed.times and feed.times[-1] > after for feed in self._feeds):
            for future in filter(Future.done, self._running):
                raise future.exception() or RuntimeError("the work has ended by itself")
            if time.monotonic() > after + PROGRESS_PATIENCE_SECONDS:
                return False
            time.sleep(0.005)
        return True

    def start(self) -> None:
        now = time.monotonic()
        for feed in self._feeds:
            feed.stopping.clear()
            self._running += [self._pool.submit(feed.keep_busy) for _ in range(feed.threads)]
        if not self._await_progress(now):
            raise TimeoutError(f"a connection got nothing done in {PROGRESS_PATIENCE_SECONDS} s")

    def rate(self, start: float, end: float) -> float:
        """Matmuls or steps a second. What was under way at either end counts in proportion."""
        self._await_progress(end)
        return sum(feed.done_between(start, end) for feed in self._feeds) / (end - start)

    def stop(self) -> None:
        with ThreadPoolExecutor(len(self._feeds)) as pool:
            list(pool.map(lambda feed: feed.stop(), self._feeds))
        while self._running:
            self._running.pop().result()


def main() -> None:
    device, work, connections, priority = sys.argv[1:]
    with ExitStack() as stack:

        def make_feed() -> Feed:
            td = stack.enter_context(tensord.connect(device=device, priority=priority))
            feed = KINDS[work](td, int(connections))
            if isinstance(feed, Training):
                stack.callback(feed.job.delete)
            return feed

        answer(lambda: Tenant([make_feed() for _ in range(int(connections))]))


if __name__ == "__main__":
    main()
