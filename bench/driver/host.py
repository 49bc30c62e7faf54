"""The machine that the benchmark runs on."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from driver.processes import BENCH_FOLDER, output_of


def has_gpu() -> bool:
    return Path("/dev/nvidiactl").exists()


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def query_gpu(device: str, fields: str) -> list[str]:
    index = device.removeprefix("cuda:")
    answer = output_of(
        "nvidia-smi", f"--id={index}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"
    )
    return answer.split(", ")


def gpu_memory_mib(device: str) -> int:
    """What all processes hold, their contexts included."""
    return int(query_gpu(device, "memory.used")[0])


def describe(device: str) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = {
        "CPU": f"{models[0] if models else platform.machine()}, {core_count()} cores",
        "System": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}",
    }
    if device.startswith("cuda"):
        name, driver, used = query_gpu(device, "name,driver_version,memory.used")
        facts["GPU"] = f"{name}, driver {driver}, {used} MiB in use beforehand"
    if (BENCH_FOLDER.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            facts["Commit"] = output_of("git", "-C", BENCH_FOLDER, "describe", "--always", "--dirty")
    return facts
