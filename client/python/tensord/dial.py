"""Finds a daemon and connects a socket to it."""

import os
import socket
import struct
from contextlib import ExitStack

from .errors import Error, checked_timeout, invalid

SYSTEM_SERVICE = "unix:/run/tensord/tensord.sock"
TCP_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # A host that vanishes closes nothing; these probes end the wait for it after half a minute.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4),
]
CREDENTIALS = struct.Struct("iII")


def _open(address: str, timeout: float | None) -> socket.socket:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    with ExitStack() as on_failure:
        if address.startswith("unix:"):
            stream = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            stream.settimeout(timeout)
            stream.connect(address.removeprefix("unix:"))
        elif address.startswith("tcp://") and host and port.isdecimal() and int(port) < 2**16:
            stream = on_failure.enter_context(
                socket.create_connection((host.strip("[]"), int(port)), timeout)
            )
            for option in TCP_OPTIONS:
                stream.setsockopt(*option)
        elif address.startswith("tls://"):
            raise Error("unsupported", f"this client has no TLS, so it cannot connect to {address}")
        else:
            raise invalid(f'an address is unix:PATH, tcp://HOST:PORT or tls://HOST:PORT, got "{address}"')
        stream.settimeout(None)
        on_failure.pop_all()
    return stream


def _dial_address(address: str, timeout: float | None) -> socket.socket:
    try:
        return _open(address, timeout)
    except TimeoutError:
        raise Error("deadline_exceeded", f"timed out connecting to {address}") from None
    except OSError as cause:
        code = "permission_denied" if isinstance(cause, PermissionError) else "unavailable"
        raise Error(code, f"cannot connect to {address}: {cause.strerror or cause}") from None


def _dial_own(timeout: float | None) -> socket.socket:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = f"{runtime}/tensord" if runtime.startswith("/") else f"/tmp/tensord-{os.geteuid()}"
    address = f"unix:{folder}/tensord.sock"
    stream = _dial_address(address, timeout)
    # Anyone could have made this socket first, when it is under /tmp.
    _, owner, _ = CREDENTIALS.unpack(
        stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    )
    if owner != os.geteuid():
        stream.close()
        raise Error("permission_denied", f"{address} belongs to another user")
    return stream


def dial(address: str | None, timeout: float | None) -> socket.socket:
    """Without an address: $TENSORD_ADDRESS, else this user's own daemon, else the system service."""
    timeout = checked_timeout(timeout)
    if address := address or os.environ.get("TENSORD_ADDRESS"):
        return _dial_address(str(address), timeout)
    try:
        return _dial_own(timeout)
    except Error as error:
        first = error
    try:
        return _dial_address(SYSTEM_SERVICE, timeout)
    except Error as error:
        advice = "start tensord, set TENSORD_ADDRESS, or use tensord.local()"
        raise Error(error.code, f"found no daemon ({advice}): {first}; {error}") from None
