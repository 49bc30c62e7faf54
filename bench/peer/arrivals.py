"""Requests, timed alike for every system. It needs no PyTorch."""

import gc
import time
from collections.abc import Callable

from peer.calls import call_is_waiting


def time_requests(
    request: Callable[[], object],
    per_second: float,
    *,
    spins: bool,
    ended: Callable[[], bool] = call_is_waiting,
) -> list[float]:
    """The seconds from when each request is due to its result, so a late one counts against those behind it.

    A client that `spins` keeps its core between requests, and is spared the time that waking takes.
    """
    gc.freeze()  # Walking all of PyTorch's objects would hold up a request.
    latencies: list[float] = []
    start = time.monotonic()
    while not ended():
        due = start + len(latencies) / per_second
        while (remaining := due - time.monotonic()) > 0:
            if not spins:
                time.sleep(remaining)
            elif ended():  # Its system call also lets another thread have the interpreter.
                return latencies
        request()
        latencies.append(time.monotonic() - due)
    return latencies


class Requester:
    """The calls of a worker that makes requests."""

    def __init__(self, request: Callable[[], object], *, spins: bool) -> None:
        self._request, self._spins = request, spins
        self._latencies: list[float] = []

    def make_requests(self, per_second: float) -> None:
        """Goes on until the next call."""
        self._latencies = time_requests(self._request, per_second, spins=self._spins)

    def make_spaced_requests(self, pause: float) -> None:
        """With a pause after each, so that they never queue. Goes on until the next call."""
        self._latencies = []
        while not call_is_waiting():
            time.sleep(pause)
            start = time.monotonic()
            self._request()
            self._latencies.append(time.monotonic() - start)

    def latencies(self) -> list[float]:
        return self._latencies
