"""Jobs that a client feeds."""

import math
from collections import namedtuple

import numpy as np
import pytest
from rig import SGD, eventually, level, line_job, line_loss, losses, refused, run_script, weight

import tensord


def test_each_step_gives_its_loss_and_is_logged(td):
    job = line_job(td, name="line")
    assert [float(loss) for loss in [job.step(*level(8)) for _ in range(3)]] == [64, 16, 4]
    status = job.wait()
    assert (status.name, status.device, status.state, status.step) == ("line", td.device, "running", 3)
    assert status.metrics == pytest.approx({"loss": 28, "miss": 14 / 3})
    assert status.device_seconds > 0
    rows = [(row["mode"], row["objective"], row["step"], row["loss"], row["miss"]) for row in job.metrics()]
    assert rows == [("train", "main", 1, 64, 8), ("train", "main", 2, 16, 4), ("train", "main", 3, 4, 2)]
    assert (job.parameters["w"].item(), job.next_step) == (7, 3)


def test_metrics_arrive_with_nobody_waiting(td):
    job = line_job(td)
    job.step(*level(8))
    eventually(lambda: job.status().step == 1)
    assert [(x["state"], x["step"], x["loss"]) for x in td.stats()["jobs"]] == [("running", 1, 64)]


def test_a_status_weighs_steps_by_their_batch_size(td):
    job = line_job(td, SGD | {"lr": 0.0})
    job.step(*level(1, samples=3))
    job.step(*level(5, samples=1))
    assert job.wait().metrics["miss"] == 2


def test_many_steps_are_each_logged_once(td):
    job, ones = line_job(td, SGD | {"lr": 0.0}), td.tensor([1.0])
    for y in range(3000):
        job.step(ones, float(y))
    assert [(row["step"], row["miss"]) for row in job.metrics()] == [(y + 1, y) for y in range(3000)]


def test_a_function_is_recorded_once_for_each_kind_of_batch(td):
    recorded = []

    def loss(weights, batch, scale, negate):
        recorded.append((batch["x"].shape, negate))
        return td.ops.mean(batch["x"] - batch["y"]) * (-scale if negate else scale) + 0 * weights["w"]

    job, (x, y) = td.create_job(loss, {"w": 0.0}, SGD), level(3)
    batches = [
        ({"x": x, "y": y}, 1.0, False),
        ({"y": td.tensor(y), "x": x}, 2.0, False),
        ({"x": x, "y": y}, 1.0, True),
        ({"x": x[:1], "y": y[:1]}, 3.0, False),
        ({"x": y, "y": x}, 4.0, False),
    ]
    assert [float(job.step(*batch)) for batch in batches] == [-2, -4, 2, -6, 8]
    assert recorded == [([2], False), ([2], True), ([1], False)]


def test_batches_of_equal_types_do_not_share_a_graph(td):
    def loss(weights, batch):
        return 0 * weights["w"] + (batch.a if hasattr(batch, "a") else len(next(iter(batch))))

    job, long = td.create_job(loss, {"w": 0.0}, SGD, name="keys"), "é" * 200
    batches = [{"a": 5.0}, {"bb": 5.0}, {long: 5.0}, {long + "x": 5.0}, namedtuple("Batch", "b a")(5.0, 6.0)]
    for handle in (job, td.jobs["keys"]):
        assert [float(handle.step(batch)) for batch in batches] == [1, 2, 200, 201, 6]


def test_another_process_finds_the_graph_of_a_mapping(td):
    job = td.create_job(lambda w, batch: line_loss(td)(w, **batch), {"w": 0.0}, SGD, name="line")
    float(job.step({"x": 1.0, "y": 8.0}))
    assert run_script(td, "print(float(td.jobs['line'].step({'y': 8.0, 'x': 1.0})))") == "16.0\n"


def test_no_step_waits_for_a_reply(td, link):
    near, size = link.td, 100_000
    job, (x, y) = line_job(near, name="far"), level(8, size)
    resident = near.tensor(np.stack([y, y]))
    float(job.step(x, y))
    float(job.step(1.0, 8.0))

    link.passes_replies.clear()
    for _ in range(100):  # More bytes than the daemon lets a connection queue.
        job.step(x, y, lr=0.25)
    job.step(x, resident[1, :size], number=102)
    job.compute_gradients(x, y)
    job.apply_gradients()
    for _ in range(1000):  # And more requests than the client does.
        job.step(1.0, 8.0)
    eventually(lambda: td.jobs["far"].status().step == 1104)


def test_a_rate_lasts(td):
    job = line_job(td)
    job.step(*level(8), lr=0.125)
    job.step(*level(10))
    assert weight(job) == 4
    job.tune(lr=0.5)
    job.step(*level(3))
    assert weight(job) == 3


