"""A job's name, its states, its memory and its failures."""

import numpy as np
import pytest
from rig import (
    FOREVER,
    SGD,
    assert_same_history,
    assert_undisturbed,
    eventually,
    history,
    level,
    line_job,
    line_loss,
    losses,
    memory_used,
    network_job,
    refused,
    run_network,
    weight,
    wide_job,
)

MIB = 1 << 20


def test_jobs_are_a_mapping_by_name(td):
    names = ["../up", "a'; DROP TABLE jobs; --", "é %s\\", *(f"many-{i:03}" for i in range(260))]
    held = [line_job(td, name=name) for name in names]
    assert (list(td.jobs), len(td.jobs)) == (sorted(names), len(names))
    assert ("../up" in td.jobs, "down" in td.jobs, td.jobs.get("down")) == (True, False, None)
    assert not any(name in td.jobs for name in ("", 7, "x" * 129))
    with refused("not_found", "down"):
        td.jobs["down"]
    job = td.jobs["../up"]
    td.jobs["../up"].delete()
    assert "../up" not in td.jobs
    with refused("not_found", "up"):
        job.status()
    for job in held[1:]:
        job.delete()


def test_a_name_that_exists(td):
    line_job(td, name="line").step(*level(8))
    with refused("already_exists", "line"):
        line_job(td, name="line")
    with refused("failed_precondition", "w"):
        td.create_job(line_loss(td), {"w": np.zeros(2, np.float32)}, SGD, name="line", if_exists="resume")
    resumed = line_job(td, SGD | {"lr": 100.0}, name="line", if_exists="resume")
    resumed.step(*level(8))
    assert (resumed.resumed, weight(resumed), resumed.next_step) == (True, 6, 2)
    fresh = line_job(td, name="line", if_exists="replace")
    assert (fresh.resumed, weight(fresh), fresh.next_step, fresh.metrics()) == (False, 0, 0, [])
    with refused("not_found"):
        resumed.status()


def test_a_replacement_that_is_refused_deletes_nothing(td):
    line_job(td, name="line").step(*level(8))
    with refused("invalid_argument"):
        line_job(td, {"kind": "magic"}, name="line", if_exists="replace")
    assert weight(td.jobs["line"]) == 4


def test_tensors_are_resumed_by_name(td):
    def create(parameters):
        return td.create_job(lambda w: w["a"] - w["b"], parameters, SGD, name="pair", if_exists="resume")

    create({"a": 5.0, "b": 3.0})
    assert float(create({"b": 0.0, "a": 0.0}).step()) == 2
    with refused("failed_precondition", "no tensor c"):
        create({"a": 0.0, "c": 0.0})


def test_a_job_without_a_name_or_a_checkpoint_goes_with_its_handle(td):
    dropped, kept = line_job(td), line_job(td)
    dropped.step(*level(1))
    kept.checkpoint()
    name = kept.name
    del dropped, kept
    eventually(lambda: list(td.jobs) == [name])


def test_pausing_changes_no_result(td):
    job = network_job(td)
    run_network(td, job, steps=FOREVER)
    step = 0
    for _ in range(3):
        eventually(lambda: job.status().step > step)  # noqa: B023
        paused = job.pause()
        step = paused.step
        assert (paused.state, paused.cause, job.wait().step, job.next_step) == ("paused", None, step, step)
        assert job.describe()["checkpoints"][-1]["step"] == step
        job.resume()
    job.cancel()
    assert_undisturbed(td, job)


def test_what_each_state_refuses(td):
    job = line_job(td)
    job.run(level(8), steps=FOREVER)
    for _ in ("running", "paused"):
        with refused("failed_precondition"):
            float(job.step(*level(8)))
        with refused("failed_precondition"):
            job.run(level(8))
        job.pause()
    step = job.cancel().step
    with refused("failed_precondition"):
        job.resume()
    job.run(level(8), steps=2)
    assert job.wait().step == step + 2


