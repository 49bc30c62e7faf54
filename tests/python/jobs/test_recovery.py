"""Jobs across crashes, shutdowns, damaged files and a full disk."""

import hashlib
import os
import random
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from rig import (
    FOREVER,
    PATIENCE_SECONDS,
    SGD,
    assert_undisturbed,
    eventually,
    level,
    line_job,
    losses,
    memory_used,
    network_job,
    refused,
    run_network,
    weight,
)

MIB = 1 << 20


def freeze_within_a_checkpoint(server):
    """That is, while it has a file of the job's open for writing."""
    process = Path(f"/proc/{server.process.pid}")

    def is_writing():
        with suppress(FileNotFoundError):
            return any(
                "safetensors" in link.readlink().name and link.lstat().st_mode & 0o200
                for link in (process / "fd").iterdir()
            )

    def caught():
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        return is_writing() or server.process.send_signal(signal.SIGCONT)

    eventually(caught)


@pytest.mark.parametrize(("seed", "checkpoint_every"), [(0, 1), (1, 5), (2, 50)])
def test_crashes_at_any_moment_change_no_bit(td, server, seed, checkpoint_every):
    moments, near = random.Random(seed), server.start()
    job = network_job(near, name="victim")
    run_network(near, job, steps=FOREVER, validate_every=11, checkpoint_every=checkpoint_every)
    for moment in ["at once", *moments.sample(["at once", "writing", "writing", *["later"] * 7], 10)]:
        if moment != "at once":
            resumed_at = job.status().step
            eventually(lambda: job.describe()["checkpoints"][-1]["step"] > resumed_at)  # noqa: B023
        if moment == "writing":
            freeze_within_a_checkpoint(server)
        else:
            time.sleep(moments.uniform(0, 0.02))
        server.kill()
        job = server.start().jobs["victim"]
    assert job.cancel().step >= 9
    assert_undisturbed(td, job, validate_every=11)
    stored = [path for path in server.state.rglob("*safetensors*") if path.is_file()]
    assert len(stored) == len(job.describe()["checkpoints"])


@pytest.mark.parametrize("seed", range(4))
def test_a_run_stops_early_at_the_same_step_after_crashes(server, seed):
    moments, td = random.Random(seed), server.start()
    job = line_job(td, name="victim", checkpoint_every=1)
    job.run(level(16), epochs=500, validation=level(14), early_stop=40)
    for _ in range(3):
        time.sleep(moments.uniform(0, 0.03))
        server.kill()
        job = server.start().jobs["victim"]
    assert (job.wait().state, job.status().step, job.arrays("best")["w"]) == ("finished", 43, 14)
    assert [row["step"] for row in job.metrics()] == sorted([*range(1, 44)] * 2)


def test_a_client_goes_on_from_the_checkpoint_after_a_crash(server):
    job = line_job(server.start(), name="fed")
    for number in range(5):
        job.step(*level(32), number=number)
        if number == 2:
            job.checkpoint()
    assert len(job.metrics()) == 5
    server.kill()
    job = line_job(server.start(), name="fed", if_exists="resume")
    assert (job.state, job.next_step, len(job.metrics())) == ("paused", 3, 3)
    for number in range(5):
        job.step(*level(32), number=number)
    assert (weight(job), losses(job)) == (31, [1024, 256, 64, 16, 4])


def test_sigterm_checkpoints_every_job(td, server):
    near = server.start()
    running, fed = network_job(near, name="running"), line_job(near, name="fed")
    run_network(near, running, steps=FOREVER, validate_every=FOREVER)
    float(fed.step(*level(8)))
    reached = eventually(lambda: running.status().step)
    server.stop()

    near = server.start()
    running, fed = near.jobs["running"], near.jobs["fed"]
    assert (fed.state, fed.next_step, weight(fed), losses(fed)) == ("paused", 1, 4, [64])
    resumed_at = running.describe()["checkpoints"][-1]["step"]
    assert resumed_at >= reached
    eventually(lambda: running.status().step > resumed_at)
    running.cancel()
    assert_undisturbed(td, running, validate_every=FOREVER)


def test_what_was_tuned_survives_a_crash(server):
    job = line_job(server.start(), name="tuned")
    job.tune(schedule={"kind": "table", "names": ["lr"], "values": [[[0.25]], [[0.125]], [[0.5]]]})
    job.step(*level(8))
    job.pause()
    server.kill()
    job = server.start().jobs["tuned"]
    job.resume()
    assert [float(job.step(*level(8))) for _ in range(3)] == [16, 9, 0]


