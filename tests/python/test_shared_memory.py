"""Large arrays, which pass through memory that the client shares with the daemon."""

import fcntl
import gc
import os
import socket
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest

import tensord
from tensord import transfers
from tensord.frames import HEADER

MIB = 1 << 20
NUMBERS = np.arange(10 * MIB + 12345, dtype=np.int32)  # More than the ring holds, and no whole piece.
MEMORY, TENSOR = (msgpack.ExtType(1, number.to_bytes(8, "big")) for number in (1, 2))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def shared_bytes(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if "memfd:tensord " in line]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def memfds(pid):
    count = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += "memfd:tensord " in str(path.readlink())
    return count


def memfd(size=MIB, seals=fcntl.F_SEAL_SHRINK, allocate=os.posix_fallocate):
    file = os.fdopen(os.memfd_create("tensord", os.MFD_ALLOW_SEALING), "r+b", buffering=0)
    allocate(file.fileno(), 0, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def sparse(descriptor, _, size):
    os.ftruncate(descriptor, size)


def unix_socket(address):
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(60)
    stream.connect(address.removeprefix("unix:"))
    return stream


class Raw:
    """A client that sends whatever it is told to."""

    def __init__(self, address, device):
        self.stream = unix_socket(address)
        self.close = self.stream.close
        credentials = self.stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.daemon = int.from_bytes(credentials[:4], "little")
        with memfd() as file:
            assert self.ask("hello", [file], version=1, device=device)["shared_memory"]

    def send(self, verb, files=(), cut=None, **keys):
        body = msgpack.packb({"do": verb, **keys})
        frame = HEADER.pack(len(body), 0) + body
        socket.send_fds(self.stream, [frame[:cut]], [file.fileno() for file in files])

    def receive(self, size):
        data = b""
        while len(data) < size:
            data += self.stream.recv(size - len(data)) or pytest.fail("the daemon hung up")
        return data

    def ask(self, verb, files=(), **keys):
        self.send(verb, files, **keys)
        reply = {}
        while not reply:
            sizes = HEADER.unpack(self.receive(HEADER.size))
            reply = msgpack.unpackb(self.receive(sum(sizes))[: sizes[0]])
        return reply

    def refusal(self, verb, files=(), **keys):
        error = self.ask(verb, files, **keys)["error"]
        return f"{error['code']}: {error['message']}"


@pytest.fixture
def raw(td):
    gc.collect()  # A client that another test has dropped, such as the manual's, may still have a ring.
    with closing(Raw(td.address, td.device)) as client:
        eventually(lambda: shared_bytes(client.daemon) == 0)
        yield client


def test_ordinary_arrays_go_through_one_ring_once_that_pays(td, raw):
    small = td.tensor(NUMBERS[:MIB])
    assert np.array_equal(small.numpy(), NUMBERS[:MIB])
    assert shared_bytes(raw.daemon) == 0

    source = NUMBERS.copy()
    tensor = td.tensor(source)
    source[:] = 0
    assert np.array_equal(tensor.numpy(), NUMBERS)
    assert np.array_equal((tensor + 1).numpy(), NUMBERS + 1)
    assert np.array_equal((small + 1)[:99].numpy(), NUMBERS[1:100])
    assert shared_bytes(raw.daemon) == 32 * MIB
    td.close()
    eventually(lambda: shared_bytes(raw.daemon) == 0)


def test_uploads_behind_unfinished_work_keep_their_values(td):
    td.tensor(NUMBERS)
    sizes = np.random.default_rng(0).integers(1, 3 * MIB // 2, 24)
    square = td.tensor(np.eye(2048 if td.device.startswith("cuda") else 128, dtype=np.float32))
    work = td.program(lambda: square @ square @ square @ square)
    sums = []
    for start, size in enumerate(sizes):
        work()
        sums.append(td.ops.sum(td.tensor(NUMBERS[start : start + size])))
    assert [int(x) for x in sums] == [NUMBERS[at : at + size].sum() for at, size in enumerate(sizes)]


def test_a_shared_array_moves_in_place_and_goes_with_its_last_view(td, raw):
    array = td.shared_array((3, MIB + 7), "int32")
    assert not array.any()
    array[1] = NUMBERS[: MIB + 7]
    for _ in range(3):  # Before it is pinned, and after.
        tensor = td.tensor(array[1])
        array[1] += 1
        last = array[2]
        assert (tensor + 1).numpy(out=last) is last
        assert np.array_equal(array[1], last)
        assert not array[0].any()
    del array
    td.sync()
    assert shared_bytes(raw.daemon) // MIB == 12
    del last
    eventually(lambda: shared_bytes(raw.daemon) == 0)


def test_condas_python_shares_memory_too(daemon, raw, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.delattr(fcntl, "F_ADD_SEALS")
    with daemon.connect() as td:
        array = td.shared_array((MIB,), "int32")
        assert shared_bytes(raw.daemon) >= array.nbytes


def test_out_must_match(td):
    tensor = td.tensor(np.ones((2, 3), np.float32))
    for out in (np.zeros(6, np.float32), np.zeros((2, 3)), np.zeros((3, 2), np.float32).T, [0] * 6):
        with pytest.raises(tensord.Error, match="out is"):
            (tensor + 1).numpy(out=out)
    assert (tensor + 1).numpy(out=np.zeros((2, 3), np.float32)).tolist() == [[2] * 3] * 2
    with pytest.raises(tensord.Error, match="expected integers"):
        td.shared_array((2, -1))
    with pytest.raises(tensord.Error, match="64 GiB"):
        td.shared_array(1 << 40)


def test_a_large_read_reports_a_failure_once(td):
    tensor = td.tensor(NUMBERS)
    bad = td.ops.index_select(tensor, 0, tensor + 1)
    for read in (tensor.numpy, bad.numpy):
        with pytest.raises(tensord.Error, match="index_select"):
            read()
    assert np.array_equal(tensor.numpy(), NUMBERS)


@pytest.mark.parametrize("cancels", [False, True])
def test_an_upload_that_is_stopped_half_way_fails_nothing_else(td, monkeypatch, cancels):
    take, pieces = transfers.Ring.take, iter(range(99))

    def take_or_stop(*arguments):
        if next(pieces) == 6:
            if not cancels:
                raise KeyboardInterrupt
            td.cancel()
        return take(*arguments)

    monkeypatch.setattr(transfers.Ring, "take", take_or_stop)
    with pytest.raises(
        tensord.Error if cancels else KeyboardInterrupt, match="cancelled" if cancels else None
    ):
        td.tensor(NUMBERS).numpy()
    td.sync()
    assert np.array_equal(td.tensor(NUMBERS).numpy(), NUMBERS)


def test_a_read_in_pieces_sees_one_version_of_a_named_tensor(start_lab, monkeypatch):
    lab = start_lab()
    reader, publisher = lab.connect("alice"), lab.connect("alice")
    publisher.publish("set", {"w": NUMBERS})
    tensor, send = reader.named["set"]["w"], transfers.Transfers._send

    def send_after_replacing(self, message):
        if isinstance(message, dict) and message.get("start") == 24 * MIB:
            publisher.publish("set", {"w": -NUMBERS})
        return send(self, message)

    monkeypatch.setattr(transfers.Transfers, "_send", send_after_replacing)
    assert np.array_equal(tensor.numpy(), NUMBERS)
    assert int(tensor[-1]) == -NUMBERS[-1]


def test_datasets_and_files_use_the_ring(td):
    td.tensor(NUMBERS)
    values = NUMBERS[: MIB + MIB // 2].astype(np.float32)
    assert len(td.dataset(values)) == len(values)  # The daemon checks its digest.
    job = td.create_job(lambda weights: td.ops.sum(weights["w"]), {"w": values}, {"kind": "sgd", "lr": 1})
    assert np.array_equal(job.parameters["w"].numpy(), values)


def test_a_forwarded_socket_keeps_to_payloads(td, raw, tmp_path):
    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(MIB):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def forward():
        with listener.accept()[0] as near, unix_socket(td.address) as far:
            back = threading.Thread(target=pump, args=[far, near])
            back.start()
            pump(near, far)
            back.join()

    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as listener:
        proxy = threading.Thread(target=forward, daemon=True)
        proxy.start()
        with tensord.connect(f"unix:{tmp_path}/s", device=td.device, timeout=60) as client:
            array = client.shared_array(len(NUMBERS), "int32")
            array[:] = NUMBERS
            assert np.array_equal(client.tensor(array).numpy(), NUMBERS)
            assert shared_bytes(raw.daemon) == 0
        proxy.join()


def test_shared_memory_counts_against_the_quota(start_lab):
    td = start_lab("[user alice]\nhost_memory = 100MiB\n").connect("alice")
    array = td.shared_array(60 * MIB, "uint8")
    with pytest.raises(tensord.Error, match="host memory") as refusal:
        td.shared_array(60 * MIB, "uint8")
    assert refusal.value.code == "quota_exceeded"
    del array, refusal
    gc.collect()
    tensor = td.tensor(NUMBERS)  # A ring would leave no room for the array.
    assert td.shared_array(50 * MIB, "uint8").size == 50 * MIB
    assert int(tensor[-1]) == NUMBERS[-1]


def test_only_a_sealed_memfd_with_its_pages_is_mapped(raw, tmp_path):
    for file, words in [
        (memfd(seals=0), "not sealed against shrinking"),
        (memfd(seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE), "cannot map"),
        (memfd(allocate=sparse), "lacks its pages"),
        (memfd(0, allocate=sparse), "lacks its pages"),
        (memfd(64 << 30, allocate=sparse), "lacks its pages"),
        (memfd((64 << 30) + 1, allocate=sparse), "limit of 64 GiB"),
        ((tmp_path / "file").open("wb"), "memfd"),
        (socket.socket(socket.AF_UNIX), "not a memfd"),
    ]:
        with file:
            assert words in raw.refusal("share", [file], out=MEMORY)
    assert "no descriptor" in raw.refusal("share", out=MEMORY)
    assert shared_bytes(raw.daemon) == memfds(raw.daemon) == 0


def test_spans_are_checked(raw):
    with memfd() as file:
        assert "error" not in raw.ask("share", [file], out=MEMORY)
    for span in (
        [MEMORY, -1, 4],
        [MEMORY, 0, -4],
        [MEMORY, MIB - 3, 4],
        [MEMORY, 2**63 - 1, 4],
        [MEMORY, 0],
        7,
    ):
        assert "invalid_argument" in raw.refusal("reclaim", span=span)
        raw.send("upload", out=TENSOR, dtype="uint8", shape=[4], span=span)
        assert "invalid_argument: upload" in raw.refusal("sync")
        raw.send("free", handles=[TENSOR])
    raw.send("upload", out=TENSOR, dtype="uint8", shape=[4], span=[MEMORY, MIB - 4, 4])
    for start in (-1, 1, 2**63 - 1):
        assert "there are no 4 bytes" in raw.refusal("read", tensor=TENSOR, start=start, span=[MEMORY, 0, 4])
    assert "expected a shared memory" in raw.refusal("reclaim", span=[TENSOR, 0, 4])
    assert raw.ask("read", tensor=TENSOR, span=[MEMORY, 0, 4])["shape"] == [4]


def test_descriptors_cannot_pile_up(td, raw):
    with memfd() as file:
        for _ in range(20):
            raw.ask("sync", [file] * 10)
        eventually(lambda: memfds(raw.daemon) == 0)
        hoarders = [Raw(td.address, td.device) for _ in range(20)]
        for hoarder in hoarders:
            hoarder.send("sync", [file], cut=9)
        eventually(lambda: memfds(raw.daemon) >= 8)
        raw.ask("sync")
        assert memfds(raw.daemon) == 8
        for hoarder in hoarders:
            hoarder.close()
        eventually(lambda: memfds(raw.daemon) == 0)


def test_a_user_has_a_limit_of_memories(raw):
    with memfd(4096) as file:
        outs = (msgpack.ExtType(1, number.to_bytes(8, "big")) for number in range(513))
        replies = [raw.ask("share", [file], out=out) for out in outs]
    assert "error" not in replies[500]
    assert replies[512]["error"]["code"] == "limit_exceeded"
