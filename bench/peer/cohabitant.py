"""A PyTorch process that answers requests, trains, or does both on two streams. See driver/calls.py.

usage: python -m peer.cohabitant DEVICE WORKLOAD
"""

import copy
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from peer.arrivals import Requester, time_requests
from peer.calls import answer, call_is_waiting
from peer.graphed import Graphed
from peer.workloads import Case, make_case, make_served_case, make_step, move_case, next_token

HIGHEST_PRIORITY = -5
STEPS_IN_FLIGHT = 2
MULTIPROCESSOR_GROUP = 8  # A green context has a multiple of this many.


def succeeded(returned: tuple[Any, ...]) -> Any:
    status, value, *_ = returned
    if int(status) != 0:
        raise RuntimeError(f"the CUDA driver returned {status!r}")
    return value


def fenced_stream(spared: int) -> torch.cuda.Stream:
    """A stream of a green context, whose kernels leave at least that many multiprocessors to others."""
    from cuda.bindings import driver

    index = torch.cuda.current_device()
    allowed = torch.cuda.get_device_properties(index).multi_processor_count - spared
    device = succeeded(driver.cuDeviceGet(index))
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    everything = succeeded(driver.cuDeviceGetDevResource(device, kind))
    count = allowed - allowed % MULTIPROCESSOR_GROUP
    parts = succeeded(driver.cuDevSmResourceSplitByCount(1, everything, 0, count))
    description = succeeded(driver.cuDevResourceGenerateDesc([parts[0]], 1))
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    context = succeeded(driver.cuGreenCtxCreate(description, device, flags))
    stream = succeeded(
        driver.cuGreenCtxStreamCreate(context, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    )
    return torch.cuda.ExternalStream(int(stream))


def train_on_gpu(step: Graphed, seconds: float) -> float:
    """Steps a second. The next step is always queued behind the one that runs."""
    in_flight: deque[torch.cuda.Event] = deque()
    count, start = 0, time.monotonic()
    with torch.cuda.stream(step.stream):
        while time.monotonic() - start < seconds:
            step()
            count += 1
            in_flight.append(step.stream.record_event())
            if len(in_flight) == STEPS_IN_FLIGHT:
                in_flight.popleft().synchronize()
    step.stream.synchronize()
    return count / (time.monotonic() - start)


def train_on_cpu(step: Callable[[], torch.Tensor], seconds: float) -> float:
    count, start = 0, time.monotonic()
    while time.monotonic() - start < seconds:
        step()
        count += 1
    return count / (time.monotonic() - start)


class Cohabitant(Requester):
    def __init__(self, device: str, workload: str) -> None:
        self._device, self._workload = device, workload
        self._on_gpu = device.startswith("cuda")
        self._case: Case | None = None
        super().__init__(lambda: None, spins=self._on_gpu)
        if self._on_gpu:
            torch.cuda.set_device(device)

    def prepare_requests(self, urgent: bool) -> None:
        """The prompt is on the device already, and the answer stays there."""
        model, prompts = make_served_case(self._workload, self._device)
        model, prompt = (x.to(self._device if self._on_gpu else "cpu") for x in (model, prompts[:1]))

        def infer() -> torch.Tensor:
            with torch.no_grad():
                return next_token(model, prompt)

        def replay() -> None:
            graph()
            graph.stream.synchronize()

        if self._on_gpu:
            graph = Graphed(infer, torch.cuda.Stream(priority=HIGHEST_PRIORITY if urgent else 0))
        self._request = replay if self._on_gpu else infer
        self._request()

    def prepare_training(self, spared_multiprocessors: int) -> None:
        self._case = self._case or move_case(make_case(self._workload, 0, self._device), self._device)
        # A parameter's gradient stays bound to the stream that first made it, so each graph has its own.
        self._step = make_step(copy.deepcopy(self._case), capturable=self._on_gpu)
        if self._on_gpu:
            stream = fenced_stream(spared_multiprocessors) if spared_multiprocessors else torch.cuda.Stream()
            with torch.cuda.stream(torch.cuda.current_stream()):  # The requests' stream stays current.
                self._step = Graphed(self._step, stream)
        self.train(1e-3)

    def train(self, seconds: float) -> float:
        step = self._step
        return train_on_gpu(step, seconds) if isinstance(step, Graphed) else train_on_cpu(step, seconds)

    def train_beside_requests(self, seconds: float, per_second: float) -> float:
        with ThreadPoolExecutor(1) as pool:
            rate = pool.submit(self.train, seconds)
            self._latencies = time_requests(
                self._request, per_second, spins=self._spins, ended=lambda: call_is_waiting() or rate.done()
            )
        return rate.result()


if __name__ == "__main__":
    answer(lambda: Cohabitant(*sys.argv[1:]))
