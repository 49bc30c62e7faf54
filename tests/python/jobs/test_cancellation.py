"""Deadlines, cancelling, and what they leave unharmed."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig import SGD, endless, eventually, level, line_job, losses, memory_used, refused, weight

import tensord


def stuck_job(td):
    """As `line_job`, but a step on three samples does not end."""

    def loss(weights, x, y):
        miss = td.ops.mean((x * weights["w"] - y) ** 2)
        return miss + endless(td, td.ops.sum(x)) if x.shape[0] == 3 else miss

    return td.create_job(loss, {"w": 0.0}, SGD)


def await_busy(td, other):
    """Until the device has begun what `td` has sent."""
    td.flush()
    name = td.device

    def seconds():
        return next(device["busy_seconds"] for device in other.stats()["devices"] if device["name"] == name)

    before = seconds()
    eventually(lambda: seconds() > before + 0.02)


def test_a_deadline_drops_only_the_work_within_it(td):
    before = td.tensor([1.0, 2.0]) + 1
    with td.deadline(0.02):
        late = endless(td)
        with td.deadline(3600):
            derived = late + 1
    with refused("deadline_exceeded"):
        td.sync()
    assert (before * 2).numpy().tolist() == [4, 6]
    with refused("deadline_exceeded"):
        derived.numpy()
    with td.deadline(3600):
        assert (before + 1).numpy().tolist() == [3, 4]


def test_a_long_check_of_a_constant_is_cut_like_other_work(td, device):
    length = 1 << (40 if device.startswith("cuda") else 44)  # A GPU's grid has a limit.

    def select_nothing(x):
        return td.ops.index_select(x, 1, td.ops.zeros([length], "int64"))

    with td.deadline(0.05), refused("deadline_exceeded"):
        td.program(select_nothing)(td.ops.zeros([0, 3])).numpy()
    assert float(td.tensor(1.0) + 1) == 2


def test_a_deadline_is_its_threads_alone(td):
    with ThreadPoolExecutor(1) as pool, td.deadline(0):
        assert pool.submit(lambda: float(td.tensor(1.0) + 1)).result() == 2
        with refused("deadline_exceeded"):
            float(td.tensor(1.0) + 1)


@pytest.mark.parametrize("seconds", [-1, float("nan"), "soon", None])
def test_a_deadline_is_a_number_of_seconds(td, seconds):
    with refused("invalid_argument", "deadline"), td.deadline(seconds):
        pass


def test_a_cancelled_assign_leaves_the_old_value_and_fails_no_other_read(td):
    state = td.tensor([1.0, 2.0])
    td.sync()
    result = endless(td)
    td.ops.assign(state, 7)
    td.cancel()
    assert state.numpy().tolist() == [1, 2]
    with refused("cancelled"):
        result.numpy()
    td.ops.assign(state, 7)
    assert state.numpy().tolist() == [7, 7]


def test_an_assign_that_is_cut_into_slices_is_whole_or_absent(td):
    state = td.ops.zeros([1 << 21])

    def overwrite(x):
        value = td.ops.arange(1 << 21, dtype="float32") + x
        for _ in range(40):
            value = td.ops.sin(value)
        td.ops.assign(state, value + 2)

    program, one = td.program(overwrite), td.tensor(1.0)
    program(one)
    for seconds in (0.002, 0.01):
        td.ops.assign(state, 0)
        td.sync()
        with td.deadline(seconds):
            program(one)
        td.stats()
        try:
            td.sync()
            expected = state.shape[0]
        except tensord.Error:
            expected = 0
        assert np.count_nonzero(state.numpy()) == expected


def test_cancelling_keeps_an_earlier_mistake(td):
    td.ops.reshape(td.tensor([1.0]), [2])
    endless(td)
    td.cancel()
    with refused("invalid_argument", "reshape"):
        td.sync()
    td.sync()


def fill_the_backlog(td, x):
    td._session.transfers.shares_memory = False
    for _ in range(12):
        td.tensor(np.zeros(4 << 20, np.uint8))
    (x + 1).numpy()


HOLDS = {
    "a small read": lambda td, x: x.numpy(),
    "a long read": lambda td, x: (td.ops.zeros([2 << 20]) + x).numpy(),
    "a sized op": lambda td, x: td.ops.nonzero(td.ops.reshape(x, [1])).numpy(),
    "a copy": lambda td, x: x.to(td.devices[1]).numpy(),
    "a dataset": lambda td, x: td.dataset(td.ops.reshape(x, [1])),
    "a backlog": fill_the_backlog,
    "a full ring": lambda td, x: (x + td.tensor(np.zeros(40 << 20, np.uint8))[0]).numpy(),
}


@pytest.mark.parametrize("hold", HOLDS)
def test_a_cancel_gets_through(daemon, td, hold):
    x = endless(td)
    with daemon.connect() as other, ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(HOLDS[hold], td, x)
        await_busy(td, other)
        if hold == "a backlog":
            eventually(lambda: td._session.connection._unsent)
        if hold == "a full ring":
            eventually(lambda: td._session.transfers._ring and td._session.connection._awaited)
        assert not waiter.done()
        td.cancel()
        with refused("cancelled"):
            waiter.result()
    assert float(td.tensor(2.0) * 2) == 4


def test_ctrl_c_leaves_a_connection_that_can_cancel(daemon, td):
    def interrupt():
        with daemon.connect() as other:
            await_busy(td, other)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    x = td.ops.zeros([2 << 20]) + endless(td)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            x.numpy()
    finally:
        signal.signal(signal.SIGINT, previous)
    td.cancel()
    assert float(td.tensor(2.0) * 2) == 4
    del x
    eventually(lambda: memory_used(td) == 0)


@pytest.mark.parametrize("code", ["cancelled", "deadline_exceeded"])
def test_a_job_goes_on_from_its_last_good_step(daemon, td, code):
    job = stuck_job(td)
    float(job.step(*level(8)))
    with daemon.connect() as other:
        live = other.jobs[job.name].live["w"]
        with td.deadline(0.05 if code == "deadline_exceeded" else 3600):
            job.step(*level(8, samples=3))
            behind = job.step(*level(8))
            copy = job.parameters["w"]
        if code == "cancelled":
            td.cancel()
        for dropped in (behind, copy):
            with refused(code):
                float(dropped)
        assert float(live + 0) == 4
        assert job.next_step == 1
        float(job.step(*level(8)))
        assert (weight(job), float(live + 0), losses(job)) == (6, 6, [64, 16])


@pytest.mark.parametrize("code", ["cancelled", "deadline_exceeded"])
def test_an_evaluation_is_dropped_and_its_dataset_stays(daemon, td, code):
    job, data = stuck_job(td), td.dataset(*level(8, samples=3))

    def evaluate():
        with td.deadline(0.1 if code == "deadline_exceeded" else 3600):
            job.evaluate(data, batch_size=3)

    with daemon.connect() as other, ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(evaluate)
        if code == "cancelled":
            await_busy(td, other)
            td.cancel()
        with refused(code):
            waiter.result()
    assert job.evaluate(data, batch_size=1)["loss"] == 64


def test_a_run_outlives_its_clients_cancel_and_deadline(td):
    job, data = line_job(td), td.dataset(*level(8))
    job.run(data, steps=2000)
    td.cancel()
    with td.deadline(0):
        assert job.wait().step == 2000
