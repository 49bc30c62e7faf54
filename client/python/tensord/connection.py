"""Carries frames to and from a daemon.

Ctrl-C can stop a caller after any call that it makes, and a finalizer can run anywhere. So callers change
what is shared only in steps that have no call in their middle, and neither can leave half a frame behind.

Waking a thread costs more than a small request does. So a caller that waits sends what fits in the socket,
and takes a small reply, by itself. What could block or come in parts is left to the connection's two threads.
So is everything with TLS, and on a system whose sockets are not Linux's. So are the large payloads of a
caller that runs ahead: the kernel takes longer to send one than to wake the writer.
"""

import logging
import os
import select
import socket
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import msgpack

from .errors import FOREVER_SECONDS, Error, Seen
from .frames import (
    BODY_LIMIT,
    HEADER,
    HEARTBEAT_SECONDS,
    HEARTBEATS_MISSED,
    PAYLOAD_LIMIT,
    SMALL_PAYLOAD,
    VALUES_LIMIT,
    Batch,
    Message,
    Origin,
    Parcel,
    Queued,
    Reply,
    Request,
    check_body,
)
from .tls import CHUNK_BYTES, NO_SIGNAL, TlsStream

__all__ = ["PAYLOAD_LIMIT", "SMALL_PAYLOAD", "Connection", "Message", "Origin", "Reply"]

BACKLOG = 1024  # The requests that may gather before their caller waits for them to be sent.
ORIGINS_KEPT = 1 << 16
# Ops that arrive together are fused together, so they are sent only once the caller waits or falls silent.
SILENCE_SECONDS = 0.005
# A core that has slept takes up to 0.2 ms to wake: much, beside a wait that is shorter than this.
SPIN_SECONDS = 0.002
PEEK_BYTES = 16 << 10
SYNC = msgpack.packb({"do": "sync"})
# Whether a caller can use a blocking socket without blocking. macOS has the names, but its send() may wait.
HAS_SHORTCUTS = sys.platform != "darwin" and hasattr(socket, "MSG_DONTWAIT") and hasattr(select, "poll")


def _if_free(lock: threading.Lock, action: Callable[[], bool]) -> bool:
    """Runs the action unless the lock is held. `extend` notes that it is taken before Ctrl-C can come."""
    taken: list[bool] = []
    try:
        taken.extend(map(lock.acquire, [False]))
        return taken[0] and action()
    finally:
        if taken == [True]:
            lock.release()