def test_a_checkpoint_has_the_rate_of_its_own_step(server):
    start = {"w": np.zeros(MIB, np.float32)}  # Steps are slow enough for later ones to queue.
    job = server.start().create_job(lambda w: -w["w"][0], start, SGD, name="fed", checkpoint_every=20)
    for number in range(30):
        job.step(lr={0: 1, 20: 100}.get(number))
    eventually(lambda: job.describe()["checkpoints"])
    server.kill()
    job = server.start().jobs["fed"]
    job.step()
    assert job.arrays()["w"][0] == 21


def test_a_run_keeps_what_was_tuned_and_loaded(server):
    job = line_job(server.start(), name="tuned")
    job.run(level(8), steps=FOREVER)
    eventually(lambda: job.status().step)
    for change in (lambda: job.tune(lr=0), lambda: job.load({"w": 5.0})):
        step = job.status().step
        eventually(lambda: job.status().step > step)  # noqa: B023
        change()
        eventually(lambda: job.describe()["checkpoints"][-1]["step"] > step)  # noqa: B023
    server.kill()
    job = server.start().jobs["tuned"]
    step = job.status().step
    eventually(lambda: job.status().step > step)
    assert weight(job) == 5


def test_a_second_daemon_refuses_the_state_folder(server, folder):
    job = line_job(server.start())
    job.run(level(8), steps=FOREVER, checkpoint_every=1)
    command = [*server.command, f"--listen=unix:{folder}/second"]
    second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert second.returncode == 1
    assert str(server.state) in second.stderr
    step = job.checkpoint().step
    eventually(lambda: job.status().step > step)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-len(content) // 8] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 100), Path.unlink])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(td, server, damage):
    near = server.start()
    job = network_job(near, name="victim")
    run_network(near, job, steps=FOREVER, validate_every=11, checkpoint_every=20)
    eventually(lambda: job.status().step > 60)
    server.stop()
    damage(server.checkpoint_files()[-1])
    job = server.start().jobs["victim"]
    step = job.status().step
    eventually(lambda: job.status().step > step)
    job.cancel()
    assert_undisturbed(td, job, validate_every=11)


def test_a_damaged_checkpoint_does_not_bring_back_an_earlier_run(server):
    job = line_job(server.start(), name="victim")
    job.run(level(8), steps=FOREVER, checkpoint_every=10)
    eventually(lambda: job.status().step > 0)
    job.cancel()
    job.run(level(2), steps=FOREVER)
    server.kill()
    flip_a_bit(server.checkpoint_files()[-1])
    job = server.start().jobs["victim"]
    status = job.wait()
    assert (status.state, status.cause.code) == ("paused", "data_loss")
    assert [checkpoint["step"] for checkpoint in job.describe()["checkpoints"]] == [status.step]


def test_a_checkpoint_with_impossible_progress_is_damaged_too(server):
    job = line_job(server.start(), name="victim", keep_checkpoints=3)
    for _ in range(3):
        job.step(*level(8))
        job.checkpoint()
    server.stop()
    _, middle, latest = server.checkpoint_files()
    flip_a_bit(latest)
    head, key, rest = middle.read_bytes().partition(b'"sha256":"')
    checked = rest[64:].replace(b"epoch\0", b"epoch\xff")
    middle.write_bytes(head + key + hashlib.sha256(checked).hexdigest().encode() + checked)
    job = server.start().jobs["victim"]
    job.arrays()
    assert (job.status().step, job.status().cause.code) == (1, "data_loss")


def test_a_job_that_is_deleted_during_a_checkpoint_leaves_no_file(server):
    td = server.start()
    for _ in range(3):
        job = counting_job(td)
        job.run(np.zeros(1), steps=FOREVER, checkpoint_every=1)
        eventually(lambda: len(list(server.state.glob("checkpoints/*"))) > 1)
        job.delete()
        assert not server.checkpoint_files()


def test_a_job_with_no_whole_checkpoint_fails_alone(server):
    td = server.start()
    line_job(td, name="lost").run(level(8), steps=FOREVER)
    server.stop()
    for path in server.checkpoint_files():
        flip_a_bit(path)
    td = server.start()
    with refused("data_loss"):
        td.jobs["lost"].wait()
    with refused("data_loss"):
        td.jobs["lost"].arrays()
    assert float(line_job(td, name="lost", if_exists="replace").step(*level(2))) == 4


