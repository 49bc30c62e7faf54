"""A long validation or evaluation holds up nothing that ought to end it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig import FOREVER, SGD, eventually, level, line_job, line_loss, memory_used, refused

ENDLESS = np.zeros(1 << 22, np.uint8)


def slow_job(td):
    """It would take hours to evaluate ENDLESS one sample at a time."""

    def measure(weights, x):
        square = td.ops.full([512, 512], 0.0) + weights["w"] + td.ops.mean(td.ops.cast(x, "float32"))
        return td.ops.mean(square @ square)

    return td.create_job(line_loss(td), {"w": 0.0}, SGD, eval_fn=measure, name="slow")


def await_work(job):
    seconds = job.status().device_seconds
    eventually(lambda: job.status().device_seconds > seconds + 0.02)


def begin_validating(td):
    job = slow_job(td)
    job.run(level(8), steps=3, batch_size=1, validate_every=3, validation=ENDLESS)
    eventually(lambda: job.status().step == 3)
    await_work(job)
    return job


@pytest.mark.parametrize("end", ["pause", "cancel"])
def test_stopping_a_run_ends_its_validation(server, end):
    td = server.start()
    status = getattr(begin_validating(td), end)()
    assert (status.step, status.validation, status.cause) == (3, {}, None)
    eventually(lambda: memory_used(td) == 0)


def test_sigterm_ends_a_validation_which_then_begins_again(server):
    job = begin_validating(server.start())
    server.stop()
    job = server.start().jobs["slow"]
    await_work(job)
    assert (job.state, job.status().step) == ("running", 3)


def test_a_new_run_follows_a_validation_that_a_resumed_run_began_with(server):
    job = begin_validating(server.start())
    job.pause()
    job.resume()
    await_work(job)
    job.cancel()
    job.run(level(8), steps=2, batch_size=1)
    assert job.wait().step == 5


def test_an_evaluation_ends_with_its_client(server):
    job = slow_job(server.start())
    job.evaluate(ENDLESS[:1], 1)
    with server.connect() as other, refused("deadline_exceeded"):
        other.jobs["slow"].evaluate(ENDLESS, timeout=0.2)
    assert float(job.step(*level(2))) == 4


def test_evaluations_without_a_break_hold_back_no_run(server):
    td, done = server.start(), threading.Event()
    job = line_job(td, name="line")
    job.run(level(8), steps=FOREVER, batch_size=1)

    def evaluate():
        with server.connect() as other:
            data, same = other.dataset(*level(8, 2000)), other.jobs["line"]
            while not done.is_set():
                same.evaluate(data)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(evaluate) for _ in range(3)]
        try:
            for _ in range(10):
                await_work(job)
                step = job.status().step
                eventually(lambda step=step: job.status().step > step)
            assert job.cancel().state == "cancelled"
        finally:
            done.set()
    assert not any(client.exception() for client in clients)


def test_a_job_pauses_during_an_evaluation(server):
    job = slow_job(server.start())
    job.evaluate(ENDLESS[:1], 1)
    job.step(*level(2))
    with server.connect() as other:
        with refused("deadline_exceeded"):
            other.jobs["slow"].evaluate(ENDLESS, timeout=0.2)
        assert job.pause().step == 1


def test_a_constant_that_found_no_room_is_brought_again(server):
    td = server.start("--memory-limit=1MiB")
    table = td.tensor(np.ones(100_000, np.float32))
    job = td.create_job(line_loss(td), {"w": 0.0}, SGD, eval_fn=lambda w, x: td.ops.sum(table * x))
    job.step(*level(2))
    data, filler = td.dataset(np.ones(1, np.float32)), td.tensor(np.ones(100_000, np.float32))
    with refused("out_of_memory"):
        job.evaluate(data)
    del filler
    assert job.evaluate(data) == {"loss": 100_000}


def test_the_constants_of_a_replaced_graph_are_let_go(server):
    td = server.start("--memory-limit=1MiB")
    job = line_job(td)
    for shift in range(8):

        def transform(x, y, shift=shift):
            return x, y + td.ops.mean(td.tensor(np.full(50_000, shift, np.float32)))

        job.run(level(0), batch_size=2, transform=transform)
        assert job.wait().step == shift + 1


def test_the_best_checkpoint_is_read_while_better_ones_replace_it(td):
    start = {"w": np.zeros(50_000, np.float32)}
    job = td.create_job(lambda w, x: -td.ops.sum(w["w"]), start, SGD, keep_checkpoints=1)
    job.run(np.zeros(1), steps=FOREVER, validation=np.zeros(1))
    eventually(lambda: any(checkpoint["best"] for checkpoint in job.describe()["checkpoints"]))
    weights = [job.arrays("best")["w"][0] for _ in range(100)]
    assert weights == sorted(weights)
