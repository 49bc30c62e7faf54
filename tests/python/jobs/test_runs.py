"""Jobs that the daemon feeds from a dataset."""

import numpy as np
import pytest
from rig import FOREVER, SGD, eventually, level, line_job, losses, refused, run_script, weight

import tensord

STILL = SGD | {"lr": 0.0}


def spy_job(td, **options):
    """Its loss tells which samples a batch had, since each is a bit."""
    return td.create_job(lambda w, bits: 0 * w["w"] + td.ops.sum(bits), {"w": 0.0}, SGD, **options)


def bits(samples):
    return 2 ** np.arange(samples, dtype=np.float32)


def test_a_run_fits_a_line(td):
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    job, data = line_job(td), td.dataset(x, 3 * x)
    assert job.evaluate(data)["miss"] == pytest.approx(np.abs(3 * x).mean())
    job.run(data, epochs=20, batch_size=16, flush_every=10)
    seen = list(job.watch())
    assert [status.step for status in seen] == sorted(status.step for status in seen)
    assert (seen[-1].state, seen[-1].step, seen[-1].last_step, seen[-1].epoch) == ("finished", 80, 80, 20)
    assert weight(job) == pytest.approx(3, abs=1e-3)
    assert [(row["step"], row["epoch"]) for row in job.metrics()] == [(i + 1, i // 4) for i in range(80)]


def test_a_run_keeps_its_priority_across_restarts(server):
    server.start().close()
    with tensord.connect(server.address, priority="background") as td:
        job = line_job(td, name="patient")
        assert [client["priority"] for client in td.stats()["clients"]] == ["background"]
        with refused("invalid_argument", "a run's priority"):
            job.run(level(8), priority="interactive")
        job.run(level(8), priority="normal")
        assert job.wait().priority == "normal"
        job.run(level(8), steps=FOREVER)
    server.kill()
    with server.start() as td:
        job = td.jobs["patient"]
        assert (job.status().priority, td.stats()["jobs"][0]["priority"]) == ("background", "background")


def test_watching_at_a_long_interval_gives_only_the_first_status_and_the_last(td):
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    job = line_job(td)
    job.run((x, 3 * x), steps=5000, batch_size=10, flush_every=10)
    *first, last = job.watch(interval=3600)
    assert len(first) <= 1
    loss, miss = last.metrics["loss"], last.metrics["miss"]
    assert str(last) == f"finished at step 5000 of 5000, loss {loss:.4g}, miss {miss:.4g}"


def test_an_epoch_has_each_sample_once_in_an_order_of_its_own(td):
    def epochs(seed, device):
        job = spy_job(td, seed=seed, device=device)
        job.run(bits(19), epochs=3, batch_size=4)
        job.wait()
        return np.int64(losses(job)).reshape(3, 5).tolist()

    first, second = td.devices
    orders = epochs(1, first) + epochs(2, first)
    for order in orders:
        assert (sum(order), [batch.bit_count() for batch in order]) == (2**19 - 1, [4, 4, 4, 4, 3])
    assert len(set(map(tuple, orders))) == 6
    assert epochs(1, second) == orders[:3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"epochs": 2}, [3, 12, 16, 3, 12, 16]),
        ({"epochs": 2, "drop_last": True}, [3, 12, 3, 12]),
        ({"steps": 4}, [3, 12, 16, 3]),
        ({"batch_size": 9}, [31]),
    ],
)
def test_batches_in_order(td, options, expected):
    job = spy_job(td)
    job.run(bits(5), shuffle=False, **{"batch_size": 2} | options)
    job.wait()
    assert losses(job) == expected


def test_a_run_continues_the_epoch_of_the_last_if_its_batches_are_the_same(td):
    job = spy_job(td)
    for options in [{"steps": 1}, {"steps": 1}, {"steps": 2}, {"steps": 1, "batch_size": 3}]:
        job.run(bits(5), shuffle=False, **{"batch_size": 2} | options)
        job.wait()
    assert losses(job) == [3, 12, 16, 3, 7]