class SmallDisk:
    """A file system that only the daemon has mounted."""

    def __init__(self, server):
        server.state.mkdir()
        mount = 'mount -t tmpfs -o size=32m,mode=700 none "$0" && exec "$@"'
        wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, server.state]
        if subprocess.run([*wrapper, "true"], check=False).returncode:
            pytest.skip("this user cannot mount a tmpfs")
        self.td = server.start(wrapper=wrapper)
        self._filler = Path(f"/proc/{server.process.pid}/root{server.state}/filler")

    def fill(self):
        with self._filler.open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(MIB))

    def make_room(self):
        self._filler.unlink()


class FileSizeLimit:
    """Stops checkpoints and not the catalog, and needs no privilege."""

    def __init__(self, server):
        self.td, self._process = server.start(), server.process.pid

    def fill(self):
        resource.prlimit(self._process, resource.RLIMIT_FSIZE, (MIB, resource.RLIM_INFINITY))

    def make_room(self):
        resource.prlimit(self._process, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.fixture(params=[SmallDisk, FileSizeLimit])
def disk(request, server):
    return request.param(server)


def counting_job(td):
    """Each of its weights is the number of steps."""
    start = {"w": np.zeros(MIB // 2, np.float32)}
    return td.create_job(lambda w, x: -td.ops.sum(w["w"]), start, {"kind": "sgd", "lr": 1.0}, name="counting")


def run_until_full(disk):
    job = counting_job(disk.td)
    job.run(np.zeros(1), steps=FOREVER, checkpoint_every=10)
    eventually(lambda: disk.fill() or job.state == "paused")
    with refused("disk_full"):
        job.wait()
    return job


def test_a_full_disk_pauses_a_run_until_there_is_room(disk):
    job = run_until_full(disk)
    step, saved = job.status().step, job.describe()["checkpoints"][-1]["step"]
    assert (set(job.arrays()["w"]), set(job.arrays(saved)["w"])) == ({step}, {saved})
    eventually(lambda: memory_used(disk.td) == 0)
    disk.make_room()
    job.resume()
    eventually(lambda: job.describe()["checkpoints"][-1]["step"] > step)
    step = job.cancel().step
    assert (set(job.arrays()["w"]), [row["step"] for row in job.metrics()]) == ({step}, [*range(1, step + 1)])


def test_a_full_disk_pauses_a_job_that_a_client_feeds(disk):
    job = counting_job(disk.td)
    job.step(0.0)
    disk.fill()
    with refused("disk_full"):
        job.checkpoint()
    with refused("failed_precondition", "cannot save"):
        float(job.step(0.0))
    disk.make_room()
    job.resume()
    job.step(0.0)
    assert set(job.arrays(job.checkpoint().step)["w"]) == {2}


def test_on_a_full_disk_a_job_is_cancelled_downloaded_and_deleted(disk, tmp_path):
    job = run_until_full(disk)
    disk.fill()
    status = job.cancel()
    assert status.state == "cancelled"
    job.download(tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes().endswith(np.full(MIB // 2, status.step, "<f4").tobytes())
    assert len(job.metrics()) == status.step
    job.delete()
    assert not disk.td.jobs


def test_a_job_that_was_cancelled_on_a_full_disk_is_saved_when_it_trains_on(disk):
    job = counting_job(disk.td)
    job.step(0.0)
    disk.fill()
    assert job.cancel().cause.code == "disk_full"
    disk.make_room()
    job.step(0.0)
    assert set(job.arrays(job.pause().step)["w"]) == {2}


def test_a_full_disk_does_not_reopen_a_finished_run(disk):
    job = counting_job(disk.td)
    job.run(np.zeros(1))
    job.wait()
    disk.fill()
    job.tune(lr=2.0)
    with refused("disk_full"):
        job.checkpoint()
    assert job.state == "finished"
    disk.make_room()
    status = job.checkpoint()
    assert (status.state, status.cause) == ("finished", None)


def test_the_best_checkpoint_waits_for_room(disk):
    job, data = counting_job(disk.td), disk.td.dataset(np.zeros(1))
    job.run(data, steps=FOREVER, validation=data, validate_every=40)
    eventually(lambda: job.status().validation)
    eventually(lambda: disk.fill() or job.state == "paused")
    disk.make_room()
    job.cancel()
    validated = [row["step"] for row in job.metrics() if row["mode"] == "eval"]
    assert set(job.arrays("best")["w"]) == {validated[-1]}


def test_a_full_disk_refuses_what_it_cannot_keep(disk):
    job, data = counting_job(disk.td), disk.td.dataset(np.zeros(1))
    disk.fill()
    with refused("disk_full"):
        disk.td.dataset(np.ones(MIB))
    with refused("disk_full"):
        job.run(data)
    disk.make_room()
    assert len(disk.td.dataset(np.ones(MIB))) == MIB
    job.resume()
    assert job.wait().step == 1
