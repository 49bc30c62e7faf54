"""Requests, their replies, and how queued requests become frames."""

import os
import struct
import threading
from typing import Any, TypeAlias

import msgpack

from .errors import Error

HEADER = struct.Struct("<II")
BODY_LIMIT = 1 << 20
PAYLOAD_LIMIT = 4 << 20
HEARTBEAT_SECONDS = 5  # Unless the reply to hello says otherwise.
HEARTBEATS_MISSED = 6  # A daemon that is silent for so many intervals is dead.
FREES_PER_FRAME = 16384
SMALL_PAYLOAD = 64 << 10  # A larger one is sent from the caller's memory, while the caller waits.

Message = dict[str, Any]
Origin = tuple[str, int]  # A file and a line.
MORE = msgpack.packb({"do": "more"})


class Reply:
    """What a caller waits for: the daemon's answer, or just that all before it has been sent."""

    def __init__(self, into: memoryview | None = None) -> None:
        self.body: Message = {}
        self.payload = bytearray()
        self.into = into  # The part of the caller's memory that later payloads fill.
        self.error: Error | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Enclosure(bytes):
    """A request's body, with a descriptor to send along. It closes that when it goes."""

    descriptor = -1

    def __del__(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)


class Parcel(bytearray):
    """The frame of such a request. It is sent by a call of its own, so the descriptor arrives with it."""

    enclosure: Enclosure


Request = tuple[bytes, bytes | memoryview, Origin, Reply | None]
Queued: TypeAlias = Request | Reply | msgpack.ExtType  # A reply is a mark; a handle stands for its free.


class Batch:
    """Queued items as frames, in pieces that are each sent by one call if the socket has room."""

    def __init__(self, items: list[Queued], first: int) -> None:
        self.end = first  # The number of the next frame.
        self.origins: dict[int, Origin] = {}
        self.awaited: dict[int, Reply] = {}
        self._out = bytearray()
        self.pieces: list[bytearray | memoryview | Reply] = [self._out]
        frees: list[msgpack.ExtType] = []
        for item in items:
            if isinstance(item, msgpack.ExtType):
                frees.append(item)
                continue
            if frees:
                self._add_frees(frees)
            if isinstance(item, Reply):
                self._add_piece(item)
            else:
                self._add_request(*item)
        self._add_frees(frees)

    def _add_frees(self, frees: list[msgpack.ExtType]) -> None:
        while frees:
            self._add_frame(msgpack.packb({"do": "free", "handles": frees[-FREES_PER_FRAME:]}, buf_size=256))
            del frees[-FREES_PER_FRAME:]

    def _add_request(
        self, body: bytes, payload: bytes | memoryview, origin: Origin, reply: Reply | None
    ) -> None:
        self.origins[self.end] = origin
        if reply:
            self.awaited[self.end] = reply
        if isinstance(body, Enclosure):
            self._add_parcel(body)
            return
        self._add_frame(body, payload[:PAYLOAD_LIMIT])
        for offset in range(PAYLOAD_LIMIT, len(payload), PAYLOAD_LIMIT):
            self._add_frame(MORE, payload[offset : offset + PAYLOAD_LIMIT])

    def _add_frame(self, body: bytes, payload: bytes | memoryview = b"") -> None:
        self.end += 1
        self._out += HEADER.pack(len(body), len(payload))
        self._out += body
        if len(payload) <= SMALL_PAYLOAD:
            self._out += payload
        else:
            self._add_piece(memoryview(payload))

    def _add_parcel(self, body: Enclosure) -> None:
        self.end += 1
        parcel = Parcel(HEADER.pack(len(body), 0) + body)
        parcel.enclosure = body
        self._add_piece(parcel)

    def _add_piece(self, piece: Parcel | memoryview | Reply) -> None:
        self._out = bytearray()
        self.pieces += [piece, self._out]
