"""The daemon gives the host memory that it has freed back to the system."""

import socket
from contextlib import ExitStack

import pytest
from subject import Subject, settled
from tasks import frame

MIB = 1 << 20
SLACK_BYTES = 8 * MIB  # For code that is paged in, and plans.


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
