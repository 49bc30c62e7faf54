"""Frames to and from a daemon.

Only the connection's own two threads touch the socket. A caller appends to a queue and waits on a lock, and
each is one atomic step, so neither Ctrl-C nor a finalizer can leave half a frame behind.
"""

import logging
import os
import socket
import struct
import threading
import weakref
from collections import deque
from contextlib import suppress
from io import BufferedReader
from queue import Empty, SimpleQueue
from typing import Any

import msgpack

from .errors import Error

HEADER = struct.Struct("<II")
BODY_LIMIT = 1 << 20
PAYLOAD_LIMIT = 4 << 20
FREES_PER_FRAME = 16384
BACKLOG = 1024  # The requests that may gather before their caller waits for them to be sent.
SMALL_PAYLOAD = 64 << 10  # A larger one is sent from the caller's memory, while the caller waits.
ORIGINS_KEPT = 1 << 16
# Ops that arrive together are fused together, so they are sent only once the caller waits or falls silent.
SILENCE_SECONDS = 0.005

Message = dict[str, Any]
Origin = tuple[str, int]  # A file and a line.
MORE = msgpack.packb({"do": "more"})
SYNC = msgpack.packb({"do": "sync"})


class Reply:
    """What a caller waits for: the daemon's answer, or just that all before it has been sent."""

    def __init__(self, into: memoryview | None = None) -> None:
        self.body: Message = {}
        self.payload = bytearray()
        self.into = into  # The part of the caller's memory that later payloads fill.
        self.error: Error | None = None
        self.done = threading.Lock()
        self.done.acquire()


Request = tuple[bytes, bytes | memoryview, Origin, Reply | None]


