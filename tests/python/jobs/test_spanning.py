"""Jobs on two daemons. On a GPU both have that one, and meet through NCCL as if on two hosts. On the CPU,
tests/faulty/links.c takes NCCL's place."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from manual import blocks_of
from ranks import ADAMW, assert_same_bits, assert_same_state, assert_same_training, perceptron, samples
from rig import FOREVER, Server, eventually, level, line_job, refused

import tensord
from tensord import files

PEER = "--peer=127.0.0.0/8"


class Host(Server):
    def __init__(self, build, device, folder):
        super().__init__(build, device, folder)
        self.on_gpu = device.startswith("cuda")
        self.settings = ["env", f"NCCL_HOSTID={folder.name}", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"]
        self.settings.append(
            "CUDA_DEVICE_MAX_CONNECTIONS=32"
        )  # Others' kernels must not queue behind NCCL's.
        if not self.on_gpu:
            self.command[0] = build / "bin/tensord-faulty"

    def start(self, *flags):
        return super().start(*(flags or [PEER]), wrapper=self.settings)


def hosts_for(build, device):
    with ExitStack() as stack:
        folders = [
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensord-"))) for _ in range(2)
        ]
        hosts = [Host(build, device, folder) for folder in folders]
        yield hosts
        for host in hosts:
            if host.process:
                stack.callback(host.stop)


@pytest.fixture
def hosts(daemon, build, device):
    """The test starts them."""
    yield from hosts_for(build, device)


@pytest.fixture(scope="module")
def running(daemon, build, device):
    for hosts in hosts_for(build, device):
        for host in hosts:
            host.start().close()
        yield hosts


@pytest.fixture
def pair(running):
    with running[0].connect() as first, running[1].connect() as second:
        yield first, second
        for td in (first, second):
            for name in list(td.jobs):
                td.jobs[name].delete()


@pytest.fixture
def cpu_only(device):
    if device.startswith("cuda"):
        pytest.skip("it has nothing that depends on the device")


def both(first, second):
    return [first.device, (second, second.device)]


def test_steps_and_runs_match_one_device(pair):
    first, second = pair
    optimizer = ADAMW | {"clip_norm": 0.5}
    alone, job = (perceptron(first, optimizer, penalty=0.1, devices=x) for x in ([first.device], both(*pair)))
    for each in (alone, job):
        for seed, count in enumerate([6, 7, 1]):
            each.step(*samples(count, seed), lr=0.02)
        each.run(samples(29), batch_size=7, epochs=2, validation=samples(7, seed=1))
        assert each.wait().step == 13
    assert_same_training(job, alone)
    second.jobs[job.name].wait()
    assert_same_bits(second.jobs[job.name], job)
    assert (job.status().ranks, job.status().devices) == (2, [first.device])


def test_a_bad_sample_on_the_other_daemon_fails_the_step_on_both(pair):
    alone, job = perceptron(pair[0]), perceptron(pair[0], devices=both(*pair))
    x, labels = samples(6)
    job.step(x, labels)
    with refused("invalid_argument", "target 7 is out of range"):
        float(job.step(x, np.append(labels[:-1], 7)))
    assert job.resume().step == 1
    for each in (job, alone, alone):
        each.step(x, labels)
    assert_same_training(job, alone)
    pair[1].sync()


@pytest.mark.parametrize("lost", [1, 0])
def test_a_daemon_that_is_killed_fails_the_job_which_resumes(hosts, lost):
    timeout = "--collective-timeout=30"
    clients = [host.start(PEER, timeout) for host in hosts]
    job, options = perceptron(clients[0], name="run", devices=both(*clients)), {"batch_size": 7}
    job.run(samples(28), steps=FOREVER, **options)
    eventually(lambda: job.status().step)
    hosts[lost].kill()

    survivor = hosts[1 - lost].connect()
    assert float(line_job(survivor).step(*level(2.0))) == 4
    with refused("unavailable", f"rank {lost}, on another daemon, is lost"):
        (job if lost else survivor.jobs["run"]).wait()
    step = survivor.jobs["run"].status().step

    if lost:  # It comes back, at its checkpoint from before the first step.
        clients[1] = hosts[1].start(PEER, timeout)
        job.resume(devices=both(*clients))
    else:
        job = survivor.jobs["run"]
        job.resume(devices=[survivor.device])
    eventually(lambda: job.status().step > step)
    expected = perceptron(survivor)
    expected.run(samples(28), steps=job.cancel().step, **options)
    expected.wait()
    assert_same_state(job, expected, tolerance=2e-2)


def test_a_daemon_that_stops_answering_times_the_step_out_while_others_work(hosts):
    first, second = (host.start(PEER, f"--collective-timeout={20 if host.on_gpu else 4}") for host in hosts)
    job, other = line_job(first, devices=both(first, second)), hosts[0].connect()
    neighbour = line_job(other)
    for each in (neighbour, job):
        float(each.step(*level(1.0)))
    second.sync()
    os.kill(hosts[1].process.pid, signal.SIGSTOP)
    try:
        loss = job.step(*level(1.0))
        assert float(neighbour.step(*level(1.0))) == 0.25
        with refused("unavailable", "rank 1, on another daemon, is lost: there was no answer"):
            float(loss)
    finally:
        os.kill(hosts[1].process.pid, signal.SIGCONT)
    job.resume(devices=[first.device])
    assert float(job.step(*level(1.0))) == 0.25


def test_jobs_that_name_the_daemons_in_opposite_orders_both_finish(running):
    def train(hosts):
        with hosts[0].connect() as first, hosts[1].connect() as second:
            job = line_job(first, name=hosts[0].state.parent.name, devices=both(first, second))
            job.run(level(1.0, 6), batch_size=3, steps=200)
            status = job.wait()
            job.delete()
            return status.state, status.step

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(train, [running, running[::-1]])) == [("finished", 200)] * 2


@pytest.mark.usefixtures("cpu_only")
def test_a_paused_run_is_tuned_loaded_and_resumed_on_both(pair):
    job = perceptron(pair[0], ADAMW | {"accumulate": 2}, name="run", devices=both(*pair))
    job.run(samples(28), batch_size=7, steps=FOREVER)
    eventually(lambda: job.status().step)
    with refused("failed_precondition", "pause it first"):
        job.tune(lr=0.5)
    step = job.pause().step
    job.tune(lr=0.001)
    job.load({"bias": np.zeros(7, np.float32)}, allow_missing=True)
    job.resume()
    eventually(lambda: job.status().step > step + 1)
    job.cancel()
    job.run(samples(28), batch_size=7, steps=5)
    assert job.wait().step == pair[1].jobs["run"].wait().step
    assert_same_bits(pair[1].jobs["run"], job)
    with refused("invalid_argument", "give the arrays"):
        job.run(pair[0].dataset(*samples(28)))


@pytest.mark.usefixtures("cpu_only")
def test_a_job_grows_onto_a_new_daemon_and_onto_several_devices_of_each(hosts):
    first, second = (host.start(PEER, "--device=cpu:1") for host in hosts)
    alone, job = perceptron(first), perceptron(first, name="grown")
    for each in (alone, job):
        each.step(*samples(5), lr=0.05)
        each.run(samples(20), batch_size=7, steps=2)
        each.wait()
    devices = ["cpu:1", "cpu:0", (second, "cpu:0"), (second, "cpu:1")]
    job = perceptron(first, name="grown", if_exists="resume", devices=devices)
    for each in (alone, job):
        each.run(samples(20), batch_size=7, steps=4)
        each.wait()
        each.step(*samples(3))
    assert_same_training(job, alone)


@pytest.mark.usefixtures("cpu_only")
def test_an_admin_has_to_allow_the_daemon_the_user_and_the_address(hosts):
    config = hosts[0].state.with_name("config")
    config.write_text("[user bob]\ndistributed = true\n")
    first, second = hosts[0].start(PEER, f"--config={config}"), hosts[1].start("--log-level=info")
    with refused("permission_denied", 'needs a "peer"'):
        line_job(first, devices=both(first, second))
    assert not first.jobs
    assert not second.jobs

    hosts[1].stop()
    second = hosts[1].start("--peer=127.0.0.2", "--peer=::1")
    alice, bob = (tensord.connect(first.address, token=first.admin.create_token(x)) for x in ("alice", "bob"))
    with refused("permission_denied", 'needs "distributed = true"'):
        line_job(alice, devices=both(alice, second))
    with refused("permission_denied", r'127\.0\.0\.1, which is no "peer"'):
        line_job(bob, devices=both(bob, second)).step(*level(1.0))


def test_cpus_of_the_real_daemon_do_not_span(start_lab):
    first, second = (start_lab("", PEER).owner for _ in range(2))
    with refused("unsupported", "needs GPUs"):
        line_job(first, devices=["cpu:0", (second, "cpu:0")])


@pytest.mark.usefixtures("cpu_only")
def test_bad_moves_and_bad_states_are_refused(pair):
    job = line_job(pair[0])
    float(job.step(*level(1.0)))
    spans = {"devices": ["cpu:0"], "ranks": 2}
    for fields, code, words in [
        (spans | {"ranks": 1025}, "limit_exceeded", "limit of 1024"),
        (spans | {"first_rank": 2}, "invalid_argument", "not among 2 ranks"),
        (spans | {"first_rank": 1, "invite": True}, "invalid_argument", "rank 0 invites"),
        (spans | {"first_rank": 1, "rendezvous": b"short"}, "invalid_argument", "128 bytes"),
        (spans | {"first_rank": 1, "rendezvous": bytes(128)}, "invalid_argument", "no address"),
    ]:
        with refused(code, words):
            job._model.ask("job_move", **fields)

    assert job._model.ask("job_move", devices=["cpu:0"], ranks=1024)["ranks"] == 1024
    job.move(["cpu:0"])

    whole, ran = job.arrays(whole=True), line_job(pair[0])
    ran.run(level(8))
    ran.wait()
    no_parts = ran.arrays(whole=True)["tensord/job"].tobytes().replace(b"parts\1", b"parts\0")
    for changes, code, words in [
        ({"tensord/job": np.frombuffer(no_parts, np.uint8)}, "invalid_argument", "count of parts is 0"),
        ({"tensord/position/main": np.int64(-1)}, "invalid_argument", "position/main is -1"),
        ({"tensord/pending/main": np.int64(1)}, "invalid_argument", "pending/main is 1"),
        ({"tensord/job": np.uint8([0xDD, 0xFF, 0xFF, 0xFF, 0xFF])}, "data_loss", "damaged"),
        (line_job(pair[0]).arrays(whole=True), "invalid_argument", "its step is 0"),
        (line_job(pair[0], seed=1).arrays(whole=True), "failed_precondition", "another seed"),
    ]:
        file = files.send_arrays(pair[0]._session, files.store(whole | changes))
        with refused(code, words):
            job._model.ask("job_load", file=file, catch_up=True)
    assert float(job.step(*level(1.0))) == 0.25


def test_the_manuals_examples_run(hosts):
    """One GPU cannot be two ranks of a daemon, so there the first example has only it."""
    more = [] if hosts[0].on_gpu else ["--device=cpu:1"]
    td, other = (host.start(PEER, *more) for host in hosts)
    adaptation = (', "cuda:1"', "") if hosts[0].on_gpu else ("cuda:", "cpu:")
    names = {"td": td, "other": other}
    for example in blocks_of("docs/scaling.md", "python"):
        exec(example.text.replace(*adaptation).replace("tensord.connect()", "td"), names)
        np.testing.assert_allclose(names["job"].arrays()["w"], np.arange(8), atol=1e-3)
    assert (names["job"].state, names["job"].status().ranks) == ("cancelled", 1)
