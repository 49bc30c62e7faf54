"""Child processes that end with their `with` block, and waits for them that end too."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Protocol, Self

BENCH_FOLDER = Path(__file__).resolve().parents[1]
CLIENT_PATH = {"PYTHONPATH": str(BENCH_FOLDER.parent / "client/python")}


class BenchError(Exception):
    """A measurement failed. The others can go on."""


class Child(Protocol):
    pid: int

    def wait(self, timeout: float | None = None) -> int: ...


# From a command, more environment and the three standard streams: the leader of a new process group.
Launch = Callable[[Sequence[str], Mapping[str, str], Sequence[int]], Child]


def execute(command: Sequence[str], environment: Mapping[str, str], streams: Sequence[int]) -> Child:
    return subprocess.Popen(
        command,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        cwd=BENCH_FOLDER,
        env={**os.environ, **environment},
        process_group=0,
    )


class Process:
    """A child with pipes for its input and output, a log of its errors, and a process group of its own."""

    def __init__(
        self, name: str, command: Sequence[object], environment: Mapping[str, str], launch: Launch = execute
    ) -> None:
        self.name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self._unread = b""
        (its_input, our_input), (our_output, its_output) = os.pipe(), os.pipe()
        self._input, self._output = FileIO(our_input, "w"), FileIO(our_output)
        with FileIO(its_input), FileIO(its_output, "w"):
            streams = [its_input, its_output, self._log.fileno()]
            self._child = launch([str(word) for word in command], environment, streams)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signal(signal.SIGKILL)
        self._child.wait()
        for file in (self._input, self._output, self._log):
            file.close()

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def log(self) -> str:
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def failure(self, what: str) -> BenchError:
        return BenchError("\n".join([f"{self.name} {what}", *self.log().splitlines()[-20:]]))

    def send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # The next receive() says why.
            self._input.write(f"{line}\n".encode())

    def close_input(self) -> None:
        self._input.close()

    def receive(self, deadline: float) -> str:
        while b"\n" not in self._unread:
            if not select.select([self._output], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise self.failure("did not answer in time")
            data = self._output.read(1 << 16)
            if not data:
                self.wait(deadline)
                raise self.failure("exited without answering")
            self._unread += data
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode()

    def wait(self, deadline: float) -> None:
        """Waits for a clean exit."""
        try:
            status = self._child.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise self.failure("did not finish in time") from None
        if status != 0:
            raise self.failure(f"exited with status {status}")

    def wait_for_log(self, text: str, deadline: float) -> None:
        while text not in self.log():
            with suppress(subprocess.TimeoutExpired):
                raise self.failure(f"exited with status {self._child.wait(0.01)}")
            if time.monotonic() > deadline:
                raise self.failure(f'did not say "{text}" in time')


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, timeout=30).stdout.strip()


@contextmanager
def under_mps() -> Iterator[dict[str, str]]:
    """Runs a private NVIDIA MPS daemon, and gives the environment that its clients need."""
    with tempfile.TemporaryDirectory(prefix="mps-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}

        def control(*arguments: str, request: bytes = b"") -> None:
            subprocess.run(
                ["nvidia-cuda-mps-control", *arguments],
                input=request,
                stdout=subprocess.DEVNULL,
                env={**os.environ, **environment},
                check=True,
                timeout=30,
            )

        control("-d")
        try:
            yield environment
        finally:
            control(request=b"quit\n")
