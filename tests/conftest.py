"""The options and the daemon that the Python tests share."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

import tensord

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 120


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu:0", help="the device under test, such as cuda:0")
    parser.addoption("--build", type=Path, default=ROOT / "build", help="a build folder or a bundle")


@pytest.fixture(scope="session")
def build(pytestconfig: pytest.Config) -> Path:
    return Path(pytestconfig.getoption("build")).resolve()


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> str:
    return str(pytestconfig.getoption("device"))


@pytest.fixture(scope="session")
def op_table(build: Path) -> dict[str, Any]:
    return {op["name"]: op for op in json.loads(subprocess.check_output([build / "bin/list-ops"]))}


class SharedDaemon:
    """One for each pytest process. A test that kills it fails alone, since the next one gets another."""

    def __init__(self, build: Path, device: str) -> None:
        self.binary, self.device = build / "bin/tensord", device
        other = "cpu:1" if device == "cpu:0" else "cpu:0"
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
    yield shared
    shared.owner.close()


@pytest.fixture
def td(daemon: SharedDaemon) -> Iterator[tensord.Client]:
    """A fresh, seeded connection to the device under test. `td.devices` has a second device."""
    with daemon.connect() as client:
        client.seed(0)
        yield client
    daemon.delete_jobs()
