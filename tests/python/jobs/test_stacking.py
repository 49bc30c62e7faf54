"""Runs with the same plan take their steps together, and each ends as it would have alone."""

import numpy as np
import pytest
from rig import FOREVER, eventually, losses

JOBS, SAMPLES, CLASSES, WORDS = 8, 8000, 5, 20


@pytest.fixture
def td(start_lab):
    return start_lab("", "--stacking=always").connect("alice")


def perceptron(td, w, images, words, rate):
    x = td.ops.linear(td.ops.flatten(images, 1), w["hidden"], w["bias"])
    return td.ops.dropout(td.ops.tanh(x), rate, True)


def medley(td, w, images, words, rate):
    """Has a convolution, a batch of products, a sort, and a scatter in its gradient."""
    x = td.ops.reshape(td.ops.tanh(td.ops.conv2d(images, w["conv"])), (-1, 4, 36))
    x = td.ops.flatten(x @ td.ops.transpose(x, 1, 2), 1) / 36
    return td.ops.dropout(x + td.ops.sort(td.ops.embedding(words, w["table"]), -1)[0], rate, True)


def make_job(td, number, model=perceptron, **options):
    """No two have the same weights, seed, learning rate or dropout rate."""

    def loss(w, images, words, labels):
        features = model(td, w, images, words, 0.1 + 0.02 * number)
        return td.ops.cross_entropy(td.ops.linear(features, w["head"]), labels)

    random = np.random.default_rng(number)
    shapes = {"hidden": (16, 64), "bias": (16,), "head": (CLASSES, 16)}
    if model is medley:
        shapes = {"conv": (4, 1, 3, 3), "table": (WORDS, 16), "head": (CLASSES, 16)}
    weights = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    optimizer = {
        "kind": "adamw",
        "lr": 1e-3 + 1e-4 * number,
        "schedule": {"kind": "exponential", "gamma": 0.999},
    }
    return td.create_job(loss, weights, optimizer, seed=number, **options)


def samples(number):
    """A dataset's size is part of the plan, so all have the same."""
    random = np.random.default_rng(100 + number)
    images = random.normal(size=(SAMPLES, 1, 8, 8)).astype(np.float32)
    return images, random.integers(0, WORDS, SAMPLES), random.integers(0, CLASSES, SAMPLES)


def start(td, job, data, steps=FOREVER):
    job.run(td.dataset(*data), batch_size=8, steps=steps, shuffle=False)
    return job


def stacked_steps(td):
    return next(device["stacked_steps"] for device in td.stats()["devices"] if device["name"] == td.device)


def start_crowd(td, model=perceptron, **options):
    jobs = [make_job(td, number, model, **options) for number in range(JOBS)]
    before = stacked_steps(td)
    for number, job in enumerate(jobs):
        start(td, job, samples(number))
    eventually(lambda: stacked_steps(td) > before)
    return jobs


def stop(jobs):
    for job in jobs:
        job.cancel()
    return [job.status().step for job in jobs]


def assert_same_course(td, job, alone, tolerance=1e-3):
    """A GPU may round a stack's products differently."""
    assert job.status().step == alone.status().step
    tolerance = 0 if td.device.startswith("cpu") else tolerance
    np.testing.assert_allclose(losses(job), losses(alone), rtol=tolerance, atol=tolerance)
    expected = alone.arrays()
    for name, array in job.arrays().items():
        np.testing.assert_allclose(array, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("model", "precision"), [(perceptron, None), (medley, None), (perceptron, "bf16")])
def test_jobs_that_join_and_leave_a_stack_end_as_they_would_alone(td, model, precision):
    def make(number):
        return make_job(td, number, model, precision=precision)

    crowd = start_crowd(td, model, precision=precision)
    visits = {JOBS + i: 150 + 37 * i for i in range(4)}
    visitors = [start(td, make(number), samples(number), steps) for number, steps in visits.items()]
    for job in visitors:
        job.wait()
    stop(crowd)

    before = stacked_steps(td)
    for job, (number, steps) in zip(visitors, visits.items(), strict=True):
        alone = start(td, make(number), samples(number), steps)
        alone.wait()
        assert_same_course(td, job, alone, 5e-2 if precision else 1e-3)
    assert stacked_steps(td) == before


@pytest.mark.parametrize(
    ("column", "value", "code"), [(0, np.nan, "not_finite"), (2, 99, "invalid_argument")]
)
def test_a_failure_stops_one_member_at_its_last_good_step(td, column, value, code):
    good_steps = 950  # A newcomer is owed time, and at first may run by itself.
    spoiled = samples(JOBS)
    spoiled[column][8 * good_steps] = value
    crowd = start_crowd(td)
    witness = start(td, make_job(td, JOBS + 1), samples(JOBS + 1), good_steps + 100)
    victim = start(td, make_job(td, JOBS), spoiled)
    eventually(lambda: victim.state == "failed")
    witness.wait()
    assert victim.status().cause.code == code
    assert {job.state for job in crowd} == {"running"}
    stop(crowd)

    for job, number, data in (victim, JOBS, spoiled), (witness, JOBS + 1, samples(JOBS + 1)):
        alone = start(td, make_job(td, number), data, good_steps + 100 * (job is witness))
        alone.wait()
        assert_same_course(td, job, alone)


def test_the_members_bills_add_up_to_the_devices_time(td):
    crowd = start_crowd(td)
    eventually(lambda: all(job.status().step >= 300 for job in crowd))
    stop(crowd)
    bills = [job.status().device_seconds for job in crowd]
    stats = td.stats()
    busy = sum(device["busy_seconds"] for device in stats["devices"])
    assert sum(user["device_seconds"] for user in stats["users"]) == pytest.approx(busy, rel=0.01)
    assert min(bills) > 0
    assert 0.5 * busy < sum(bills) < 1.01 * busy  # Uploading the datasets is no job's.


def test_small_jobs_in_a_half_type_are_stacked_by_default(start_lab):
    stop(start_crowd(start_lab().connect("alice"), precision="bf16"))


@pytest.mark.parametrize("flags", [["--stacking=off"], ["--stacking=always", "--no-optimize"]])
def test_stacking_can_be_turned_off(start_lab, flags):
    td = start_lab("", *flags).connect("alice")
    jobs = [start(td, make_job(td, number), samples(number)) for number in range(JOBS // 2)]
    eventually(lambda: all(job.status().step >= 300 for job in jobs))
    stop(jobs)
    assert stacked_steps(td) == 0
