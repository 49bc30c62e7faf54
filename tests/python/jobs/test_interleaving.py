"""Clients do anything to the same jobs in any order, and the count of steps stays true."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig import eventually, memory_used

import tensord

NAMES = ["first", "second"]
SIZE = 20_000
EXPECTED_CODES = {"failed_precondition", "not_found", "not_finite", "cancelled", "out_of_memory"}


def open_counter(td, name, if_exists="resume"):
    """Each step adds 1 to every weight and to the buffer, and its loss is the count of steps before it."""

    def loss(weights, x):
        before = td.ops.cast(weights["count"], "float32")
        td.ops.assign(weights["count"], weights["count"] + 1)
        total = td.ops.sum(weights["w"])
        return before + (td.ops.detach(total) - total) + td.ops.sum(x)

    parameters, optimizer = {"w": np.zeros(SIZE, np.float32)}, {"kind": "sgd", "lr": 1.0}
    options = {"name": name, "if_exists": if_exists, "checkpoint_every": 13}
    return td.create_job(loss, parameters, optimizer, buffers={"count": 0}, **options)


def check_weights(arrays):
    assert set(arrays["w"]) == {arrays["count"].item()}


def check_log(job):
    rows = [(row["step"], row["loss"]) for row in job.metrics() if row["mode"] == "train"]
    assert rows == [(step + 1, step) for step in range(len(rows))]
    return len(rows)


def act(td, job, choices):
    def zeros(samples):
        return np.zeros(samples, np.float32)

    def feed():
        for _ in range(choices.choice([1, 5, 120])):
            job.step(zeros(choices.choice([1, 2])))

    def run(**options):
        job.run(zeros(5), steps=choices.choice([1, 30, 2000]), batch_size=2, **options)

    def read_live():
        live = job.live
        assert td.program(lambda: td.ops.amax(abs(live["w"] - live["count"])))().item() == 0

    def check_checkpoint():
        step = choices.choice([*(x["step"] for x in job.describe()["checkpoints"]), None])
        arrays = job.arrays(step)
        check_weights(arrays)
        assert step in (None, arrays["count"])

    actions = [feed, feed, feed, run, run, job.pause, job.resume, job.resume, job.cancel, job.cancel]
    actions += [job.checkpoint, read_live, check_checkpoint, lambda: job.parameters, lambda: check_log(job)]
    actions += [lambda: run(validation=zeros(3), validate_every=17), lambda: job.evaluate(zeros(3))]
    actions += [lambda: job.step(zeros(1) + np.nan), lambda: job.tune(lr=1.0), lambda: job.next_step]
    choices.choice(actions)()


def visit(server, choices):
    """One connection's life, which may end with steps in flight."""
    with server.connect() as td:
        job = None
        for _ in range(12):
            try:
                if not job or choices.random() < 0.2:
                    job = None
                    job = open_counter(
                        td, choices.choice(NAMES), choices.choice(["resume"] * 20 + ["replace"])
                    )
                act(td, job, choices)
            except tensord.Error as error:
                assert error.code in EXPECTED_CODES, error
        td._session.connection.syncs_at_close &= choices.random() < 0.5


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_requests(server, seed):
    choices = random.Random(seed)
    for ending in (server.kill, server.stop):
        server.start("--memory-limit=320KiB" if seed % 2 else "--memory-limit=1GiB")
        with ThreadPoolExecutor(3) as clients:
            list(clients.map(visit, [server] * 6, [random.Random(choices.random()) for _ in range(6)]))
        ending()

    td = server.start()
    for job in td.jobs.values():
        step, arrays = job.cancel().step, job.arrays()
        check_weights(arrays)
        assert step == arrays["count"] == check_log(job)
    eventually(lambda: memory_used(td) == 0)