def test_steps_and_runs_take_turns(td):
    job = line_job(td)
    job.step(*level(16))
    job.run(level(16), steps=2)
    job.wait()
    assert (float(job.step(*level(16))), job.state, losses(job)) == (4, "running", [256, 64, 16, 4])


def test_a_status_covers_the_steps_since_a_multiple_of_flush_every(td):
    job = spy_job(td)
    job.run(bits(7), batch_size=1, shuffle=False, flush_every=5)
    assert job.wait().metrics == {"loss": 48}


@pytest.mark.parametrize(("every", "expected"), [(None, [3, 6, 7]), (2, [2, 4, 6, 7]), (7, [7])])
def test_validation_comes_at_intervals_and_at_the_end(td, every, expected):
    job = line_job(td)
    job.run(level(128, 6), steps=7, batch_size=2, validation=level(128, 5), validate_every=every)
    assert job.wait().validation == {"loss": 1, "miss": 1}
    rows = job.metrics()
    assert [(row["step"], row["miss"]) for row in rows if row["mode"] == "eval"] == [
        (step, 128 >> step) for step in expected
    ]
    assert [row["step"] for row in rows] == sorted([*range(1, 8), *expected])


@pytest.mark.parametrize(
    ("early_stop", "last", "best"),
    [
        (2, 5, 3),
        ({"patience": 1, "monitor": "miss"}, 4, 3),
        ({"patience": 3, "monitor": "miss", "maximize": True}, 4, 1),
    ],
)
def test_a_run_stops_early_and_keeps_the_best(td, early_stop, last, best):
    job = line_job(td, keep_checkpoints=1)  # Its weight goes 8, 12, 14, 15...
    job.run(level(16), epochs=50, validation=level(14), early_stop=early_stop)
    status = job.wait()
    assert (status.state, status.step, weight(job)) == ("finished", last, 16 - 16 / 2**last)
    assert job.arrays("best")["w"] == 16 - 16 / 2**best
    assert job.describe()["checkpoints"] == [{"step": best, "best": True}, {"step": last, "best": False}]


def test_a_small_gain_does_not_renew_patience(td):
    job = line_job(td)  # It misses by 8, 4, 2, 1...
    early_stop = {"patience": 2, "min_delta": 3.5, "monitor": "miss"}
    job.run(level(16), epochs=50, validation=level(16), early_stop=early_stop)
    assert job.wait().step == 4


def test_validation_has_its_own_function_and_transform(td):
    def reading(offset):
        return lambda w, batch: 0 * w["w"] + td.ops.mean(batch["x"]) + offset

    def times(factor):
        return lambda batch: {"x": batch["x"] * factor}

    job = td.create_job(reading(0), {"w": 0.0}, SGD, eval_fn=reading(100), name="own")
    data = td.dataset({"x": np.ones(5, np.float32)})
    job.run(data, transform=times(2), validation=data)
    job.wait()
    job.run(data, validation=data, validation_transform=times(3))
    job.wait()
    assert (losses(job), losses(job, "eval")) == ([2, 1], [101, 103])
    assert job.evaluate(data, transform=times(4)) == {"loss": 104}
    assert td.jobs["own"].evaluate(data, transform="validation") == {"loss": 103}
    assert td.jobs["own"].evaluate(data) == {"loss": 101}


def test_a_changed_transform_is_recorded_again(td):
    job, data = spy_job(td), td.dataset(bits(1))
    for factor in (2, 3):
        job.run(data, transform=lambda x: x * factor)  # noqa: B023
        job.wait()
    job.run(data)
    job.wait()
    assert losses(job) == [2, 3, 1]


def test_a_run_that_is_refused_does_not_change_the_one_in_progress(td):
    class Counter(tensord.Hooks):
        runs = 0

        def before_run(self, objective, steps, steps_per_epoch):
            self.runs += 1

    hooks = Counter()
    job, data = spy_job(td, hooks=hooks), td.dataset(bits(1))
    job.run(data, steps=FOREVER, transform=lambda x: x * 2)
    for _ in ("running", "paused"):
        with refused("failed_precondition"):
            job.run(data, transform=lambda x: x * 3)
        step = job.pause().step
    job.resume()
    eventually(lambda: job.status().step > step)
    assert (job.cancel().metrics, hooks.runs) == ({"loss": 2}, 1)


