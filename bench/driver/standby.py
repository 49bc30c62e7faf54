"""Keeps one Python ready, so that importing PyTorch overlaps with what the worker before it prepares."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from driver.processes import BENCH_FOLDER, Process
from driver.workers import Workers


class Standby:
    def __init__(self, python: Path, patience: float) -> None:
        self._python, self._patience = python, patience
        self._spare: Process | None = None
        self._ready = False

    def start(self) -> Process:
        if not self._spare:
            environment = {"PYTHONPATH": str(BENCH_FOLDER.parent / "client/python")}
            self._spare = Process("the client", [self._python, "-m", "peer.standby"], environment)
            self._ready = False
        return self._spare

    def settle(self) -> None:
        """Waits for the imports to end, as they would disturb a timed window."""
        if self._spare and not self._ready:
            self._ready = True
            self._spare.receive(time.monotonic() + self._patience)

    def close(self) -> None:
        with self._spare or nullcontext():
            self._spare = None

    @contextmanager
    def worker(
        self, module: str, arguments: Sequence[object], environment: Mapping[str, str]
    ) -> Iterator[Workers]:
        with self.start() as process:
            try:
                self.settle()
            finally:
                self._spare = None
            process.send(json.dumps([module, [str(word) for word in arguments], environment]))
            self.start()
            workers = Workers([process], self._patience)
            yield workers
            workers.finish()
