"""Errors, lifetimes, threads, forks, interruptions and private daemons."""

import itertools
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest

import tensord


@pytest.fixture(autouse=True)
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def eventually(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def daemon_process(td: tensord.Client) -> int:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(td.address).removeprefix("unix:"))
        return int(struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


@contextmanager
def stopped(td: tensord.Client) -> Iterator[None]:
    process = daemon_process(td)
    os.kill(process, signal.SIGSTOP)
    try:
        eventually(lambda: ") T " in Path(f"/proc/{process}/stat").read_text())
        yield
    finally:
        os.kill(process, signal.SIGCONT)


def test_an_error_names_the_line_that_issued_the_op(td: tensord.Client) -> None:
    x = td.tensor(np.ones((2, 3_000_000), np.uint8))
    bad, line = x @ x, sys._getframe().f_lineno
    for _ in range(2):
        with pytest.raises(tensord.Error, match="matmul") as caught:
            (bad + 1).numpy()
        assert (caught.value.code, caught.value.origin) == ("invalid_argument", f"{__file__}:{line}")
    assert td.tensor(1).item() == 1


def test_an_error_that_a_shape_raised_is_not_raised_again(td: tensord.Client) -> None:
    bad = td.tensor([1, 2]).reshape(3)
    with pytest.raises(tensord.Error, match="reshape"):
        len(bad)
    assert td.tensor(1).item() == 1
    assert "failed: reshape" in repr(bad)


@pytest.mark.parametrize("argument", [object(), 2**70, {1}, np.complex64(1), "\udc80", np.floating])
def test_an_argument_that_cannot_be_sent_is_refused_at_once(td: tensord.Client, argument: object) -> None:
    with pytest.raises(tensord.Error):
        td.call("neg", [argument], results=1)
    assert td.ops.neg(1).item() == -1


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_a_wrong_timeout_is_refused(td: tensord.Client, timeout: object) -> None:
    for call in (td.sync, lambda timeout: tensord.connect(td.address, timeout=timeout)):
        with pytest.raises(tensord.Error, match="got the timeout"):
            call(timeout=timeout)
    with tensord.connect(td.address, timeout=float("inf")) as patient:
        assert patient.tensor(1).item() == 1


@pytest.mark.parametrize("spins", [False, True])
def test_threads_get_their_own_replies_of_any_size(td: tensord.Client, spins: bool) -> None:
    def work(n: int) -> bool:
        x = td.ops.full([1 + n**6], n)
        return all((x.numpy() == n).all() for _ in range(20))

    td._session.connection.spins = spins
    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(work, range(10)))


def test_a_large_read_that_was_given_up_does_not_block_what_follows(td: tensord.Client) -> None:
    x = td.ops.ones([1 << 23])
    with stopped(td), pytest.raises(tensord.Error, match="nothing is cancelled"):
        x.numpy(timeout=0)
    assert td.ops.sum(td.tensor(np.ones(1 << 21, np.int32))).item() == 1 << 21


def test_a_tensor_belongs_to_its_connection(td: tensord.Client) -> None:
    with tensord.connect(td.address) as other, pytest.raises(tensord.Error, match="another connection"):
        td.tensor(1) + other.tensor(1)
    with pytest.raises(tensord.Error, match="closed"):
        other.tensor(1)


def test_dropping_things_frees_them_with_no_further_call(td: tensord.Client) -> None:
    def memory() -> list[int]:
        return [c["memory_used_bytes"] for c in td.stats()["clients"] if c["name"] == "dropper"]

    other = tensord.connect(td.address, name="dropper")
    x = other.tensor(np.ones(1000))
    eventually(lambda: memory()[0] >= 8000)
    del x
    eventually(lambda: memory() == [0])
    x = other.tensor(2)
    del other
    assert (x + x).item() == 4
    del x
    eventually(lambda: not memory())


def test_a_client_may_leave_in_the_middle_of_a_copy(td: tensord.Client) -> None:
    with tensord.connect(td.address, device=td.device) as other:
        x = other.ops.ones([1 << 24])
        other.sync()
        copy = x.to(td.devices[1])
        other.flush()
        eventually(lambda: td.stats()["devices"][1]["memory_used_bytes"] > 0)
        del copy
    eventually(lambda: not any(device["memory_used_bytes"] for device in td.stats()["devices"]))


def test_temporaries_get_no_memory(build: Path) -> None:
    with tensord.local(binary=build / "bin/tensord", device="cpu:0", flags=["--memory-limit=8m"]) as td:
        with stopped(td):  # So that the ops arrive together however slowly they are issued.
            total = td.ops.sum(td.ops.ones([1 << 24], "int32") * 2 + 1)
            td.flush()
            time.sleep(0.1)
        assert total.item() == 3 << 24


