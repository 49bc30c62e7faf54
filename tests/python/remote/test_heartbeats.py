"""A wait ends when the daemon is frozen or cut off, and only then."""

import os
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest

import tensord

KINDS = ["unix", "tcp", "tls"]
PAST_PATIENCE_SECONDS = 2
MUCH = np.zeros(24 << 20, np.uint8)  # More than a socket's buffers hold.


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def expect_given_up(waits):
    for wait in waits:
        error = wait.exception(60)
        assert (error.code, "no heartbeat for 1.2 seconds" in error.message) == ("unavailable", True)


def test_a_frozen_daemon_ends_every_wait(lively):
    askers, senders = ([lively.connect(kind) for kind in KINDS] for _ in range(2))
    with ThreadPoolExecutor(6) as pool:
        freeze(lively.process)
        try:
            expect_given_up(
                [pool.submit(td.sync) for td in askers] + [pool.submit(td.tensor, MUCH) for td in senders]
            )
        finally:
            lively.process.send_signal(signal.SIGCONT)
    with pytest.raises(tensord.Error, match="no heartbeat"):
        askers[0].tensor(1)


def test_a_black_hole_ends_a_wait(lively, proxy_to):
    proxies = [proxy_to(lively.addresses[kind]) for kind in ("tcp", "tls")]
    clients = [lively.connect(proxy.address) for proxy in proxies]
    for proxy in proxies:
        proxy.cut = True
    with ThreadPoolExecutor() as pool:
        expect_given_up([pool.submit(td.sync) for td in clients])


def test_a_long_wait_goes_on_and_a_timeout_still_ends_one(lively):
    with lively.connect() as td, lively.connect() as idle, ThreadPoolExecutor(3) as pool:
        parameters, optimizer = {"w": np.ones(1, "f")}, {"kind": "sgd", "lr": 0}
        job = td.create_job(lambda p, x: td.ops.sum(p["w"] * x), parameters, optimizer, name="endless")
        job.run(td.dataset(np.ones((1000, 1), "f")), epochs=10**6, batch_size=1)
        waits = [pool.submit(lively.connect(kind).jobs["endless"].wait) for kind in KINDS]
        with pytest.raises(tensord.Error) as caught:
            job.wait(timeout=PAST_PATIENCE_SECONDS)
        ended = [wait.done() for wait in waits]
        job.pause()
        assert (caught.value.code, ended) == ("deadline_exceeded", [False] * 3)
        assert [wait.result(60).state for wait in waits] == ["paused"] * 3
        assert idle.tensor(1).item() == 1


def frame(body):
    packed = msgpack.packb(body)
    return struct.pack("<II", len(packed), 0) + packed


def test_a_wait_for_room_goes_on_while_heartbeats_come():
    hello = {"re": 0, "version": 1, "device": "cpu:0", "devices": [], "user": "a", "heartbeat_seconds": 0.2}
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        connecting = pool.submit(tensord.connect, f"tcp://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(frame(hello))
            upload = pool.submit(connecting.result(60).tensor, MUCH)
            for _ in range(10 * PAST_PATIENCE_SECONDS):
                time.sleep(0.1)
                peer.sendall(frame({}))
            assert not upload.done()
            peer.sendall(frame({}) * 1000)  # Old ones do not hide the silence that follows.
            expect_given_up([upload])


def test_a_client_that_was_suspended_does_not_blame_the_daemon(lively):
    script = "import tensord; td = tensord.connect(); print(flush=True); input(); print(td.tensor(7).item())"
    variables = {
        "PYTHONPATH": str(Path(tensord.__file__).parents[1]),
        "TENSORD_ADDRESS": lively.addresses["unix"],
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, **pipes) as python:
        python.stdout.readline()
        freeze(lively.process)
        try:
            python.stdin.write(b"\n")
            time.sleep(0.3)
            freeze(python)
            time.sleep(PAST_PATIENCE_SECONDS)
            python.send_signal(signal.SIGCONT)
            time.sleep(0.1)
        finally:
            python.send_signal(signal.SIGCONT)
            lively.process.send_signal(signal.SIGCONT)
        assert python.stdout.read() == b"7\n"