def test_each_group_has_its_rate(td):
    optimizer = SGD | {"groups": [{"match": ["a"]}]}
    job = td.create_job(lambda w: -w["a"] - w["b"], {"a": 0.0, "b": 0.0}, optimizer)
    job.step(lr=[1, 2])
    job.tune([{"lr": 10}, {"lr": 20}])
    job.step()
    assert job.arrays() == {"a": 11, "b": 22}


def test_tuning_compiles_nothing(td):
    def misses():
        return sum(device["plan_cache"]["misses"] for device in td.stats()["devices"])

    job = line_job(td, SGD | {"momentum": 0.5})
    float(job.step(*level(8)))
    before = misses()
    job.tune(lr=0.1, momentum=0.2, schedule={"kind": "cosine", "steps": 5})
    float(job.step(*level(8), lr=0.3))
    assert misses() == before


def test_hooks_set_the_rate_of_steps_and_runs(td):
    calls = []

    class Rates(tensord.Hooks):
        def before_step(self, objective, number):
            calls.append(number)
            return [{"lr": 1.0}]

        def before_run(self, objective, steps, steps_per_epoch):
            calls.append((steps, steps_per_epoch))
            objective.tune(schedule={"kind": "table", "names": ["lr"], "values": [[[100]], [[1000]]]})

    job = td.create_job(lambda w, x: -w["w"], {"w": 0.0}, SGD, hooks=Rates())
    job.step(0.0, number=0)
    job.step(0.0, lr=10)
    job.run(np.zeros(5), batch_size=2)
    job.wait()
    assert (calls, weight(job)) == ([0, None, (3, 3)], 2111)


def test_gradients_add_up_until_they_are_applied(td):
    job = line_job(td)
    assert [float(job.compute_gradients(*level(y))) for y in (2, 6)] == [4, 36]
    assert weight(job) == 0
    assert job.arrays(whole=True)["gradient/main/w"] != 0
    job.pause()
    job.resume()
    job.apply_gradients(lr=0.5)
    assert (weight(job), job.next_step) == (4, 2)


def test_objectives_take_turns_on_the_same_tensors(td):
    def only(name):
        return {"kind": "sgd", "lr": 1.0, "groups": [{"match": [name]}, {"match": ["*"], "frozen": True}]}

    job = td.create_job(lambda w: -w["a"] * w["b"], {"a": 1.0, "b": 1.0}, only("a"), name="pair")
    other = job.objective("other", lambda w: (-w["a"] * w["b"], {"b": w["b"]}), only("b"))
    for _ in range(2):
        job.step()
        other.step()
    assert job.arrays() == {"a": 5, "b": 8}
    td.jobs["pair"].objective("other").step()
    rows = [(row["objective"], row["step"], row.get("b")) for row in job.metrics()]
    assert rows == [("main", 1, None), ("other", 2, 1), ("main", 3, None), ("other", 4, 3), ("other", 5, 8)]
    with refused("not_found", "third"):
        job.objective("third")


def test_buffers_change_with_steps_alone(td):
    def loss(weights, x):
        td.ops.assign(weights["seen"], weights["seen"] + x.shape[0])
        return weights["w"] * td.ops.sum(x)

    job = td.create_job(loss, {"w": 0.0, "idle": 3.0}, SGD | {"weight_decay": 0.1}, buffers={"seen": 0})
    job.step(np.ones(3, np.float32))
    job.evaluate(np.ones(5, np.float32))
    assert (job.buffers["seen"].item(), job.parameters["idle"].item()) == (3, 3)


def test_other_tensors_are_copied_when_they_are_recorded(td):
    outside = td.tensor(2.0)
    job = td.create_job(lambda w: 0 * w["w"] + outside, {"w": 0.0}, SGD)
    job.step()
    td.ops.assign(outside, 5.0)
    job.pause()
    job.resume()
    assert float(job.step()) == 2


def test_the_seed_and_the_step_decide_random_ops(td):
    def draws(seed, device):
        job = td.create_job(lambda w: 0 * w["w"] + td.ops.rand([]), {"w": 0.0}, SGD, seed=seed, device=device)
        return [float(job.step()) for _ in range(3)]

    first, second = td.devices
    assert draws(1, first) == draws(1, second)
    assert len({*draws(1, first), *draws(2, first)}) == 6


@pytest.mark.parametrize(("precision", "expected"), [("float32", 1 + 2**-12), ("bf16", 1), ("fp16", 1)])
def test_a_precision_rounds_products_and_not_weights(td, precision, expected):
    start, ones = np.float32([[1 + 2**-12]]), np.float32([[1]])
    job = td.create_job(lambda w, x: td.ops.sum(x @ w["w"]) / 4, {"w": start}, SGD, precision=precision)
    assert float(job.step(ones)) == expected / 4
    assert job.arrays()["w"] == start - 2**-4


def test_fp16_skips_updates_that_overflow(td):
    start = np.float32([[1]])
    job = td.create_job(lambda w, x: td.ops.sum(x @ w["w"]), {"w": start}, SGD, precision="fp16")
    seen = []
    for _ in range(4):  # The scaled gradient is 2^17, 2^16, and then one that fits.
        job.step(np.float32([[2]]))
        seen.append(weight(job))
    assert seen == [1, 1, 0.5, 0]


