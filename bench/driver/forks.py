"""Starts the workers that need PyTorch, as forks of one Python that has imported it: peer/forks.py."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from driver.processes import CLIENT_PATH, BenchError, Process

KILLED = b"-9"  # Stands for any end that left no time to give a status.


class Fork:
    """What `Process` uses of `subprocess.Popen`."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._received = b""
        self.returncode: int | None = None
        while b"\n" not in self._received:
            if not self._receive():
                raise BenchError("a worker could not be forked")
        self.pid = int(self._received.split()[0])

    def _receive(self) -> bool:
        data = self._connection.recv(64)
        self._received += data
        return bool(data)

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            self._connection.settimeout(None if timeout is None else max(timeout, 1e-3))
            try:
                while self._receive():
                    pass
            except TimeoutError:
                raise subprocess.TimeoutExpired("a fork", timeout or 0) from None
            self._connection.close()
            self.returncode = int([*self._received.split(), KILLED][1])
        return self.returncode


class Forks:
    def __init__(self, python: Path, folder: Path, patience: float) -> None:
        self._python, self._socket, self._patience = python, folder / "forks", patience
        self._server: Process | None = None
        self._ready = False
        self._settling = threading.Lock()

    def start(self, modules: Sequence[str]) -> None:
        command = [self._python, "-m", "peer.forks", self._socket, *modules]
        self._server = Process("PyTorch, which `scripts/setup bench` installs,", command, CLIENT_PATH)

    def settle(self) -> None:
        """Waits for the imports to end."""
        with self._settling:
            if self._server and not self._ready:
                self._server.receive(time.monotonic() + self._patience)
                self._ready = True

    def close(self) -> None:
        with self._server or nullcontext():
            self._server = None

    def launch(self, command: Sequence[str], environment: Mapping[str, str], streams: Sequence[int]) -> Fork:
        """The command is a module and its arguments."""
        self.settle()
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(self._patience)
        connection.connect(str(self._socket))
        socket.send_fds(connection, [json.dumps([command, environment]).encode()], streams)
        return Fork(connection)