def test_threads_share_a_connection(td: tensord.Client) -> None:
    def work(n: int) -> int:
        x, step = td.tensor(n), td.program(lambda a: (time.sleep(0.01), a + n)[1])
        for _ in range(500):
            x = x + 1
        return int(step(x))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [500 + 2 * n for n in range(16)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(build: Path) -> None:
    with tensord.local(binary=build / "bin/tensord", device="cpu:0") as td:
        x = td.tensor(5)
        if not (child := os.fork()):
            status = 1
            try:
                with pytest.raises(tensord.Error, match="connect again"):
                    x.item()
                del x
                td.close()
                status = int(tensord.connect(td.address).tensor(0))
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert x.item() == 5


def test_a_timeout_loses_neither_the_connection_nor_an_error(td: tensord.Client) -> None:
    x = td.tensor([1, 2])
    with stopped(td):
        x.reshape(3)
        with pytest.raises(tensord.Error) as caught:
            x.numpy(timeout=0.05)
    assert caught.value.code == "deadline_exceeded"
    with pytest.raises(tensord.Error, match="reshape"):
        td.sync()
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("wait", ["read", "upload", "recording"])
def test_ctrl_c_leaves_the_connection_usable(td: tensord.Client, wait: str) -> None:
    x = td.tensor(7)
    waits = {
        "read": x.numpy,
        "upload": lambda: td.tensor(np.zeros(2_000_000)),
        "recording": lambda: td.program(lambda a: (a + 1).shape)(x),
    }
    interrupt = threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with stopped(td), pytest.raises(KeyboardInterrupt):
        interrupt.start()
        waits[wait]()
    signal.signal(signal.SIGINT, before)
    assert (x + 1).item() == 8


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From within a finalizer.
def test_ctrl_c_may_come_at_any_call(td: tensord.Client) -> None:
    def interrupt(frame: object, event: str, argument: object) -> None:
        if event in ("call", "c_return") and not next(countdown):
            raise KeyboardInterrupt

    x = td.tensor([1, 2])
    for calls in itertools.count():
        countdown = itertools.count(calls, -1)
        with suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            td.program(lambda a: a * 2)(x + np.ones(2)).numpy()
            sys.setprofile(None)
        assert (x + 1).tolist() == [2, 3]
        if next(countdown) > 0:
            break


def test_a_dead_daemon_ends_every_wait(build: Path) -> None:
    with tensord.local(binary=build / "bin/tensord", device="cpu:0") as td, ThreadPoolExecutor() as pool:
        process = daemon_process(td)
        os.kill(process, signal.SIGSTOP)
        waits = [pool.submit(td.sync), pool.submit(td.tensor, np.zeros(2_000_000)), pool.submit(td.stats)]
        time.sleep(0.1)
        os.kill(process, signal.SIGKILL)
        assert [wait.exception(60).code for wait in waits] == ["unavailable"] * 3


def test_a_private_daemon_ends_with_a_killed_python(build: Path) -> None:
    script = "import tensord; td = tensord.local(device='cpu:0'); print(td.address, flush=True); input()"
    variables = {
        "PYTHONPATH": str(Path(tensord.__file__).parents[1]),
        "TENSORD_BINARY": str(build / "bin/tensord"),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | variables, text=True, **pipes
    ) as python:
        address = python.stdout.readline().strip()
        with tensord.connect(address) as td:
            process = daemon_process(td)
        python.kill()
    eventually(lambda: not Path(address.removeprefix("unix:")).parent.exists())
    assert not Path(f"/proc/{process}").exists()


def test_a_private_daemon_that_cannot_start_says_why(build: Path, tmp_path: Path) -> None:
    with pytest.raises(tensord.Error, match="TENSORD_BINARY"):
        tensord.local(binary=tmp_path / "missing")
    with pytest.raises(tensord.Error, match=r"did not start.*--wrong"):
        tensord.local(binary=build / "bin/tensord", flags=["--wrong"])


def test_a_daemon_is_found(td: tensord.Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "tensord").mkdir()
    (tmp_path / "tensord/tensord.sock").symlink_to(str(td.address).removeprefix("unix:"))
    monkeypatch.setattr("tensord.dial.SYSTEM_SERVICE", f"unix:{tmp_path}/system")
    monkeypatch.delenv("TENSORD_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert tensord.connect().devices == td.devices
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "empty"))
    with pytest.raises(tensord.Error, match="found no daemon"):
        tensord.connect()
    monkeypatch.setenv("TENSORD_ADDRESS", str(td.address))
    assert tensord.connect().devices == td.devices
    with pytest.raises(tensord.Error, match="an address is"):
        tensord.connect("nowhere")
    with pytest.raises(tensord.Error, match="cpu:9"):
        tensord.connect(device="cpu:9")


def frame(body: object) -> bytes:
    packed = msgpack.packb(body)
    return bytes(struct.pack("<II", len(packed), 0) + packed)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (frame({}) + frame({"re": 0, "version": 1, "user": "u", "device": "cpu:0", "devices": []}), None),
        (frame({"re": 0, "version": 0}), "unsupported"),
        (frame({"error": {"code": "limit_exceeded", "message": "full"}}), "limit_exceeded"),
        (frame({"re": 9}), "protocol_error"),
        (frame(5), "protocol_error"),
        (b"HTTP/1.1 400 Bad Request", "protocol_error"),
        (frame({"re": 0})[:-1], "unavailable"),
    ],
)
def test_what_a_peer_may_answer(answer: bytes, code: str | None) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        connecting = pool.submit(tensord.connect, f"tcp://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(answer)
        assert getattr(connecting.exception(60), "code", None) == code
