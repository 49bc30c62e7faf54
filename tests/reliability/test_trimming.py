"""The daemon gives the host memory that it has freed back to the system."""

import socket
import time
from contextlib import ExitStack

import numpy as np
import pytest
from subject import Subject, settled
from tasks import frame

MIB = 1 << 20
SLACK_BYTES = 8 * MIB  # For code that is paged in, and plans.
QUIET_SECONDS = 2


@pytest.fixture
def subject(build, tmp_path_factory):
    flags = "--cpu-threads=2", f"--cache-dir={build / 'test-cache'}"
    daemon = Subject(build / "bin/tensord", tmp_path_factory.mktemp("trim"), ["cpu:0", "cpu:1"], *flags)
    assert daemon.start()
    yield daemon
    daemon.kill()


def hold_buffer(subject):
    """A connection with a frame that lacks its last byte."""
    raw = socket.socket(socket.AF_UNIX)
    raw.connect(subject.address.removeprefix("unix:"))
    raw.sendall(frame({"do": "hello", "version": 1}) + frame({"do": "more"}, bytes(2 * MIB))[:-1])
    return raw


def use_other_threads(td, rows):
    """An executor allocates the buffer of a copy, and a thread for files the pixels of an image."""
    image = td.ops.ones([rows, 1024, 1], "uint8").to("cpu:1")
    assert td.ops.max(td.ops.decode_png(td.ops.encode_png(image, 0))).item() == 1


def test_freed_memory_goes_back_while_clients_stay_and_watch(subject):
    with subject.connect() as td, ExitStack() as leaving:
        td.stats()
        _, before = subject.resident_bytes()

        def excess_bytes():
            td.stats()
            return max(subject.resident_bytes()[1] - before - SLACK_BYTES, 0)

        use_other_threads(td, 12 * 1024)
        for _ in range(24):
            leaving.enter_context(hold_buffer(subject))
        with hold_buffer(subject):  # The others' buffers are then not at the end of the loop's heap.
            assert excess_bytes() > 24 * MIB
            leaving.close()
            settled(excess_bytes, 0)


def test_steps_that_nobody_waits_for_put_a_trim_off(subject):
    with subject.connect() as td, ExitStack() as leaving:
        job = td.create_job(lambda weights, _: -weights["w"], {"w": np.float32(0)}, {"kind": "sgd"})
        _, before = subject.resident_bytes()
        times = [time.monotonic()] * 2
        job.step(0.0)
        td.sync()
        for _ in range(24):
            leaving.enter_context(hold_buffer(subject))
        with hold_buffer(subject):
            leaving.close()
            for _ in range(35):
                job.step(0.0)
                td.stats()  # Its reply shows that the step has arrived, and does not wait for it.
                kept = subject.resident_bytes()[1] - before
                times.append(time.monotonic())
                if times[-1] - times[-3] >= QUIET_SECONDS:
                    pytest.skip("the machine is too busy for a stream of steps")
                assert kept > 24 * MIB
                time.sleep(0.1)
