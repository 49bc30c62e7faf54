"""Finds a daemon and connects a socket to it."""

import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .errors import Error, checked_timeout, invalid
from .frames import HEARTBEAT_SECONDS, HEARTBEATS_MISSED
from .tls import Authority, TlsStream, trusting

SYSTEM_SERVICE = "unix:/run/tensord/tensord.sock"
PATIENCE_SECONDS = HEARTBEATS_MISSED * HEARTBEAT_SECONDS
CREDENTIALS = struct.Struct("iII")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _open_unix(path: str, timeout: float) -> socket.socket:
    if not hasattr(socket, "AF_UNIX"):
        raise Error("unsupported", "this system has no Unix sockets: connect to tls://HOST:PORT")
    with ExitStack() as on_failure:
        stream = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        stream.settimeout(timeout)
        stream.connect(path)
        stream.settimeout(None)
        on_failure.pop_all()
    return stream


def _open_plain(host: str, port: int, timeout: float) -> socket.socket:
    if not _is_loopback(host):
        return socket.create_connection((host, port), timeout)
    with ExitStack() as on_failure:
        plain = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
        # BBR spaces packets out, which only slows loopback. Once connected, a socket goes on doing so.
        with suppress(AttributeError, OSError):
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        plain.settimeout(timeout)
        plain.connect((host, port))
        on_failure.pop_all()
    return plain


def _open_tcp(address: str, timeout: float, ca: Authority) -> socket.socket | TlsStream:
    scheme, _, rest = address.partition("://")
    host, _, port = rest.rpartition(":")
    host = host.strip("[]")
    if scheme not in ("tcp", "tls") or not host or not port.isdecimal() or int(port) >= 2**16:
        raise invalid(f'an address is unix:PATH, tcp://HOST:PORT or tls://HOST:PORT, got "{address}"')
    target = "127.0.0.1" if host.lower() == "localhost" else host
    if scheme == "tcp" and not _is_loopback(target):
        raise invalid(
            f'plain TCP is for loopback only (127.0.0.1, [::1] or localhost), got "{host}"; '
            "between machines, clients use tls://"
        )
    context = trusting(ca) if scheme == "tls" else None
    with ExitStack() as on_failure:
        plain = on_failure.enter_context(_open_plain(target, int(port), timeout))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream = TlsStream(plain, context, host, address, ca) if context else plain
        plain.settimeout(None)
        on_failure.pop_all()
    return stream


@contextmanager
def _connecting(address: str, timeout: float | None) -> Iterator[float]:
    """Gives the seconds to wait, and explains a failure."""
    seconds = PATIENCE_SECONDS if timeout is None else min(timeout, PATIENCE_SECONDS)
    try:
        if seconds == 0:  # A socket would take that for non-blocking.
            raise TimeoutError
        yield seconds
    except TimeoutError:
        code = "deadline_exceeded" if seconds == timeout else "unavailable"
        raise Error(code, f"timed out connecting to {address}") from None
    except OSError as cause:
        code = "permission_denied" if isinstance(cause, PermissionError) else "unavailable"
        raise Error(code, f"cannot connect to {address}: {cause.strerror or cause}") from None
    except ValueError as cause:
        raise invalid(f"cannot connect to {address}: {cause}") from None


def _dial_address(address: str, timeout: float | None, ca: Authority = None) -> socket.socket | TlsStream:
    with _connecting(address, timeout) as seconds:
        if address.startswith("unix:"):
            return _open_unix(address.removeprefix("unix:"), seconds)
        return _open_tcp(address, seconds, ca)


def _dial_own(timeout: float | None) -> socket.socket:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = f"{runtime}/tensord" if runtime.startswith("/") else f"/tmp/tensord-{os.geteuid()}"
    address = f"unix:{folder}/tensord.sock"
    with _connecting(address, timeout) as seconds:
        stream = _open_unix(address.removeprefix("unix:"), seconds)
    # Anyone could have made this socket first, when it is under /tmp.
    _, owner, _ = CREDENTIALS.unpack(
        stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    )
    if owner != os.geteuid():
        stream.close()
        raise Error("permission_denied", f"{address} belongs to another user")
    return stream


def dial(address: str | None, timeout: float | None, ca: Authority) -> socket.socket | TlsStream:
    """Without an address: $TENSORD_ADDRESS, else this user's own daemon, else the system service."""
    timeout = checked_timeout(timeout)
    if address := address or os.environ.get("TENSORD_ADDRESS"):
        return _dial_address(str(address), timeout, os.environ.get("TENSORD_CA") if ca is None else ca)
    if not hasattr(socket, "SO_PEERCRED"):
        raise Error("unavailable", "a daemon runs only on Linux: give its address, or set TENSORD_ADDRESS")
    try:
        return _dial_own(timeout)
    except Error as error:
        first = error
    try:
        return _dial_address(SYSTEM_SERVICE, timeout)
    except Error as error:
        advice = "start tensord, set TENSORD_ADDRESS, or use tensord.local()"
        raise Error(error.code, f"found no daemon ({advice}): {first}; {error}") from None
