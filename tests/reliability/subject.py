"""The daemon under test, and what can be seen of it from outside."""

import re
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "client/python"))

import tensord  # noqa: E402
from tensord.shared import HALF  # noqa: E402

PATIENCE_SECONDS = 120
RING_BYTES = 2 * HALF
# The build folder of a checkout, or the bundle that this file is in.
DEFAULT_BUILD = ROOT if (ROOT / "bin").is_dir() else ROOT / "build"


def settled(measure, expected, patience=PATIENCE_SECONDS):
    """Waits until `measure()` gives what is expected."""
    deadline, pause = time.monotonic() + patience, 0.002
    while (found := measure()) != expected:
        assert time.monotonic() < deadline, f"{measure.__name__} gives {found}, expected {expected}"
        time.sleep(pause)
        pause = min(2 * pause, 0.25)


def holdings(td):
    """All that anyone is charged for, but for unused datasets and the connection that asks."""
    stats = td.stats()
    found = {device["name"]: device["memory_used_bytes"] for device in stats["devices"]}
    found |= {"jobs": len(stats["jobs"]), "clients": len(stats["clients"]) - 1}
    for user in stats["users"]:
        used = {key: quota["used"] - quota.get("cached", 0) for key, quota in user["quotas"].items()}
        if user["name"] == td.user:
            used |= {"connections": used["connections"] - 1, "host_memory": 0}  # Its socket's buffers.
        found |= {f"{user['name']}'s {key}": amount for key, amount in used.items()}
    return {key: amount for key, amount in found.items() if amount}


class Subject:
    def __init__(self, program, folder, devices, *flags, environment=None):
        self.state, self.address = folder / "state", f"unix:{folder}/socket"
        self.command = [program, f"--state-dir={self.state}", f"--listen={self.address}", *flags]
        self.command += [f"--device={device}" for device in devices]
        self.environment, self.process, self.lines = environment, None, []

    def start(self):
        """Whether it has started. It does not outlive this thread."""
        self.process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *self.command],
            stderr=subprocess.PIPE,
            env=self.environment,
            text=True,
            errors="replace",
        )
        self._logger = threading.Thread(target=self.lines.extend, args=[self.process.stderr], daemon=True)
        for line in self.process.stderr:
            self.lines.append(line)
            if line.startswith("tensord: ready"):
                self._logger.start()
                return True
        self._logger.start()
        return False

    def wait(self):
        """Gives its exit status."""
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()

    def kill(self):
        if process := self.process:
            self.process = None
            process.kill()
            process.wait()
            self._logger.join()
            process.stderr.close()

    def connect(self, **options):
        return tensord.connect(self.address, **{"timeout": PATIENCE_SECONDS, **options})

    def _count(self, folder):
        return len(list(Path(f"/proc/{self.process.pid}/{folder}").iterdir()))

    def descriptors(self):
        return self._count("fd")

    def threads(self):
        return self._count("task")

    def resident_bytes(self):
        """Those of its clients' rings, and all the others."""
        rings = others = 0
        text = Path(f"/proc/{self.process.pid}/smaps").read_text()
        for heading, size, resident in re.findall(r"(?m)^(.*)\nSize: +(\d+)(?:.*\n)+?Rss: +(\d+)", text):
            if "/memfd:tensord " in heading and 1024 * int(size) == RING_BYTES:
                rings += 1024 * int(resident)
            else:
                others += 1024 * int(resident)
        return rings, others

    def stored(self):
        """The files of jobs and named sets."""
        return sorted(
            path.name for kind in ("checkpoints", "named") for path in (self.state / kind).iterdir()
        )
