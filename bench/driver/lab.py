"""What the measurements of one run share: the settings, a private daemon and PyTorch's reference losses."""

import json
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from driver.forks import Forks
from driver.processes import CLIENT_PATH, BenchError, Process, output_of
from driver.workers import Workers, start_workers
from driver.workloads import Tolerances, Workload

# PyTorch's first import and its compiles are slow on a cold machine.
PYTORCH_PATIENCE = 180.0
WEIGHTS = {"alice": 1, "bob": 1, "carol": 3}  # The daemon's users, who connect with tokens.


@dataclass(frozen=True)
class Settings:
    device: str
    build: Path
    python: Path
    window: float
    windows: int
    patience: float

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")


@dataclass(frozen=True)
class Reference:
    version: str
    tensor_files: list[Path]  # One for each client.
    losses: list[list[float]]  # For each client, of each step.
    tolerances: Tolerances


class Lab:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        self.references: dict[str, Reference] = {}
        self.forks = Forks(settings.python, folder, PYTORCH_PATIENCE)
        self._folder = folder
        self._daemon: Process | None = None
        self._address = ""
        self._tokens: dict[str, str] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def daemon_address(self) -> str:
        """It starts the daemon, unless that is running."""
        if not self._daemon:
            self._start_daemon()
        return self._address

    def client_of(self, user: str) -> dict[str, str]:
        """The environment of one of that user's clients."""
        address = self.daemon_address()
        if user not in self._tokens:
            self._tokens[user] = self._control("token", "create", user)
        return {"TENSORD_ADDRESS": address, "TENSORD_TOKEN": self._tokens[user]}

    def device_seconds(self) -> dict[str, float]:
        """Of each user, so far."""
        users = json.loads(self._control("status", "--json"))["users"]
        return {user["name"]: user["device_seconds"] for user in users}

    def _control(self, *words: str) -> str:
        return output_of(self.settings.build / "bin/tensorctl", "--address", self.daemon_address(), *words)

    def start_python(self, user: str, command: Sequence[object]) -> Process:
        """A module of peer/ that needs no PyTorch, as that user's client."""
        environment = {**CLIENT_PATH, **self.client_of(user), "OPENBLAS_NUM_THREADS": "1"}
        return Process(f"{user}'s client", [self.settings.python, "-m", *command], environment)

    def fork(self, name: str, command: Sequence[object], environment: Mapping[str, str]) -> Process:
        """A module of peer/, with PyTorch imported already."""
        return Process(name, command, environment, self.forks.launch)

    def fork_workers(
        self, commands: Sequence[Sequence[object]], environment: Mapping[str, str]
    ) -> AbstractContextManager[Workers]:
        return start_workers(commands, environment, PYTORCH_PATIENCE, self.forks.launch)

    def start_clients(self, arguments: Sequence[Sequence[object]]) -> AbstractContextManager[Workers]:
        """A bench_client for each list of arguments."""
        commands = [[self.settings.build / "bin/bench_client", *words] for words in arguments]
        return start_workers(commands, {"TENSORD_ADDRESS": self.daemon_address()}, self.settings.patience)

    def _start_daemon(self) -> None:
        """Each daemon begins with empty caches, the CUDA driver's among them."""
        folder = self.new_folder()
        self._address = f"unix:{folder}/socket"
        self._tokens = {}
        sections = [
            f"[user {user}]\nweight = {weight}\ninteractive = true\n" for user, weight in WEIGHTS.items()
        ]
        (folder / "config").write_text("".join(sections))
        command = [
            self.settings.build / "bin/tensord",
            "--config",
            folder / "config",
            "--listen",
            self._address,
            "--state-dir",
            folder / "state",
        ]
        for device in sorted({"cpu:0", self.settings.device}):
            command += ["--device", device]
        self._daemon = Process("the daemon", command, {"CUDA_CACHE_PATH": str(folder / "driver-cache")})
        try:
            self._daemon.wait_for_log("tensord: ready", time.monotonic() + self.settings.patience)
        except BenchError:
            self.kill_daemon()
            raise

    def stop_daemon(self) -> None:
        """Fails unless it stops cleanly, but it is gone either way."""
        daemon, self._daemon = self._daemon, None
        if daemon:
            with daemon:
                daemon.signal(signal.SIGTERM)
                daemon.wait(time.monotonic() + self.settings.patience)

    def kill_daemon(self) -> list[str]:
        """Returns the end of its log."""
        daemon, self._daemon = self._daemon, None
        if not daemon:
            return []
        with daemon:
            return daemon.log().splitlines()[-20:]


def make_reference(lab: Lab, workload: Workload, clients: int) -> Reference:
    """PyTorch runs on the CPU, unless the GPU's rounding is a part of the workload."""
    settings, folder = lab.settings, lab.new_folder()
    tolerances = workload.tolerances(on_gpu=settings.on_gpu)
    device = settings.device if workload.rounds_on_gpu else "cpu"
    arguments = [workload.name, clients, max(tolerances) + 1, device, folder, *["tensors"] * workload.in_c]
    with lab.fork("PyTorch", ["peer.reference", *arguments], {}) as process:
        process.wait(time.monotonic() + PYTORCH_PATIENCE)
    files = [folder / f"{seed}.tensors" for seed in range(clients) if workload.in_c]
    written = json.loads((folder / "reference.json").read_text())
    return Reference(tensor_files=files, tolerances=tolerances, **written)