class Connection:
    def __init__(self, stream: socket.socket | TlsStream) -> None:
        self.heartbeat_seconds: float = HEARTBEAT_SECONDS
        self.spins = False  # Whether a wait keeps its core for a moment. Work on the CPU needs that core.
        self.runs_ahead = False  # Whether work has been dispatched since a caller last asked for a reply.
        self.has_bulk = False  # Whether a large payload is queued that nobody waits for.
        self._stream = stream
        self._direct = stream if HAS_SHORTCUTS and isinstance(stream, socket.socket) else None  # For callers.
        self._outbox: list[Queued] = []
        self._wakes: SimpleQueue[bool] = SimpleQueue()  # For the writer. True is urgent.
        self._asleep = True
        self._summons: SimpleQueue[None] = SimpleQueue()  # For the reader.
        self._awaited: dict[int, Reply] = {}
        self._lost: Error | None = None
        # The daemon drops a closed connection's work, and steps must not be lost.
        self.syncs_at_close = False
        # The jobs that were sent steps which nobody has waited for, each with the latest one's loss.
        self.unconfirmed: dict[str, msgpack.ExtType | None] = {}
        self.seen = Seen()
        self._broken = False  # A write has failed, and the reader is to find out why.

        self._sending = threading.Lock()
        self._pack = msgpack.Packer(buf_size=1024).pack
        self._numbered = 0
        self._origins: dict[int, Origin] = {}
        self._older_origins: dict[int, Origin] = {}
        self._unsent: list[Parcel | Reply] = []
        self._sent_sizes: list[int] = []  # Of a send that has not yet been taken off the first unsent piece.

        self._reading = threading.Lock()
        self._receipts = 0  # How often bytes have come.
        self._listen_until = 0.0  # Until then the reader reads even if no reply is awaited.
        self._receive_flags = 0
        if self._direct:
            self._poll = select.poll()
            self._poll.register(self._direct, select.POLLIN)
            # Over a network, a payload that arrives slowly would then look like silence.
            if self._direct.family not in (socket.AF_INET, socket.AF_INET6):
                self._receive_flags = socket.MSG_WAITALL

        _connections.add(self)
        self._threads = [
            threading.Thread(target=loop, name="tensord", daemon=True) for loop in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def carries_descriptors(self) -> bool:
        return self._direct is not None and self._direct.family == socket.AF_UNIX

    def check(self) -> None:
        if self._lost:
            raise Error(*self._lost.args)

    def post(self, request: Request) -> bool:
        """Queues a request, whose payload must not change until it is sent. True if a `drain` is due."""
        if self._lost:
            self.check()
        if len(request[0]) > VALUES_LIMIT:  # Every value takes a byte at least.
            check_body(request[0])
        self._outbox.append(request)
        if self._asleep:
            self._wake()
        if request[3]:
            self.runs_ahead = False
        return len(self._outbox) > BACKLOG

    def free(self, handle: msgpack.ExtType) -> None:
        """Takes no lock, so a finalizer may call it at any moment."""
        if not self._lost:
            self._outbox.append(handle)
            if self._asleep:
                self._wake()

    def flush(self) -> bool:
        """Starts sending what is queued. True if all of it has left."""
        sent = self._direct is not None and _if_free(self._sending, self._send_what_fits)
        if not sent:
            self._wakes.put(True)
        return sent

    def dispatch(self) -> None:
        """Starts sending what is queued, for a caller who goes on with other work."""
        if self.has_bulk:
            self._wakes.put(True)
        else:
            self.flush()
        self.runs_ahead = True

    def mark(self) -> Reply:
        """It is done once all that is queued now has been sent."""
        mark = Reply()
        self._outbox.append(mark)
        return mark

    def drain(self, timeout: float | None) -> None:
        """Waits until all that is queued has been sent."""
        self.wait(self.mark(), timeout)

    def wait(self, reply: Reply, timeout: float | None) -> None:
        # Once the connection is lost, a reply that has not come may never be released.
        if reply.done.locked():
            self.check()
        deadline = time.monotonic() + (FOREVER_SECONDS if timeout is None else timeout)
        if self.flush() and reply.done.locked():
            _if_free(self._reading, lambda: self._take_small_reply(reply, deadline))
        if self._awaited:
            self._summons.put(None)
        if not (reply.done.acquire(False) or self._await_reply(reply, deadline)):
            raise Error(
                "deadline_exceeded",
                f"timed out after {timeout:g} seconds of waiting for the daemon; nothing is cancelled",
            )
        if reply.error:
            raise Error(*reply.error.args)

    def is_own_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def _await_steps(self, timeout: float | None) -> None:
        reply, seen, self.seen = Reply(), self.seen, Seen()
        try:
            self.post((SYNC, b"", ("", 0), reply))
            self.wait(reply, timeout)
        except Error as error:
            if error not in seen:
                raise
            self._await_steps(timeout)

    def close(self, timeout: float | None) -> None:
        try:
            if self.syncs_at_close:
                self._await_steps(timeout)
        except Error as error:
            if self.unconfirmed or error._request:  # Otherwise a daemon that has gone has cost nothing.
                logging.getLogger("tensord").warning("while waiting for the last training steps: %s", error)
        finally:
            self._lose(Error("unavailable", "the connection is closed"))

    def disown(self) -> None:
        """In a forked child: lets go of the socket, and leaves it working for the parent."""
        self.syncs_at_close = False
        self._lost = Error(
            "failed_precondition", "this connection belongs to the parent process: connect again after a fork"
        )
        if (descriptor := self._stream.detach()) >= 0:
            os.close(descriptor)

    def _await_reply(self, reply: Reply, deadline: float) -> bool:
        """Silence is counted in intervals, so however long this process is suspended, that counts as one."""
        missed, interval = 0, self.heartbeat_seconds
        while missed < HEARTBEATS_MISSED:
            receipts = self._receipts
            if reply.done.acquire(timeout=max(min(deadline - time.monotonic(), interval), 0)):
                return True
            if time.monotonic() >= deadline:
                return False
            missed = missed + 1 if receipts == self._receipts else 0
            self._listen_until = time.monotonic() + 2 * interval
            self._summons.put(None)
        silence = (
            f"the daemon has sent no heartbeat for {missed * interval:g} seconds: it is frozen or cut off"
        )
        self._lose(Error("unavailable", silence))
        self.check()
        return False

    def _wake(self) -> None:
        self._wakes.put(False)
        self._asleep = False

    def _lose(self, error: Error) -> None:
        self._lost = self._lost or error
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self._wakes.put(True)
        self._summons.put(None)

    def _write(self) -> None:
        with suppress(OSError):
            while not self._lost:
                self._await_work()
                with self._sending:
                    self._frame_queued()
                    if self._awaited:
                        self._summons.put(None)
                    self._send_unsent(0)
        self._broken = True
        self._summons.put(None)
        self._threads[1].join()
        with self._sending:
            self._stream.close()
            self._frame_queued()
            for reply in [*self._unsent, *self._awaited.values()]:
                if isinstance(reply, Reply):
                    reply.error = self._lost
                    reply.done.release()
            self._unsent.clear()

    def _await_work(self) -> None:
        """While callers are busy it looks in now and then, which spares them waking it."""
        self._asleep = True
        urgent = False if self._outbox or self._unsent else self._wakes.get()
        self._asleep = False
        while not urgent:
            activity = self._numbered, len(self._outbox)
            try:
                urgent = self._wakes.get(timeout=SILENCE_SECONDS)
            except Empty:
                urgent = activity == (self._numbered, len(self._outbox))

    def _frame_queued(self) -> None:
        self.has_bulk = False
        items = self._outbox.copy()
        count, batch = len(items), Batch(items, self._numbered, self._pack)
        if len(self._origins) > ORIGINS_KEPT:
            self._older_origins, self._origins = self._origins, {}
        self._origins |= batch.origins
        self._awaited |= batch.awaited
        self._unsent += batch.pieces
        self._numbered = batch.end
        del self._outbox[:count]

    def _send_unsent(self, flags: int) -> None:
        unsent, sizes, flags = self._unsent, self._sent_sizes, flags | NO_SIGNAL
        while unsent:
            piece = unsent[0]
            if isinstance(piece, Reply):
                del unsent[0]
                piece.done.release()
                continue
            if not sizes:  # Else Ctrl-C came just after a send.
                self._send(piece, flags)
            rest = [] if sizes[0] == sum(map(len, piece)) else [piece.after(sizes[0])]
            unsent[:1], sizes[:] = rest, ()

    def _send(self, parcel: Parcel, flags: int) -> None:
        if self._direct:
            self._sent_sizes.extend(map(self._direct.sendmsg, [parcel], [_rights(parcel)], [flags]))
        elif isinstance(self._stream, TlsStream):
            # Chunks let the daemon begin sooner, but beside a busy caller each waits 10 ms for the GIL.
            room = PAYLOAD_LIMIT if self.runs_ahead else CHUNK_BYTES
            self._sent_sizes.append(self._stream.send(parcel, flags, room))
        else:
            self._sent_sizes.append(self._stream.send(parcel[0], flags))

    def _send_what_fits(self) -> bool:
        if self._lost or self._unsent:
            return False
        self._frame_queued()
        try:
            self._send_unsent(int(socket.MSG_DONTWAIT))
        except OSError:  # The writer waits for room, or meets the failure again.
            return False
        return True

    def _await_input(self, deadline: float) -> bool:
        end = min(time.monotonic() + SPIN_SECONDS * self.spins, deadline)
        while time.monotonic() < end:
            if self._poll.poll(0):
                return True
            os.sched_yield()
        return bool(self._poll.poll(1000 * min(max(deadline - time.monotonic(), 0), self.heartbeat_seconds)))

    def _take_small_reply(self, reply: Reply, deadline: float) -> bool:
        """Only if it is the next frame, whole and no error. It stays in the socket until it is copied."""
        if not self._direct or self._lost or not reply.done.locked() or not self._await_input(deadline):
            return False
        try:
            data = self._direct.recv(PEEK_BYTES, socket.MSG_PEEK)
            body_size, payload_size = HEADER.unpack_from(data)
            start = HEADER.size + body_size
            body, payload = _unpack(data[HEADER.size : start]), data[start : start + payload_size]
            number = body["re"]
            if (
                self._awaited[number] is not reply
                or len(payload) < payload_size
                or "error" in body
                or body.get("more")
            ):
                return False
            if reply.into is None:
                reply.payload = bytearray(payload)
            else:
                reply.into[:payload_size] = payload
        except (OSError, struct.error, ValueError, LookupError, TypeError):  # The reader says what is wrong.
            return False
        reply.body = body
        try:
            self._direct.recv(start + payload_size)
        finally:
            del self._awaited[number]
            reply.done.release()
        return True

    def _read(self) -> None:
        try:
            while not self._lost:
                self._summons.get()
                with self._reading:
                    while self._awaited or self._broken or time.monotonic() < self._listen_until:
                        self._read_frame()
        except Error as error:
            self._lose(error)
        except (OSError, EOFError):
            self._lose(Error("unavailable", "the daemon closed the connection"))
        except Exception as cause:
            self._lose(Error("protocol_error", f"the daemon's reply makes no sense: {cause!r}"))

    def _receive_into(self, space: memoryview) -> None:
        while space:
            if not (size := self._stream.recv_into(space, 0, self._receive_flags)):
                raise EOFError
            self._receipts += 1
            space = space[size:]

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        self._receive_into(memoryview(data))
        return data

    def _read_frame(self) -> None:
        body_size, payload_size = HEADER.unpack(self._receive(HEADER.size))
        if body_size > BODY_LIMIT or payload_size > PAYLOAD_LIMIT:
            raise Error("protocol_error", "the peer does not speak tensord's protocol")
        body = _unpack(self._receive(body_size))
        if body == {}:  # A heartbeat.
            return
        if "re" not in body:
            raise Error(body["error"]["code"], body["error"]["message"])
        reply = self._awaited[body["re"]]
        if reply.into is None:
            reply.payload += self._receive(payload_size)
        elif payload_size <= len(reply.into):
            self._receive_into(reply.into[:payload_size])
            reply.into = reply.into[payload_size:]
        else:
            raise Error("protocol_error", "the daemon sent more than the tensor holds")
        if "error" in body:
            reply.error = self._error_of(body["error"], body["re"])
        if not body.get("more"):
            reply.body = body
            self._awaited.pop(body["re"]).done.release()

    def _error_of(self, fields: Message, answered: int) -> Error:
        request = fields.get("request", answered)
        if request == answered:
            return Error(fields["code"], fields["message"])
        origin = self._origins.get(request) or self._older_origins.get(request)
        return Error(
            fields["code"], fields["message"], f"{origin[0]}:{origin[1]}" if origin else None, request
        )


def _rights(parcel: Parcel) -> list[tuple[int, int, bytes]]:
    if parcel.enclosure is None:
        return []
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", parcel.enclosure.descriptor))]


def _unpack(body: bytes | bytearray) -> Any:
    return msgpack.unpackb(body, unicode_errors="replace")


def _disown_all() -> None:
    for connection in _connections:
        connection.disown()


_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