def test_a_paused_run_keeps_its_loss_function(td):
    def create(value):
        return td.create_job(
            lambda w, x: 0 * w["w"] + value, {"w": 0.0}, SGD, name="same", if_exists="resume"
        )

    job = create(1)
    job.run(bits(1), steps=FOREVER)
    job.pause()
    with refused("failed_precondition", "another loss function"):
        create(2).step(bits(1))
    step = job.resume().step
    eventually(lambda: job.status().step > step)
    assert job.cancel().metrics == {"loss": 1}


def test_a_wait_may_time_out_any_number_of_times(td):
    job = line_job(td)
    job.run(level(8), steps=FOREVER)
    for _ in range(300):
        with refused("deadline_exceeded"):
            job.wait(timeout=0)
    job.pause()
    job.resume()
    job.cancel()
    assert job.wait().state == "cancelled"


def test_a_changed_loss_function_meets_no_stale_graph(td):
    def create(value):
        return td.create_job(
            lambda w, x: 0 * w["w"] + value, {"w": 0.0}, SGD, name="same", if_exists="resume"
        )

    old = create(1)
    old.run(bits(7), batch_size=3, validation=bits(5))
    old.wait()
    new = create(2)
    new.run(bits(8), batch_size=4)
    new.wait()
    assert losses(new) == [1, 1, 1, 2, 2]
    assert td.jobs["same"].evaluate(bits(7)) == new.evaluate(bits(7)) == {"loss": 2}


def test_a_changed_validation_transform_meets_no_stale_graph(td):
    job, data = spy_job(td, name="same"), td.dataset(np.ones(7, np.float32))
    for batch_size, value in [(3, 1), (4, 2)]:
        job.run(data, batch_size=batch_size, validation_transform=lambda x: x[0] * value)  # noqa: B023
        job.wait()
    assert td.jobs["same"].evaluate(data, transform="validation") == {"loss": 2}


def test_an_evaluation_weighs_each_sample_alike(td):
    job, (x, _) = line_job(td, STILL, name="still"), level(0, 23)
    job.run(level(0, 8), batch_size=8)
    y = np.arange(23, dtype=np.float32)
    expected = pytest.approx({"loss": np.mean(y * y), "miss": 11})
    assert td.jobs["still"].evaluate((x, y)) == expected
    assert td.jobs["still"].evaluate((x, y), batch_size=3) == expected
    assert job.evaluate((x, y), batch_size=5) == expected


def test_an_evaluation_follows_the_steps_before_it(td):
    job, data = line_job(td), td.dataset(*level(8))
    for expected in (4, 2, 1):
        job.step(*level(8))
        assert job.evaluate(data)["miss"] == expected


def test_a_function_that_cannot_evaluate_can_train(td):
    def fussy(weights, x):
        raise ValueError("not this one")

    job = td.create_job(lambda w, x: w["w"] * 1, {"w": 0.0}, SGD, eval_fn=fussy)
    job.run(bits(2))
    assert job.wait().step == 1
    with pytest.raises(ValueError, match="not this one"):
        job.run(bits(2), validation=bits(2))


def test_a_run_is_tuned_between_two_steps(td):
    job = line_job(td, STILL)
    job.run(level(8), steps=FOREVER)
    eventually(lambda: job.status().step)
    job.tune(lr=0.5)
    eventually(lambda: job.status().metrics["loss"] == 0)
    job.cancel()
    assert set(losses(job)) == {64, 0}


def test_a_run_outlives_its_client(td):
    script = "job = line_job(td, name='left'); job.run(level(8), steps=FOREVER); import os; os._exit(0)"
    run_script(td, script)
    eventually(lambda: len(td.stats()["clients"]) == 2)  # This one, and the one that keeps the daemon.
    job = td.jobs["left"]
    step = job.status().step
    assert next(status for status in job.watch() if status.step > step + 100).state == "running"
    assert job.evaluate(level(9, 35))["miss"] == 1
    assert job.cancel().state == "cancelled"