class Connection:
    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._outbox: deque[Request | Reply | msgpack.ExtType] = deque()  # A handle stands for its free.
        self._wakes: SimpleQueue[bool] = SimpleQueue()  # True is urgent.
        self._asleep = True
        self._awaited: dict[int, Reply] = {}
        self._origins: dict[int, Origin] = {}
        self._sent = 0
        self._lost: Error | None = None
        self.syncs_at_close = (
            False  # The daemon drops a closed connection's work, and steps must not be lost.
        )
        _connections.add(self)
        self._threads = [
            threading.Thread(target=loop, name="tensord", daemon=True) for loop in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    def check(self) -> None:
        if self._lost:
            raise Error(*self._lost.args)

    def post(self, request: Request) -> bool:
        """Queues a request. True if the caller is now to `drain`."""
        if self._lost:
            self.check()
        if len(request[0]) > BODY_LIMIT:
            raise Error("limit_exceeded", f"a request of {len(request[0])} bytes is past the limit of 1 MiB")
        self._outbox.append(request)
        if self._asleep:
            self._wake()
        return len(self._outbox) > BACKLOG or len(request[1]) > SMALL_PAYLOAD

    def free(self, handle: msgpack.ExtType) -> None:
        """Takes no lock, so a finalizer may call it at any moment."""
        if not self._lost:
            self._outbox.append(handle)
            if self._asleep:
                self._wake()

    def flush(self) -> None:
        self._wakes.put(True)

    def drain(self, timeout: float | None) -> None:
        """Waits until all that is queued has been sent."""
        mark = Reply()
        self._outbox.append(mark)
        self.wait(mark, timeout)

    def wait(self, reply: Reply, timeout: float | None) -> None:
        # Once the connection is lost, a reply that has not come may never be released.
        if reply.done.locked():
            self.check()
        self.flush()
        if not reply.done.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), 1e9)):
            raise Error("deadline_exceeded", f"the daemon did not answer within {timeout:g} seconds")
        if reply.error:
            raise Error(*reply.error.args)

    def is_own_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def close(self, timeout: float | None) -> None:
        try:
            if self.syncs_at_close and not self._lost:
                reply = Reply()
                self.post((SYNC, b"", ("", 0), reply))
                self.wait(reply, timeout)
        except Error as error:
            logging.getLogger("tensord").warning("while waiting for the last training steps: %s", error)
        finally:
            self._lose(Error("unavailable", "the connection is closed"))

    def disown(self) -> None:
        """In a forked child: lets go of the socket, and leaves it working for the parent."""
        self._lost = Error(
            "failed_precondition", "this connection belongs to the parent process: connect again after a fork"
        )
        if (descriptor := self._stream.detach()) >= 0:
            os.close(descriptor)

    def _wake(self) -> None:
        self._wakes.put(False)
        self._asleep = False

    def _lose(self, error: Error) -> None:
        self._lost = self._lost or error
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self.flush()

    def _write(self) -> None:
        marks: list[Reply] = []
        with suppress(OSError):  # The reader finds out why.
            while not self._lost:
                self._await_work()
                self._send_queued(marks)
                while marks:
                    marks.pop().done.release()
        self._threads[1].join()
        self._stream.close()
        while self._outbox:
            item = self._outbox.popleft()
            if not isinstance(item, msgpack.ExtType) and (
                reply := item if isinstance(item, Reply) else item[3]
            ):
                marks.append(reply)
        for reply in [*marks, *self._awaited.values()]:
            reply.error = self._lost
            reply.done.release()

    def _await_work(self) -> None:
        self._asleep = True
        urgent = False if self._outbox else self._wakes.get()
        self._asleep = False
        while not urgent:
            queued = len(self._outbox)
            try:
                urgent = self._wakes.get(timeout=SILENCE_SECONDS)
            except Empty:
                urgent = len(self._outbox) == queued

    def _send_queued(self, marks: list[Reply]) -> None:
        out = bytearray()
        frees: list[msgpack.ExtType] = []
        for _ in range(len(self._outbox)):
            item = self._outbox.popleft()
            if isinstance(item, msgpack.ExtType):
                frees.append(item)
            elif isinstance(item, Reply):
                marks.append(item)
            else:
                if frees:
                    self._add_frees(out, frees)
                self._add_request(out, item)
        self._add_frees(out, frees)
        self._stream.sendall(out, socket.MSG_NOSIGNAL)

    def _add_frees(self, out: bytearray, frees: list[msgpack.ExtType]) -> None:
        while frees:
            self._add_frame(
                out, msgpack.packb({"do": "free", "handles": frees[-FREES_PER_FRAME:]}, buf_size=256)
            )
            del frees[-FREES_PER_FRAME:]

    def _add_request(self, out: bytearray, request: Request) -> None:
        body, payload, origin, reply = request
        self._origins[self._sent] = origin
        if reply:
            self._awaited[self._sent] = reply
        self._add_frame(out, body, payload[:PAYLOAD_LIMIT])
        for offset in range(PAYLOAD_LIMIT, len(payload), PAYLOAD_LIMIT):
            self._add_frame(out, MORE, payload[offset : offset + PAYLOAD_LIMIT])

    def _add_frame(self, out: bytearray, body: bytes, payload: bytes | memoryview = b"") -> None:
        self._origins.pop(self._sent - ORIGINS_KEPT, None)
        self._sent += 1
        out += HEADER.pack(len(body), len(payload))
        out += body
        if len(payload) <= SMALL_PAYLOAD:
            out += payload
        else:
            self._stream.sendall(out, socket.MSG_NOSIGNAL)
            self._stream.sendall(payload, socket.MSG_NOSIGNAL)
            out.clear()

    def _read(self) -> None:
        try:
            with self._stream.makefile("rb") as source:
                while True:
                    self._read_frame(source)
        except Error as error:
            self._lose(error)
        except (OSError, EOFError):
            self._lose(Error("unavailable", "the daemon closed the connection"))
        except Exception as cause:
            self._lose(Error("protocol_error", f"the daemon's reply makes no sense: {cause!r}"))

    def _read_frame(self, source: BufferedReader) -> None:
        body_size, payload_size = HEADER.unpack(_read_exactly(source, HEADER.size))
        if body_size > BODY_LIMIT or payload_size > PAYLOAD_LIMIT:
            raise Error("protocol_error", "the peer does not speak tensord's protocol")
        body = msgpack.unpackb(_read_exactly(source, body_size), unicode_errors="replace")
        if body == {}:  # A heartbeat.
            return
        if "re" not in body:
            raise Error(body["error"]["code"], body["error"]["message"])
        reply = self._awaited[body["re"]]
        if reply.into is None:
            reply.payload += _read_exactly(source, payload_size)
        elif source.readinto(reply.into[:payload_size]) == payload_size:
            reply.into = reply.into[payload_size:]
        else:
            raise EOFError
        if "error" in body:
            reply.error = self._error_of(body["error"], body["re"])
        if not body.get("more"):
            reply.body = body
            self._awaited.pop(body["re"]).done.release()

    def _error_of(self, fields: Message, answered: int) -> Error:
        request = fields.get("request", answered)
        if request == answered:
            return Error(fields["code"], fields["message"])
        origin = self._origins.get(request)
        return Error(
            fields["code"], fields["message"], f"{origin[0]}:{origin[1]}" if origin else None, request
        )


def _read_exactly(source: BufferedReader, size: int) -> bytes:
    data = source.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _disown_all() -> None:
    for connection in _connections:
        connection.disown()


_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
