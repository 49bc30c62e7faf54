"""A bad neighbour on the benchmark's own daemon, for as long as its input is open. See driver/calls.py.

usage: python -m peer.nuisance DEVICE HABIT

HABIT is a key of `HABITS`.
"""

import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgpack

import tensord
from peer.calls import answer
from tensord.frames import HEADER
from tensord.session import PROTOCOL_VERSION

IDLE_CONNECTIONS = 1000
UNREAD_BYTES = 1 << 20
HANDLE = msgpack.ExtType(1, (1).to_bytes(8, "big"))
# No one product that fits in memory takes an hour, so it asks for a chain of them, each of about a second.
CHAINED_PRODUCTS = 3600
CPU_MATRIX_SIZE, GPU_MATRIX_SIZE = 8192, 32768


def frame(message: dict[str, object], payload: bytes = b"") -> bytes:
    body: bytes = msgpack.packb(message)
    return HEADER.pack(len(body), len(payload)) + body + payload


def greeted_socket(device: str) -> socket.socket:
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
    token = os.environ["TENSORD_TOKEN"]
    stream.sendall(frame({"do": "hello", "version": PROTOCOL_VERSION, "device": device, "token": token}))
    body_size, _ = HEADER.unpack(stream.recv(HEADER.size, socket.MSG_WAITALL))
    reply = msgpack.unpackb(stream.recv(body_size, socket.MSG_WAITALL))
    if "error" in reply:
        raise ConnectionError(reply["error"]["message"])
    return stream


def keep_sending(stream: socket.socket, data: bytes, piece_size: int, pause: float) -> None:
    def send() -> None:
        with suppress(OSError):  # The daemon may hang up on it.
            while True:
                for offset in range(0, len(data), piece_size):
                    stream.sendall(data[offset : offset + piece_size])
                    time.sleep(pause)

    threading.Thread(target=send, daemon=True).start()


def never_read(device: str) -> object:
    stream = greeted_socket(device)
    upload = {"do": "upload", "out": HANDLE, "dtype": "uint8", "shape": [UNREAD_BYTES]}
    stream.sendall(frame(upload, bytes(UNREAD_BYTES)))
    reads = frame({"do": "read", "tensor": HANDLE}) * 100
    keep_sending(stream, reads, len(reads), 0)
    return stream


def dribble(device: str) -> object:
    stream = greeted_socket(device)
    keep_sending(stream, frame({"do": "sync"}), 1, 1.0)
    return stream


def multiply_for_an_hour(device: str) -> object:
    td = tensord.connect(device=device)
    size = CPU_MATRIX_SIZE if device.startswith("cpu") else GPU_MATRIX_SIZE
    matrix = td.ops.rand([size, size]) * (2 / size)  # Its powers neither grow nor vanish.

    def power(x: tensord.Tensor) -> tensord.Tensor:
        product = x
        for _ in range(CHAINED_PRODUCTS):
            product = product @ x
        return td.ops.sum(product)

    td.sync()
    program = td.program(power)
    return program, program(matrix)


def idle(device: str) -> object:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return [greeted_socket(device) for _ in range(IDLE_CONNECTIONS)]


# Each gives what has to stay alive.
HABITS: dict[str, Callable[[str], object]] = {
    "never-reads": never_read,
    "dribbles": dribble,
    "multiplies": multiply_for_an_hour,
    "idles": idle,
}

if __name__ == "__main__":
    answer(lambda: HABITS[sys.argv[2]](sys.argv[1]))
