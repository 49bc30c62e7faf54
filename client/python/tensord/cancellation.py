"""Deadlines, and dropping a connection's unfinished work."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real

import msgpack

from .connection import Connection, Message, Reply
from .errors import invalid


def _post(connection: Connection, message: Message, reply: Reply | None = None) -> None:
    connection.post((msgpack.packb(message), b"", ("", 0), reply))


class Deadlines:
    """The daemon has one deadline for a connection, and each thread that shares it has its own."""

    def __init__(self, connection: Connection) -> None:
        self.used = False
        self._connection = connection
        self._wanted = threading.local()
        self._in_force = math.inf

    def _current(self) -> float:
        return float(self._wanted.__dict__.get("end", math.inf))

    def enforce(self) -> None:
        """Puts the calling thread's in force. The caller holds the session's turn."""
        if (end := self._current()) != self._in_force:
            self._in_force = math.nan  # Which differs from all, should Ctrl-C come now.
            seconds = None if end == math.inf else max(end - time.monotonic(), 0)
            _post(self._connection, {"do": "deadline", "seconds": seconds})
            self._in_force = end

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        if not isinstance(seconds, Real) or not seconds >= 0:
            raise invalid(f"got a deadline of {seconds!r}, expected 0 or more seconds")
        outer = self._current()
        self.used = True
        try:
            self._wanted.end = min(outer, time.monotonic() + seconds)
            yield
        finally:
            self._wanted.end = outer


class Canceller:
    """A `cancel` may be stuck behind other requests, so an `interrupt` on another socket announces it."""

    def __init__(self, connection: Connection, key: str, connect: Callable[[], Connection]) -> None:
        self._connection, self._key, self._connect = connection, key, connect
        self._numbers = itertools.count(1)

    def cancel(self, timeout: float | None) -> None:
        number, reply = next(self._numbers), Reply()
        _post(self._connection, {"do": "cancel", "number": number})
        self._connection.flush()
        side = self._connect()
        try:
            _post(side, {"do": "interrupt", "key": self._key, "number": number}, reply)
            side.wait(reply, timeout)
        finally:
            side.close(timeout)