def bring_to(state, job):
    job.run(level(np.nan if state == "failed" else 8), steps=3 if state == "finished" else FOREVER)
    if state in ("paused", "cancelled"):
        eventually(lambda: job.status().step)
        job.pause() if state == "paused" else job.cancel()
    eventually(lambda: job.state == state)


@pytest.mark.parametrize("state", ["paused", "finished", "failed", "cancelled"])
def test_a_job_at_rest_holds_no_memory_and_can_be_read(server, state):
    td = server.start()
    job = wide_job(td, 1000, name="resting")
    bring_to(state, job)
    eventually(lambda: memory_used(td) == 0)
    before, w = job.status(), job.arrays()["w"]
    assert job.evaluate(level(9))["loss"] == pytest.approx(np.sum((w - 9) ** 2))
    np.testing.assert_array_equal(job.parameters["w"].numpy(), w)
    eventually(lambda: memory_used(td) == 0)

    server.kill()
    job = server.start().jobs["resting"]
    after = job.status()
    assert (after.state, after.step, str(after.cause)) == (state, before.step, str(before.cause))
    assert len(job.metrics()) == before.step
    np.testing.assert_array_equal(job.arrays()["w"], w)
    job.delete()
    assert server.checkpoint_files() == []


def test_runs_queue_for_memory(server):
    td = server.start("--memory-limit=4MiB")
    jobs = [wide_job(td, MIB // 4) for _ in range(6)]
    for job in jobs:
        job.run(level(8), steps=FOREVER)
    eventually(lambda: jobs[0].status().step)
    last = jobs[-1].status()
    assert (last.state, last.step, last.cause.code) == ("queued", 0, "out_of_memory")
    assert not jobs[-1].arrays()["w"].any()
    assert jobs[-2].cancel().step == 0
    for job in jobs[:-2] + jobs[-1:]:
        eventually(lambda: job.status().step)  # noqa: B023
        job.pause()
    eventually(lambda: memory_used(td) == 0)


def test_every_queued_run_finishes(server):
    td = server.start("--memory-limit=4MiB")
    jobs = [wide_job(td, MIB // 4) for _ in range(8)]
    for job in jobs:
        job.run(level(8), steps=40, validation=level(8), validate_every=20)
    assert [(job.wait().state, job.status().step) for job in jobs] == [("finished", 40)] * 8


def test_runs_take_turns_with_scratch_that_does_not_fit_for_all(server):
    td = server.start("--memory-limit=60MiB")
    rows = np.random.default_rng(0).random((2048, 2), np.float32)  # A step needs 32 MiB of scratch.

    def start(steps):
        def loss(weights, x):
            y = x * weights["w"]
            return td.ops.mean(abs(y @ y.T - 1))

        job = td.create_job(loss, {"w": 1.0}, SGD | {"lr": 0.01})
        job.run(rows, batch_size=len(rows), steps=steps, shuffle=False, flush_every=1)
        return job

    alone = start(4)
    alone.wait()
    jobs = [start(FOREVER) for _ in range(3)]
    for job in jobs:
        goal = job.status().step + 4
        eventually(lambda: job.status().step >= goal)  # noqa: B023
    assert [(job.state, job.status().cause) for job in jobs] == [("running", None)] * 3
    assert eventually(lambda: (used := memory_used(td)) > 32 * MIB and used) < 34 * MIB
    for job in jobs:
        job.cancel()
        assert losses(job)[:4] == losses(alone)
    eventually(lambda: memory_used(td) == 0)


def test_a_run_waits_for_memory_that_tensors_hold(server):
    td = server.start("--memory-limit=4MiB")
    hog, job = td.ops.zeros([7 * MIB // 2], "uint8"), wide_job(td, MIB // 4)
    td.sync()
    job.run(level(8))
    assert job.state == "queued"
    del hog
    assert job.wait().state == "finished"


def test_what_can_never_fit_is_refused(server):
    td = server.start("--memory-limit=4MiB")
    with refused("out_of_memory", "8.0 MiB"):
        wide_job(td, 2 * MIB)
    greedy = td.create_job(lambda w, x: td.ops.sum((x * w["w"]) @ x.T), {"w": 1.0}, SGD)
    with refused("out_of_memory"):
        greedy.run(np.ones((4096, 16), np.float32), batch_size=4096)
    assert greedy.state != "queued"
    greedy.delete()
    eventually(lambda: memory_used(td) == 0)
    assert float(line_job(td).step(*level(2))) == 4


def lookup_job(td):
    def loss(weights, index, scale, root):
        td.ops.assign(weights["steps"], weights["steps"] + 1)
        return -weights["w"][index] * scale + td.ops.sqrt(weights["w"][1] + root)

    optimizer = SGD | {"momentum": 0.5}
    return td.create_job(loss, {"w": np.zeros(3, np.float32)}, optimizer, buffers={"steps": 0})


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (lambda td, job: (0, np.nan, 9.0), "not_finite"),
        (lambda td, job: (0, np.inf, 9.0), "not_finite"),
        (lambda td, job: (0, 1.0, -job.arrays()["w"][1]), "not_finite"),  # Only its gradient is.
        (lambda td, job: (3, 1.0, 9.0), "invalid_argument"),
        (lambda td, job: (0, td.program(lambda i: td.ops.ones([1])[i])(5), 9.0), "invalid_argument"),
    ],
)
def test_a_job_fails_alone_at_its_last_good_step(td, bad, code):
    job, twin, good = lookup_job(td), lookup_job(td), (0, 1.0, 9.0)
    for each in (job, twin):
        each.step(*good)
    results = [job.step(*batch) for batch in (bad(td, job), good, good)]
    with refused(code):
        float(results[0])
    with refused(code):
        job.wait()
    status = job.status()
    assert (status.state, status.step, status.cause.code, job.next_step) == ("failed", 1, code, 1)
    assert_same_history(history(job), history(twin), td.device)

    job.resume()
    assert float(job.step(*good)) == float(twin.step(*good))
    assert_same_history(history(job), history(twin), td.device)


def test_a_run_fails_alone_at_its_last_good_step(td):
    job, neighbour, (x, y) = line_job(td), line_job(td), level(8, 5)
    y[3] = np.nan
    neighbour.run(level(8), steps=200)
    job.run((x, y), epochs=100, batch_size=1, shuffle=False)
    with refused("not_finite"):
        list(job.watch())
    assert (job.status().step, weight(job), losses(job)) == (3, 7, [64, 16, 4])
    assert job.describe()["checkpoints"][-1]["step"] == 3
    assert neighbour.wait().step == 200


def test_a_failure_that_waiting_raised_does_not_fail_another_jobs_read(td):
    job, neighbour = line_job(td), line_job(td)
    loss = job.step(*level(np.nan))
    with refused("not_finite"):
        job.wait()
    assert float(neighbour.step(*level(8))) == 64
    with refused("not_finite"):
        job.wait()
    neighbour.step(*level(np.nan))
    with refused("not_finite"):
        td.sync()
    with refused("not_finite"):
        float(loss)


def test_a_run_that_diverged_is_mended_and_resumed(td):
    job = line_job(td, SGD | {"lr": 1e10})
    job.run(level(8), steps=50)
    with refused("not_finite"):
        job.wait()
    job.tune(lr=0.25)
    job.load(job.arrays(0))
    job.resume()
    assert (job.wait().step, weight(job)) == (50, 8)


def test_a_failed_evaluation_leaves_the_job_working(td):
    job = lookup_job(td)
    evaluated = job.objective("sum", lambda w, index: td.ops.sum(w["w"][index]), SGD)
    job.step(0, 1.0, 9.0)
    with refused("invalid_argument", "7"):
        evaluated.evaluate(np.int64([0, 7]))
    job.step(0, 1.0, 9.0)
    assert job.wait().step == 2


def test_a_job_opened_by_name_says_who_can_train_it_on_new_shapes(td):
    line_job(td, name="line").step(*level(8))
    with refused("failed_precondition", "no train graph .* only a client with the loss function"):
        float(td.jobs["line"].step(*level(8, samples=4)))
