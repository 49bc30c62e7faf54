"""Memory that is shared with the daemon, and the ring through which ordinary arrays reach it."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from .errors import Error
from .frames import PAYLOAD_LIMIT, Enclosure, Message

SHARED_LIMIT = 64 << 30
PIECE = PAYLOAD_LIMIT
COPIERS = 4  # One core copies a fifth of what a GPU's link carries.
HALF = COPIERS * PIECE  # Of the ring: the caller fills one while the daemon empties the other.
CACHE_LINE = 64
# Linux's numbers. A Python that was built for an old C library, as conda's is, has no names for them.
CLOSE_ON_EXEC_AND_ALLOW_SEALING = 3
ADD_SEALS, SEAL_SIZE_AND_SEALS = 1033, 7

Bytes = NDArray[np.uint8]
Ask = Callable[[Message | Enclosure], object]


class Span(NamedTuple):
    handle: msgpack.ExtType
    offset: int
    size: int


def with_memfd(body: bytes) -> Enclosure:
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tensord", CLOSE_ON_EXEC_AND_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    request = Enclosure(body)
    request.descriptor = descriptor
    return request


def share(ask: Ask, handle: msgpack.ExtType, size: int, *, optional: bool) -> mmap.mmap:
    """New memory, full of zeros, which the daemon has under that handle."""
    import fcntl  # Here, since Windows lacks it.

    try:
        request = with_memfd(msgpack.packb({"do": "share", "out": handle, "optional": optional}))
        os.posix_fallocate(request.descriptor, 0, size)
        fcntl.fcntl(request.descriptor, ADD_SEALS, SEAL_SIZE_AND_SEALS)
        memory = mmap.mmap(request.descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    except OSError as cause:
        raise Error("out_of_memory", f"cannot make {size} bytes of shared memory: {cause}") from None
    ask(request)
    return memory


def _address(data: Any) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


class Registry:
    """The shared memories under users' arrays, each for as long as any array refers to it."""

    def __init__(self, free: Callable[[msgpack.ExtType], None]) -> None:
        self._free = free
        self._memories: dict[
            msgpack.ExtType, tuple[int, weakref.ref[mmap.mmap]]
        ] = {}  # With their addresses.

    def add(self, memory: mmap.mmap, handle: msgpack.ExtType) -> None:
        self._memories[handle] = _address(memory), weakref.ref(memory)
        weakref.finalize(memory, self._remove, handle)

    def _remove(self, handle: msgpack.ExtType) -> None:
        del self._memories[handle]
        self._free(handle)

    def find(self, data: memoryview | Bytes) -> Span | None:
        """A memory is unmapped before it is removed, and by then its address may be another array's."""
        if not self._memories:
            return None
        address = _address(data)
        for handle, (start, reference) in self._memories.copy().items():
            if (memory := reference()) and 0 <= address - start <= len(memory) - len(data):
                return Span(handle, address - start, len(data))
        return None


class Ring:
    """Its user holds the session's turn."""

    def __init__(self, ask: Ask, handle: msgpack.ExtType) -> None:
        self._handle = handle
        self._bytes = np.frombuffer(share(ask, handle, 2 * HALF, optional=True), np.uint8)
        self._next = 0
        self._lent = [False, False]  # Whether the daemon may still be using each half.

    def take(self, size: int, ask: Ask) -> Span:
        """Room for a piece. Every span in the half that it enters has been sent, or never will be."""
        offset = self._next
        if offset % HALF + size > HALF:
            offset += -offset % HALF
        offset %= 2 * HALF
        if offset % HALF == 0 and self._lent[offset // HALF]:
            ask({"do": "reclaim", "span": Span(self._handle, offset, HALF)})
        self._lent[offset // HALF] = True
        self._next = offset + size + -size % CACHE_LINE
        return Span(self._handle, offset, size)

    def take_all(self, size: int, ask: Ask) -> list[Span]:
        """The spans that so many bytes pass through, for a caller who knows when each is free again."""
        if any(self._lent):
            ask({"do": "reclaim", "span": Span(self._handle, 0, 2 * HALF)})
        self._lent, self._next = [True, True], 0
        return [Span(self._handle, at % (2 * HALF), min(size - at, PIECE)) for at in range(0, size, PIECE)]

    def give_all_back(self) -> None:
        self._lent = [False, False]

    def bytes_of(self, span: Span) -> Bytes:
        return self._bytes[span.offset : span.offset + span.size]


Wait = Callable[[], object]


def _copy_now(target: Bytes, source: Bytes) -> Wait:
    np.copyto(target, source)
    return lambda: None


@contextmanager
def copiers(size: int) -> Iterator[Callable[[Bytes, Bytes], Wait]]:
    """Gives a function that starts a copy. All have ended when the block has."""
    if size <= PIECE:
        yield _copy_now
        return

    def start(target: Bytes, source: Bytes) -> Wait:
        try:
            return pool.submit(np.copyto, target, source).result
        except RuntimeError:  # The process is ending, or may have no more threads.
            pool.shutdown()
            return _copy_now(target, source)

    with ThreadPoolExecutor(COPIERS, "tensord copy") as pool:
        yield start
