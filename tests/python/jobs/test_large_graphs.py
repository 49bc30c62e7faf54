"""Graphs that are too large to build between two other requests give what small ones do."""

import numpy as np
import pytest
from rig import SGD, eventually, level, losses, memory_used, refused, weight

LINKS = 700  # Enough to pass what the daemon builds at once.


def chain(x):
    for _ in range(LINKS):
        x = x + 1
    return x - LINKS


def gru(td, steps, layers=1, dropout=0.0, x=None):
    random = np.random.default_rng(0)
    weights = [td.tensor(random.normal(size=(6, 2)).astype(np.float32)) for _ in range(2 * layers)]
    x = td.ops.ones([steps, 1, 2]) if x is None else x
    return td.ops.gru(x, td.ops.zeros([layers, 1, 2]), weights, False, layers, dropout, True, False, False)[0]


def test_a_large_op_keeps_its_place_among_small_ones(td):
    before = td.tensor(1.0) + 1
    long, short = gru(td, 60), gru(td, 3)
    after = long[:3] + before
    np.testing.assert_allclose(after.numpy(), short.numpy() + 2, rtol=1e-5)


def test_a_large_random_op_draws_once(td):
    def next_number(steps):
        td.seed(1)
        gru(td, steps, layers=2, dropout=0.5)
        return float(td.ops.rand([]))

    assert next_number(2) == next_number(30)


def test_a_large_op_fails_alone(td):
    poisoned = td.ops.index_select(td.ops.ones([60, 1, 2]), 0, td.tensor([99] * 60))
    fine, failed = td.tensor(1.0) + 1, gru(td, 60, x=poisoned)
    with refused("invalid_argument", "index_select"):
        failed.numpy()
    assert float(fine) == 2


def test_a_large_program_is_called_inlined_and_differentiated(td):
    square = td.program(lambda x: chain(x) * x)
    assert float(square(3.0)) == 9
    assert float(td.program(lambda x: square(x) + 1)(3.0)) == 10
    assert float(td.grad(square)(3.0)[0]) == 6


def test_a_large_recording_can_fail_or_be_abandoned(td):
    with refused("invalid_argument", "reshape"):
        td.program(lambda x: td.ops.reshape(chain(x), [2]))(1.0)
    with pytest.raises(ZeroDivisionError):
        td.program(lambda x: (chain(x), 1 / 0))(1.0)
    assert float(td.program(chain)(1.0)) == 1


def test_a_large_step_trains_runs_and_evaluates(td):
    job = td.create_job(lambda w, x, y: td.ops.mean((chain(x * w["w"]) - y) ** 2), {"w": 0.0}, SGD)
    job.step(*level(8))
    job.step(*level(8))
    data = td.dataset(*level(8, samples=3))
    job.run(data, batch_size=2, validation=data)
    job.wait()
    assert (weight(job), losses(job), losses(job, "eval")) == (7.5, [64, 16, 4, 1], [0.25])
    assert job.evaluate(data)["loss"] == 0.25


def test_many_handles_go_together_with_a_job_among_them(daemon, td):
    for ending in ("free", "close"):
        with daemon.connect() as other:
            job = other.create_job(lambda w, x: other.ops.sum(w["w"] * x), {"w": 0.0}, SGD, name=ending)
            float(job.step(1.0))
            held = [job, *(part for _ in range(10) for part in other.ops.unbind(other.ops.ones([256])))]
            other.sync()
            if ending == "free":
                del job, held
                other.sync()
        eventually(lambda: td.jobs[ending].state == "paused" and memory_used(td) == 0)  # noqa: B023


def test_a_client_may_leave_while_its_graph_is_built(daemon, td):
    with daemon.connect() as other:
        held = gru(other, 2000)
        other.flush()
    del held
    eventually(lambda: len(td.stats()["clients"]) == 2 and memory_used(td) == 0)
