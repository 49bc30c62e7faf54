"""A private daemon, which ends when this process does."""

import logging
import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import TextIO

from .errors import Error

# The shell's input is a pipe from this process, which closes however the process ends, even by SIGKILL.
SUPERVISOR = '"$@" & exec >&- 2>&-; read -r _; kill $!; wait; rm -rf "$0"'


class Daemon:
    def __init__(self, binary: str | os.PathLike[str] | None, flags: Sequence[str]) -> None:
        wanted = os.fspath(binary or os.environ.get("TENSORD_BINARY") or "tensord")
        program = shutil.which(wanted)
        if not program:
            raise Error(
                "not_found", f"found no {wanted}: put it on PATH, set TENSORD_BINARY, or pass binary="
            )
        folder = tempfile.mkdtemp(prefix="tensord-")
        self.address = f"unix:{folder}/socket"
        command = [program, "--listen", self.address, "--state-dir", folder, *flags]
        lifeline, self._lifeline = os.pipe()
        log, log_end = os.pipe()
        _daemons.add(self)
        # In a session of its own, the terminal's Ctrl-C does not reach it.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", SUPERVISOR, folder, *command],
            stdin=lifeline,
            stdout=log_end,
            stderr=log_end,
            start_new_session=True,
        )
        os.close(lifeline)
        os.close(log_end)
        try:
            self._await_ready(log)
        except BaseException:
            self.stop()
            raise

    def _await_ready(self, descriptor: int) -> None:
        log = os.fdopen(descriptor, errors="replace")
        said = ""
        for line in log:
            if line.startswith("tensord: ready"):
                threading.Thread(target=_forward, args=[log], name="tensord log", daemon=True).start()
                return
            said += line
        log.close()
        raise Error("unavailable", f"the daemon did not start: {said.strip()}")

    def release(self) -> bool:
        descriptor, self._lifeline = self._lifeline, -1
        if descriptor >= 0:
            os.close(descriptor)
        return descriptor >= 0

    def stop(self) -> None:
        """Does nothing in a forked child."""
        if self.release():
            self._process.wait()


def _forward(log: TextIO) -> None:
    with log:
        for line in log:
            logging.getLogger("tensord").info(line.rstrip())


def _release_all() -> None:
    for daemon in _daemons:
        daemon.release()


_daemons: "weakref.WeakSet[Daemon]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
