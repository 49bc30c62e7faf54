"""The options and the daemon that the Python tests share."""

import gc
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytest

import tensord

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 120

pytest.register_assert_rewrite("ranks", "rig")

# Imports and tracing make objects by the million and little garbage, so the default of 700 wastes time.
gc.set_threshold(50_000)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu:0", help="the device under test, such as cuda:0")
    parser.addoption("--build", type=Path, default=ROOT / "build", help="a build folder or a bundle")


@pytest.fixture(scope="session")
def build(pytestconfig: pytest.Config) -> Path:
    return Path(pytestconfig.getoption("build")).resolve()


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> str:
    return str(pytestconfig.getoption("device"))


def other_than(device: str) -> str:
    return "cpu:1" if device == "cpu:0" else "cpu:0"


@pytest.fixture(scope="session")
def other(device: str) -> str:
    """The second device of the tests' daemons."""
    return other_than(device)


@pytest.fixture(scope="session")
def op_table(build: Path) -> dict[str, Any]:
    return {op["name"]: op for op in json.loads(subprocess.check_output([build / "bin/list-ops"]))}


class SharedDaemon:
    """One for each pytest process. A test that kills it fails alone, since the next one gets another."""

    def __init__(self, build: Path, device: str) -> None:
        self.binary, self.device = build / "bin/tensord", device
        other = other_than(device)
        # All the processes share the cache, so that each kernel is compiled once.
        self.flags = [f"--device={device}", f"--device={other}", f"--cache-dir={build / 'test-cache'}"]
        self.owner = self.start()

    def start(self) -> tensord.Client:
        return tensord.local(binary=self.binary, flags=[*self.flags, "--cpu-threads=2"])

    def delete_jobs(self) -> None:
        """They outlive their connection, and would otherwise go on into the next test."""
        with suppress(tensord.Error):
            jobs = list(filter(None, map(self.owner.jobs.get, self.owner.jobs)))
            for job in jobs:
                if job.state in ("queued", "running"):
                    job.cancel()  # Its run may read another's weights.
            for job in jobs:
                job.delete()

    def connect(self) -> tensord.Client:
        with suppress(tensord.Error):
            return tensord.connect(self.owner.address, device=self.device, timeout=PATIENCE_SECONDS)
        self.owner = self.start()
        return tensord.connect(self.owner.address, device=self.device, timeout=PATIENCE_SECONDS)


@pytest.fixture(scope="session")
def daemon(build: Path, device: str) -> Iterator[SharedDaemon]:
    try:
        shared = SharedDaemon(build, device)
    except tensord.Error:
        if device.startswith("cuda") and not Path("/dev/nvidiactl").exists():
            pytest.skip("there is no GPU")
        raise
    # Hundreds of tests start a daemon of their own. The driver makes and ends their contexts one at a time,
    # and takes over two seconds for each with the daemon's usual 32 hardware queues.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")
    yield shared
    shared.owner.close()


@pytest.fixture
def td(daemon: SharedDaemon) -> Iterator[tensord.Client]:
    """A fresh, seeded connection to the device under test. `td.devices` has a second device."""
    with daemon.connect() as client:
        client.seed(0)
        yield client
    daemon.delete_jobs()


class Lab:
    """A daemon of a test's own, with a config. `owner` is its own Unix user, who is an admin."""

    def __init__(self, shared: SharedDaemon, folder: Path, config: str, flags: list[str]) -> None:
        self.config, self.state, self.device = folder / "config", folder / "state", shared.device
        self.config.write_text(config)
        flags = [
            *shared.flags,
            "--cpu-threads=2",
            f"--config={self.config}",
            f"--state-dir={self.state}",
            *flags,
        ]
        self.clients = ExitStack()
        self.owner = self.clients.enter_context(
            tensord.local(binary=shared.binary, flags=flags, device=self.device, timeout=PATIENCE_SECONDS)
        )
        self.address = self.owner.address

    def connect(self, user: str, *, admin: bool = False, **options: Any) -> tensord.Client:
        """With a new token. The client is closed with the daemon."""
        token = self.owner.admin.create_token(user, admin=admin)
        options = {"device": self.device, "timeout": PATIENCE_SECONDS, **options}
        return self.clients.enter_context(tensord.connect(self.address, token=token, **options))


@pytest.fixture
def start_lab(daemon: SharedDaemon, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Lab]]:
    """`start_lab(config, *flags).connect("alice")`. The daemon ends with the test."""
    with ExitStack() as labs:

        def start(config: str = "", *flags: str) -> Lab:
            lab = Lab(daemon, tmp_path_factory.mktemp("lab"), config, list(flags))
            labs.enter_context(lab.clients)
            return lab

        yield start


def pytest_collection_finish() -> None:
    """PyTorch and transformers have made a million objects by now, which no collection need visit again."""
    gc.freeze()
