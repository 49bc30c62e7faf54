"""A loopback TCP proxy to the daemon's socket, which delays what passes as a long link would."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Queue
from threading import Thread

CHUNK_BYTES = 1 << 18
CHUNKS_IN_FLIGHT = 1024

Link = Queue[tuple[float, bytes]]  # When each chunk arrives. An empty one ends the stream.


def take(source: socket.socket, link: Link, delay: float) -> None:
    with suppress(OSError):
        while chunk := source.recv(CHUNK_BYTES):
            link.put((time.monotonic() + delay, chunk))
    link.put((0, b""))


def deliver(link: Link, target: socket.socket) -> None:
    for arrival, chunk in iter(link.get, (0, b"")):
        if (early := arrival - time.monotonic()) > 0:
            time.sleep(early)
        with suppress(OSError):  # The link still has to drain.
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def relay(listener: socket.socket, path: str, delay: float) -> None:
    with suppress(OSError), listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        daemon.connect(path)
        threads = []
        for source, target in ((client, daemon), (daemon, client)):
            link = Link(CHUNKS_IN_FLIGHT)
            threads.append(Thread(target=take, args=(source, link, delay), daemon=True))
            threads.append(Thread(target=deliver, args=(link, target), daemon=True))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


@contextmanager
def delaying_proxy(address: str, round_trip_seconds: float) -> Iterator[str]:
    """Gives the address at which one client can reach the daemon at `address`, a Unix socket."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, address.removeprefix("unix:"), round_trip_seconds / 2)
        Thread(target=relay, args=arguments, daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # Wakes a relay that no client has reached.
