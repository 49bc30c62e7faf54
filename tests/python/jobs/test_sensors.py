"""What NVML adds to the stats."""

import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pages import Pages
from rig import Server, eventually

MIB = 1 << 20
REFRESH_SECONDS = 2.5  # The sensors are read once a second while someone reads the stats.


@pytest.fixture(autouse=True)
def needs_sensors(device):
    if not device.startswith("cuda"):
        pytest.skip("only a GPU has sensors")


def fresh_reading(pages):
    due = time.monotonic() + REFRESH_SECONDS
    while time.monotonic() < due:
        pages.stats()
        time.sleep(0.1)
    return pages.stats()["devices"][0]


def test_a_gpu_tells_its_temperature_and_power(server):
    server.start("--stats=127.0.0.1:0")
    pages = Pages(server)
    eventually(lambda: "temperature_celsius" in pages.stats()["devices"][0])
    gpu = pages.stats()["devices"][0]
    assert 5 < gpu["temperature_celsius"] < 110, gpu
    assert 5 < gpu["power_watts"] < 2 * gpu["power_limit_watts"], gpu
    assert pages.metrics().value("device_power_limit_watts") == gpu["power_limit_watts"]


def test_outside_use_counts_another_daemon_and_not_this_one(server, build, device, folder):
    def attempt():
        with ExitStack() as daemons:
            own = server.start("--stats=127.0.0.1:0")
            daemons.callback(server.stop)
            pages = Pages(server)
            before = fresh_reading(pages)
            other = Server(build, device, Path(tempfile.mkdtemp(dir=folder)))
            theirs = other.start()
            daemons.callback(other.stop)
            held = [td.ops.zeros([size * MIB // 4]) for td, size in ((theirs, 1024), (own, 4096))]
            assert [float(tensor[0]) for tensor in held] == [0, 0]
            beside = fresh_reading(pages)
        logging.info("before: %s; beside: %s", before, beside)
        return (
            all("memory_outside_bytes" in reading for reading in (before, beside))
            and 50 * MIB < before["memory_overhead_bytes"] < 4096 * MIB
            and 1024 * MIB < beside["memory_outside_bytes"] - before["memory_outside_bytes"] < 4096 * MIB
            and beside["outside_processes"] == before["outside_processes"] + 1
        )

    # Other tests' daemons come and go on the same GPU, and any that does so meanwhile spoils an attempt.
    eventually(attempt)
