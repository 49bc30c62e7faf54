"""Copies of payloads, which the connection sends while their caller goes on."""

import numpy as np

from .connection import Connection
from .frames import PAYLOAD_LIMIT, Reply
from .shared import CACHE_LINE, Bytes

SECTION = PAYLOAD_LIMIT
SECTIONS = 3


class Staging:
    """The caller fills one section while the others are sent. Its user holds the session's turn.

    The memory is used again and again, since fresh pages would cost more than the copy. Each copy begins on a
    cache line: AMD's processors are ten times slower if it lies just past the source's offset in a page.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        memory = np.empty(SECTIONS * SECTION + CACHE_LINE, np.uint8)
        self._bytes = memory[-memory.ctypes.data % CACHE_LINE :]
        self._view = self._bytes.data
        self._section = self._next = 0
        # Each is done once its section has been sent.
        self._marks = {section: Reply() for section in range(SECTIONS)}
        for mark in self._marks.values():
            mark.done.release()

    def copy(self, data: Bytes, timeout: float | None) -> memoryview:
        """At most a section. The caller posts it before the next copy, or never."""
        if self._next + len(data) > (self._section + 1) * SECTION:
            self._enter_next_section(timeout)
        start = self._next
        end = start + len(data)
        self._next = end + -end % CACHE_LINE
        self._bytes[start:end] = data  # NumPy lets the writer run meanwhile.
        return self._view[start:end]

    def _enter_next_section(self, timeout: float | None) -> None:
        self._marks[self._section] = self._connection.mark()
        section = (self._section + 1) % SECTIONS
        # A mark can be waited for only once. After a wait that was cut short, a new one stands in.
        mark = self._marks.pop(section, None) or self._connection.mark()
        if mark.done.locked():
            self._connection.wait(mark, timeout)
        self._section, self._next = section, section * SECTION
