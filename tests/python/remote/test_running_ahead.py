"""Uploads that are copied, and sent while their caller goes on."""

import itertools
import signal
import socket
import sys
from contextlib import suppress

import msgpack
import numpy as np
import pytest

import tensord
from tensord import frames
from tensord.staging import Staging


@pytest.mark.parametrize("kind", ["tcp", "tls"])
def test_an_array_may_change_as_soon_as_the_call_returns(remote, kind):
    sizes = [frames.SMALL_PAYLOAD + 1, 400_001, frames.PAYLOAD_LIMIT, frames.PAYLOAD_LIMIT + 1]
    array, results = np.zeros(max(sizes), np.uint8), []
    with remote.connect(kind) as td:
        extremes = td.program(lambda x: td.ops.stack([td.ops.amin(x), td.ops.amax(x)]))
        for size in sizes:
            extremes(array[:size])
        for number, size in enumerate(np.random.default_rng(0).choice(sizes, 60, p=[0.2, 0.6, 0.15, 0.05])):
            array[:size] = number
            results.append(extremes(array[:size]))
        assert [result.tolist() for result in results] == [[number] * 2 for number in range(60)]


def test_steps_return_while_the_link_is_stuck_but_not_for_ever(remote):
    batch = np.zeros(1 << 17, np.float32)
    with remote.connect("tcp") as td:
        job = td.create_job(lambda w, x: w["a"] + td.ops.mean(x), {"a": 0.0}, {"kind": "sgd", "lr": 0})
        losses = [job.step(batch)]
        remote.process.send_signal(signal.SIGSTOP)
        try:
            td._session.timeout = 0.2
            with pytest.raises(tensord.Error, match="nothing is cancelled"):
                for number in range(1, 200):
                    batch[:] = number
                    losses.append(job.step(batch))
        finally:
            td._session.timeout = 120
            remote.process.send_signal(signal.SIGCONT)
        assert len(losses) * batch.nbytes > 12 << 20
        for number in range(len(losses), len(losses) + 30):
            batch[:] = number
            losses.append(job.step(batch))
        assert [float(loss) for loss in losses] == list(range(len(losses)))
        job.delete()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From within a finalizer.
def test_ctrl_c_may_come_at_any_call(remote, monkeypatch):
    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and not next(countdown):
            raise KeyboardInterrupt

    array = np.zeros(10_000, np.int64)
    monkeypatch.setattr("tensord.staging.SECTION", array.nbytes)
    with remote.connect("tcp") as td:
        total = td.program(td.ops.sum)
        for calls in itertools.count():
            countdown, results = itertools.count(calls, -1), []
            for number in range(6):
                array[:] = number
                with suppress(KeyboardInterrupt):
                    sys.setprofile(interrupt if number == 3 else None)
                    results.append((number, total(array)))
                    sys.setprofile(None)
            assert len(results) >= 5
            assert all(result.item() == number * len(array) for number, result in results)
            if next(countdown) > 0:
                break


def test_copies_are_aligned_and_loopback_uses_reno(remote):
    with remote.connect("tcp") as td:
        connection = td._session.connection
        assert connection._stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 4) == b"reno"
        staging = Staging(connection)
        copies = [staging.copy(np.ones(size, np.uint8), None) for size in (1, 400_001, frames.PAYLOAD_LIMIT)]
        assert [np.frombuffer(copy, np.uint8).ctypes.data % 64 for copy in copies] == [0] * 3


def test_gathered_frames_fit_a_system_call_and_may_be_cut_anywhere():
    payload = bytes(range(256)) * 257
    pieces = frames.Batch([(b"body", payload, ("", 0), None)] * 600, 0, msgpack.packb).pieces
    assert max(map(len, pieces)) <= 1024
    frame = frames.HEADER.pack(4, len(payload)) + b"body" + payload
    assert b"".join(itertools.chain(*pieces)) == frame * 600
    whole = b"".join(pieces[-1])
    for size in (1, 12, 13, len(frame), len(whole) - 1):
        assert b"".join(pieces[-1].after(size)) == whole[size:]
