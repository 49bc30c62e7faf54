"""Profiles: the device time, bytes and FLOPs of each kernel. docs/profiling.md explains the reports."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from . import files
from .errors import Error, invalid
from .handle import Handle
from .session import Session

POLL_SECONDS = 0.01


class Profile(Handle):
    """Made by `Client.profile` or `Job.profile`. It records from then on, until it stops or is dropped.

    It stops at the end of a `with` block, at its `seconds` or `steps`, or when a report is asked for.
    """

    def __init__(
        self, session: Session, user: str | None, job: str | None, seconds: float | None, steps: int | None
    ) -> None:
        super().__init__(session)
        self._ends = job is not None or seconds is not None or steps is not None
        self._sync()
        request = {"user": user, "name": job, "seconds": seconds, "steps": steps}
        session.make(self, {"do": "profile" if user is None else "user_profile", **request})

    def __enter__(self) -> "Profile":
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.stop()
            return
        with suppress(Error):
            self._ask("profile_stop")

    def stop(self) -> None:
        """Waits for this connection's work so far, as `Client.sync` does, and stops recording."""
        try:
            self._sync()
        finally:
            self._ask("profile_stop")

    def wait(self, timeout: float | None = None) -> "Profile":
        """Until it reaches its `seconds` or `steps`, or its job is neither running nor queued."""
        if not self._ends:
            raise invalid("the profile has no end to wait for: give it seconds or steps")
        timeout = self._session.timeout if timeout is None else timeout
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (status := self._ask("profile_status"))["recording"] and not status["idle"]:
            if time.monotonic() > deadline:
                raise Error("deadline_exceeded", f"the profile is still recording after {timeout} s")
            time.sleep(POLL_SECONDS)
        self._ask("profile_stop")
        return self

    def table(self) -> str:
        """The kernels of each graph that ran, the longest first."""
        return b"".join(self._report("table")).decode()

    def summary(self) -> dict[str, Any]:
        """The table's figures."""
        return dict(json.loads(b"".join(self._report("json"))))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Each launch on a timeline, for Perfetto or chrome://tracing."""
        files.save(self._report("trace"), path)

    def _sync(self) -> None:
        self._session.collect({"do": "sync"}, None)

    def _ask(self, do: str) -> dict[str, Any]:
        return self._session.ask({"do": do, "profile": self}).body

    def _report(self, form: str) -> Iterator[bytearray]:
        file = Handle(self._session)
        reply = self._session.make(file, {"do": "profile_report", "profile": self, "format": form})
        return files.receive(self._session, file, reply["size"])