def test_recomputing_changes_no_result(td):
    def loss(weights, x):
        for _ in range(9):
            x = td.ops.dropout(td.ops.tanh(x @ weights["w"]), 0.1)
        return td.ops.sum(x)

    start = np.random.default_rng(0).normal(size=(4, 4))
    jobs = [td.create_job(loss, {"w": start}, SGD, recompute=choice) for choice in (False, True)]
    for job in jobs:
        job.step(np.eye(4))
    np.testing.assert_allclose(jobs[0].arrays()["w"], jobs[1].arrays()["w"])


def test_a_numbered_step_is_taken_once(td):
    job = line_job(td)
    first, again = (job.step(*level(8), number=0) for _ in range(2))
    assert (float(first), math.isnan(again)) == (64, True)
    with refused("failed_precondition", "step 2"):
        float(job.step(*level(8), number=2))
    assert (float(job.step(*level(8), number=1)), losses(job)) == (16, [64, 16])


def test_numbered_steps_go_on_after_a_dropped_link(td, link):
    def feed(job, numbers):
        for number in numbers:
            job.step(*level(number), number=number)

    job = line_job(link.td, name="far")
    feed(job, range(10))
    job.wait()
    feed(job, range(10, 150))
    link.passes_requests = False
    feed(job, range(150, 160))
    link.cut()
    with refused("unavailable"):
        job.wait()

    eventually(lambda: td.jobs["far"].state == "paused")
    job, expected = line_job(td, name="far", if_exists="resume"), line_job(td)
    assert job.resumed
    assert job.status().cause.code == "unavailable"
    assert 10 <= job.next_step <= 150
    feed(job, range(job.next_step - 3, 200))
    feed(expected, range(200))
    assert (weight(job), losses(job)) == (weight(expected), losses(expected))


@pytest.mark.parametrize("ending", ["td.close()", "del job, td", "pass"])
def test_a_client_that_ends_normally_loses_no_step(td, ending):
    script = "job = wide_job(td, 100_000, name='left')\nfor y in range(200): job.step(*level(y))\n"
    run_script(td, script + ending)
    eventually(lambda: td.jobs["left"].state == "paused")
    assert td.jobs["left"].next_step == 200


def test_closing_without_a_daemon_warns_only_of_steps_that_nobody_waited_for(server, caplog):
    def fed(ending):
        client = server.connect()
        job = line_job(client)
        job.step(*level(8))
        ending(client, job)
        return client, job

    server.start().close()
    calls = ["wait", "delete", "pause", "cancel", "checkpoint", "arrays"]
    quiet = [fed(lambda td, job, call=call: getattr(job, call)()) for call in calls]
    quiet += [fed(lambda td, job: td.sync()), fed(lambda td, job: job.run(level(8)))]
    loud = [fed(lambda td, job: None), fed(lambda td, job: (job.wait(), job.step(*level(8))))]
    loud.append(fed(lambda td, job: line_job(td).wait()))
    quiet.append(fed(lambda td, job: float(job.step(*level(8)))))
    loud.append(fed(lambda td, job: float((job.step(*level(8)), job.step(*level(8)))[0])))
    server.kill()
    for client, _ in (quiet[0], loud[0]):  # These find out before they close.
        with refused("unavailable"):
            client.stats()
    for clients, warned in ((quiet, False), (loud, True)):
        for client, _ in clients:
            caplog.clear()
            client.close()
            assert ("last training steps" in caplog.text) == warned


def test_closing_does_not_repeat_a_failure_that_waiting_raised(td, caplog):
    job = line_job(td)
    job.step(*level(np.nan))
    with refused("not_finite"):
        job.wait()
    td.close()
    assert "last training steps" not in caplog.text


def test_closing_reports_a_step_that_was_refused(td, caplog):
    job = line_job(td)
    job.step(*level(8), number=5)
    job.wait()
    td.close()
    assert "this is step 5" in caplog.text


def test_dropping_a_job_loses_no_step(td):
    job = line_job(td, name="dropped")
    last = [job.step(*level(8)) for _ in range(150)][-1]
    del job
    assert (float(last), td.jobs["dropped"].next_step) == (0, 150)


def test_tf32_is_the_jobs_own_choice(td):
    def loss_with(tf32):
        start = {"w": np.full((256, 256), 1 + 2**-12, np.float32)}
        job = td.create_job(lambda w, x: td.ops.amax(x @ w["w"]), start, SGD, tf32=tf32)
        return float(job.step(np.eye(256, dtype=np.float32)))

    assert loss_with([]) == loss_with(["convolution"]) == 1 + 2**-12
    assert loss_with(["matmul"]) == (1 if td.device.startswith("cuda") else 1 + 2**-12)
