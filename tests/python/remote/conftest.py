"""Daemons that listen on loopback with TLS, and certificates for them."""

import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import tensord


class Remote:
    """`addresses` has one for each of unix, tcp and tls."""

    def __init__(self, build: Path, folder: Path, *flags: str) -> None:
        self.build, self.folder = build, folder
        self.certificate, self.key = self.certify("daemon", "localhost", "::1")
        listens = [f"unix:{folder}/socket", "tcp://127.0.0.1:0", "tls://127.0.0.1:0"]
        self.command = [
            build / "bin/tensord",
            *(f"--listen={address}" for address in listens),
            *("--device=cpu:0", "--cpu-threads=1", f"--state-dir={folder}/state"),
            *(f"--tls-certificate={self.certificate}", f"--tls-key={self.key}", *flags),
        ]

    def certify(self, name: str, *hosts: str) -> tuple[Path, Path]:
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        files = ["--tls-certificate", certificate, "--tls-key", key]
        subprocess.check_output([self.build / "bin/tensorctl", "certificate", *hosts, *files])
        return certificate, key

    @contextmanager
    def running(self) -> Iterator["Remote"]:
        with subprocess.Popen(self.command, stderr=subprocess.PIPE, text=True) as self.process:
            try:
                found = [self.await_log("listening on ") for _ in range(3)]
                self.addresses = {a.partition(":")[0]: a.replace("127.0.0.1", "localhost") for a in found}
                with tensord.connect(self.addresses["unix"], token="") as admin:
                    self.token = admin.admin.create_token("alice")
                yield self
            finally:
                self.process.terminate()
        assert self.process.returncode == 0

    def await_log(self, words: str) -> str:
        """What follows them on their line."""
        return next(line for line in self.process.stderr if words in line).partition(words)[2].strip()

    def connect(self, kind: str = "tls", **options: object) -> tensord.Client:
        options = {"token": self.token, "ca": self.certificate, "timeout": 120, **options}
        return tensord.connect(self.addresses.get(kind, kind), **options)


class Proxy:
    """Carries one connection until it is `cut`, and then lets every byte vanish."""

    def __init__(self, target: str, sockets: ExitStack) -> None:
        self.cut, self.uplink = False, bytearray()
        server = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        base, _, port = target.rpartition(":")
        self.address = f"{base}:{server.getsockname()[1]}"
        far = sockets.enter_context(socket.create_connection(("127.0.0.1", int(port))))
        self.thread = threading.Thread(target=self._serve, args=[server, far], daemon=True)
        self.thread.start()

    def _serve(self, server: socket.socket, far: socket.socket) -> None:
        with server.accept()[0] as near:
            threading.Thread(target=self._carry, args=[far, near, bytearray()], daemon=True).start()
            self._carry(near, far, self.uplink)

    def _carry(self, source: socket.socket, target: socket.socket, record: bytearray) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.cut:
                    record += data
                    target.sendall(data)


@pytest.fixture(scope="session")
def remote(build: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Remote]:
    with Remote(build, tmp_path_factory.mktemp("tls")).running() as running:
        yield running


@pytest.fixture(scope="session")
def lively(build: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Remote]:
    """Its clients give up on it after 1.2 seconds of silence."""
    with Remote(build, tmp_path_factory.mktemp("tls"), "--heartbeat=0.2").running() as running:
        yield running


@pytest.fixture
def unstarted(build: Path, tmp_path_factory: pytest.TempPathFactory) -> Remote:
    return Remote(build, tmp_path_factory.mktemp("tls"))


@pytest.fixture
def proxy_to() -> Iterator[object]:
    with ExitStack() as sockets:
        yield lambda target: Proxy(target, sockets)
