"""Requests in terms of handles: what tensors, programs and jobs are built on."""

import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from . import arrays
from .cancellation import Deadlines
from .connection import PAYLOAD_LIMIT, SMALL_PAYLOAD, Connection, Message, Origin, Reply
from .errors import Error, Seen, checked_timeout, invalid
from .handle import Handle, Recording, new_handles
from .shared import with_memfd
from .tensor import Tensor, Type
from .transfers import Transfers

PROTOCOL_VERSION = 1
PACKAGES = {__package__, f"{__package__}.graphdef", f"{__package__}.torch"}


def _origin() -> Origin:
    """The innermost line outside this package."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__package__") in PACKAGES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class _OfThread(threading.local):
    recording: Recording | None = None
    device: str | None = None  # Where new tensors go, within `placing`.
    stand_in: "Session | None" = None


class Session:
    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self.connection = connection
        self.timeout = checked_timeout(timeout)
        self.device = ""
        self.deadlines = Deadlines(connection)
        self.handles = new_handles()
        # The daemon records whatever the connection sends, so a recording holds this from start to end.
        self.turn = threading.RLock()
        self.transfers = Transfers(self)
        self._thread = _OfThread()
        this = weakref.proxy(self)  # A cycle would keep a dropped connection open until a collection.
        self._pack = msgpack.Packer(default=lambda value: this._encode(value), buf_size=1024).pack  # noqa: PLW0108
        self._uploaded: list[Tensor] = []  # Operands that were arrays: they live until their op is queued.
        self._unheard: list[Reply] = []  # To reads and syncs whose callers stopped waiting.

    @property
    def recording(self) -> Recording | None:
        """The calling thread's."""
        return self._thread.recording

    @recording.setter
    def recording(self, recording: Recording | None) -> None:
        self._thread.recording = recording

    @property
    def home(self) -> str:
        """Where the calling thread's new tensors go."""
        thread = self._thread
        return thread.device or (thread.recording.device if thread.recording else self.device)

    @contextmanager
    def placing(self, device: str | None) -> Iterator[None]:
        """In the block, the calling thread's new tensors go to that device unless they name another."""
        before, self._thread.device = self._thread.device, device
        try:
            yield
        finally:
            self._thread.device = before

    @contextmanager
    def recording_on(self, other: "Session") -> Iterator[None]:
        """This thread's ops go to the other, so that a function of ours can be recorded on its daemon."""
        self._thread.stand_in = None if other is self else other
        try:
            yield
        finally:
            self._thread.stand_in = None

    def send(
        self,
        message: Message,
        makes: Sequence[Handle] = (),
        reply: Reply | None = None,
        payload: bytes | memoryview = b"",
    ) -> None:
        self.connection.check()  # Before the lock, which a fork may have copied while it was held.
        with self.turn:
            try:
                body = self._body(message)
                if self.deadlines.used:
                    self.deadlines.enforce()
                full = self.connection.post((body, payload, _origin(), reply))
                for handle in makes:
                    handle._made = not handle._recording
            finally:
                self._uploaded.clear()
        if (full or len(payload) > SMALL_PAYLOAD) and not reply:
            self.connection.drain(self.timeout)

    def write(self, message: Message, data: memoryview) -> None:
        """Sends the message as often as it takes to carry the bytes, which may change once this returns."""
        self.connection.check()
        with self.turn:
            if self.transfers.write(msgpack.unpackb(self._body(message)), data, _origin()):
                return
        for offset in range(0, len(data), PAYLOAD_LIMIT):
            part = data[offset : offset + PAYLOAD_LIMIT]
            self.send(message, payload=part if len(part) > SMALL_PAYLOAD else bytes(part))

    def ask(self, message: Message, timeout: float | None = None) -> Reply:
        reply = Reply()
        try:
            self._exchange(message, reply, timeout)
        except Error as error:
            if error._request:
                self.connection.seen.requests.add(error._request)
            raise
        return reply

    def greet(self, hello: Message) -> Message:
        """A descriptor goes along where it can, for the daemon to say whether it has arrived."""
        body, reply = self._body(hello), Reply()
        if self.connection.carries_descriptors:
            with suppress(AttributeError, OSError):  # The system has no memfd.
                body = with_memfd(body)
        self.connection.post((body, b"", _origin(), reply))
        self.connection.wait(reply, self.timeout)
        return reply.body

    def note_cause(self, cause: Error, told_by: int) -> None:
        """The user has seen why a job failed, so the step at fault need not fail an unrelated read too."""
        self.connection.seen.causes[cause.code, cause.message] = told_by

    def collect(self, message: Message, timeout: float | None, into: memoryview | None = None) -> Reply:
        """A read or a sync, by which the daemon reports an op's failure, once.

        Users see it once too, even if it went to a call that had stopped waiting, or if asking for a shape
        or waiting for a job has raised it already.
        """
        reply = Reply(into)
        seen, self.connection.seen = self.connection.seen, Seen()
        try:
            self._exchange(message, reply, timeout)
        except BaseException as cause:
            if not reply.error or not isinstance(cause, Error):
                self._unheard.append(reply)
                raise
            culprit = reply.error._request
            self._unheard = [x for x in self._unheard if not x.error or x.error._request != culprit]
            if reply.error not in seen:
                self._confirm_steps(message)
                raise
        else:
            self._confirm_steps(message)
            self._raise_unheard()
            return reply
        return self.collect(message, timeout, into)

    def _confirm_steps(self, answered: Message) -> None:
        """Whoever has read the loss of a job's latest step knows what became of its steps."""
        if (unconfirmed := self.connection.unconfirmed) and "tensor" in answered:
            for job, loss in unconfirmed.copy().items():
                if loss == answered["tensor"]._handle:
                    unconfirmed.pop(job, None)

    def _raise_unheard(self) -> None:
        unheard, self._unheard = self._unheard, []
        for reply in unheard:
            if reply.error and reply.error._request and reply.error.code != "cancelled":
                raise reply.error

    def _exchange(self, message: Message, reply: Reply, timeout: float | None) -> None:
        timeout = self.timeout if timeout is None else checked_timeout(timeout)
        self.send(message, (), reply)
        self.connection.wait(reply, timeout)

    def make(self, handle: Handle, message: Message) -> Message:
        """Asks for a program, dataset or job. Such a request makes no handle if it fails."""
        reply = self.ask({**message, "out": handle._handle}).body
        handle._made = True
        return reply

    def upload(self, data: object, dtype: arrays.DType = None, device: str | None = None) -> Tensor:
        if stand_in := self._thread.stand_in:
            return stand_in.upload(data, dtype)
        if isinstance(data, arrays.Packed) and dtype is None:
            array: NDArray[Any] = np.frombuffer(data.data, np.uint8)
            name, shape, scheme = arrays.dtype_name(data.dtype), tuple(data.shape), data.scheme
        else:
            array, name = arrays.to_storage(data, dtype)
            shape, scheme = array.shape, None
        if array.ndim > 8:
            raise invalid(f"got {array.ndim} dimensions, expected at most 8")
        device = device or self.home
        if not isinstance(device, str):
            raise invalid(f'got the device {device!r}, expected a name such as "cuda:0"')
        tensor = Tensor(self, Type(name, shape, device, scheme))
        message = {"do": "upload", "out": tensor._handle, "dtype": name, "shape": shape, "device": device}
        if scheme is not None:
            message["scheme"] = scheme
        self.connection.check()
        with self.turn:
            if self.deadlines.used:
                self.deadlines.enforce()
            full = self.transfers.upload(message, array, _origin())
            tensor._made = True
        if full:
            self.connection.drain(self.timeout)
        return tensor

    def op(
        self,
        name: str,
        args: Sequence[object],
        count: int | None = 1,
        device: str | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> list[Tensor]:
        if stand_in := self._thread.stand_in:
            return stand_in.op(name, args, count, None, kwargs)
        message: Message = {"do": "op", "op": name, "args": args}
        if kwargs:
            message["kwargs"] = dict(kwargs)
        thread = self._thread
        if device := device or thread.device:
            message["device"] = device
        if count is None:
            count = self.ask({**message, "do": "count"}).body["count"]
        recording = thread.recording
        results = [Tensor(self, None, recording) for _ in range(count)]
        message["out"] = [result._handle for result in results]
        self.send(message, results)
        return results

    def one(self, name: str, *args: object) -> Tensor:
        return self.op(name, args)[0]

    def _body(self, message: Message) -> bytes:
        try:
            return self._pack(message)  # type: ignore[no-any-return]
        except (TypeError, ValueError) as cause:
            raise invalid(f"got an argument that cannot be sent: {cause}") from None

    def _encode(self, value: Any) -> object:
        """What msgpack sends for a value that it does not know."""
        if isinstance(value, Handle):
            value._check_usable(self)
            return value._handle
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range):
            return list(value)
        if isinstance(value, int):
            raise invalid(f"the integer {value} does not fit 64 bits")
        if arrays.is_dtype_class(type(value)):
            return arrays.dtype_name(value)
        if hasattr(value, "__array__") or isinstance(value, arrays.Packed):
            self._uploaded.append(self.upload(value))
            return self._uploaded[-1]._handle
        if type(value) is getattr(sys.modules.get("torch"), "device", None):
            raise invalid(f'got PyTorch\'s device {value}, expected a name such as "cuda:0"')
        raise invalid(
            f"got an argument of type {type(value).__name__}, expected a tensor, a number or a list"
        )
