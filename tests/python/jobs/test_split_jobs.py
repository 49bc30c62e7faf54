"""Jobs whose weights are on two devices train as they do on one."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from manual import text_of
from rig import FOREVER, SGD, eventually, refused

import tensord

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(0, 0.4, shape).astype("float32")
    for name, shape in {"in.w": (8, 16), "mid.w": (16, 16), "mid.b": (16,), "out.w": (16, 4)}.items()
}
XS, YS = RANDOM.normal(size=(50, 8)).astype("float32"), RANDOM.integers(0, 4, 50)
ADAMW = {"kind": "adamw", "lr": 0.01, "clip_norm": 0.3}


def loss_for(td):
    def loss(w, x, y):
        there = w["mid.w"].device
        td.ops.assign(w["mid.calls"], w["mid.calls"] + 1)
        first = td.ops.tanh(x @ w["in.w"])
        scale = td.tensor(np.linspace(0.5, 1.5, 16, dtype="float32"), device=there)
        hidden = td.ops.dropout(td.ops.tanh(first.to(there) @ w["mid.w"] + w["mid.b"]) * scale, 0.25)
        logits = (hidden.to(x.device) + first) @ w["out.w"]
        return td.ops.cross_entropy(logits.to(there), y.to(there)), {"size": td.ops.mean(hidden * hidden)}

    return loss


def make(td, there, optimizer=ADAMW, **options):
    buffers = {"mid.calls": np.zeros((), "int64")}
    return td.create_job(
        loss_for(td), WEIGHTS, optimizer, buffers=buffers, device_map={"mid": there}, seed=1, **options
    )


def assert_alike(got, expected, tolerance=1e-4):
    got, expected = got.arrays(), expected.arrays()
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(got[name], array, rtol=tolerance, atol=tolerance, err_msg=name)


def bytes_used(td):
    return {entry["name"]: entry["memory_used_bytes"] for entry in td.stats()["devices"]}


@pytest.mark.parametrize(
    ("optimizer", "options", "tolerance"),
    [
        (ADAMW, {}, 1e-4),
        (SGD | {"momentum": 0.9, "accumulate": 2}, {"recompute": True}, 1e-4),
        (SGD | {"clip_norm": 0.3}, {"precision": "fp16"}, 1e-2),
    ],
)
def test_steps_and_runs_match_those_on_one_device(td, other, optimizer, options, tolerance):
    def train(there):
        job = make(td, there, optimizer, **options)
        losses = [float(job.step(XS[i : i + 16], YS[i : i + 16])) for i in range(4)]
        job.run(td.dataset(XS, YS), epochs=2, batch_size=16, validation=td.dataset(XS[:16], YS[:16]))
        assert job.wait().step == 12
        return job, [*losses, *(x["size"] for x in job.metrics()), job.evaluate((XS, YS), 16)["loss"]]

    (split, got), (whole, expected) = train(other), train(td.device)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    assert_alike(split, whole, tolerance)
    assert split.buffers["mid.calls"].item() == 12
    assert not np.allclose(split.arrays()["mid.w"], WEIGHTS["mid.w"])


def test_tensors_stay_on_their_devices_with_their_optimizer_s_state(td, other):
    weights = {"a": td.tensor([1.0, 2.0]), "b": td.tensor([3.0], device=other)}
    job = td.create_job(lambda w, x: td.ops.sum(w["a"] * w["b"].to(td.device) * x), weights, ADAMW)
    live = job.live
    doubled = td.program(lambda: live["b"].to(td.device) * 2)
    for _ in range(5):
        job.step(td.tensor(1.0, device=other))
        assert doubled().item() == 2 * live["b"].item() == 2 * job.parameters["b"].item() != 6
    assert [(+x).device for x in job.parameters.values()] == [td.device, other]

    graph = ElementTree.fromstring(job.graph().graphml("kernels"))
    nodes = [{x.get("key"): x.text for x in node} for node in graph.iterfind(".//{*}node")]
    updated = {node["name"]: node["device"] for node in nodes if node["kind"] == "update"}
    assert (updated["a"], updated["optimizer/main/exp_avg/a"]) == (td.device, td.device)
    assert (updated["b"], updated["optimizer/main/exp_avg/b"]) == (other, other)

    job.load({"a": np.zeros(2, "float32"), "b": np.ones(1, "float32")})
    assert doubled().item() == 2


@pytest.mark.parametrize("fault", ["index", "gradient here", "gradient there"])
def test_a_step_that_fails_changes_nothing_on_either_device(td, other, fault):
    def loss(w, here, there, index):
        far = td.ops.sqrt(td.ops.index_select(w["b"], 0, index.to(other)) * there.to(other))
        return td.ops.sum(td.ops.sqrt(w["a"] * here) + far.to(td.device))

    ones = np.ones(1, "float32")
    job = td.create_job(loss, {"a": ones, "b": ones}, SGD, device_map={"b": other})
    good = (1.0, 1.0, np.array([0]))
    job.step(*good)
    job.step(
        float(fault != "gradient here"), float(fault != "gradient there"), np.array([fault == "index"]) * 1
    )
    job.step(*good)
    with refused("invalid_argument" if fault == "index" else "not_finite"):
        job.wait()
    assert job.status().step == 1
    assert {name: x.item() for name, x in job.arrays().items()} == {"a": 0.875, "b": 0.875}
    job.resume()
    job.step(*good)
    assert job.arrays()["a"] == job.arrays()["b"] < 0.875


def counter(td, other, **options):
    """Each step takes 1 from both weights."""
    weights = {"a": np.zeros(1000, "float32"), "b": np.zeros(1000, "float32")}

    def loss(w, x):
        return td.ops.sum(w["a"] + w["b"].to(td.device)) * td.ops.mean(x)

    return td.create_job(loss, weights, {"kind": "sgd", "lr": 1}, device_map={"b": other}, **options)


def assert_counted(job):
    step = job.status().step
    assert {name: set(x.tolist()) for name, x in job.arrays().items()} == {"a": {-step}, "b": {-step}}


def test_cancelling_leaves_whole_steps(td, other):
    job = counter(td, other)
    for count in range(1, 40, 4):
        job.step(1.0).item()
        for _ in range(count):
            job.step(1.0)
        td.cancel()
        job.wait()
        assert_counted(job)
    job.run(td.dataset(np.ones(4, "float32")), steps=FOREVER, batch_size=2)
    next(x for x in job.watch() if x.state == "running")
    assert job.cancel().state == "cancelled"
    assert_counted(job)


def test_a_run_goes_on_after_a_crash_and_waits_for_a_device_that_is_gone(server, other):
    both = f"--device={other}"
    td = server.start(both)
    job = counter(td, other, name="split", checkpoint_every=10)
    job.run(td.dataset(np.ones(4, "float32")), steps=FOREVER, batch_size=2, flush_every=10)
    eventually(lambda: any(entry["step"] >= 20 for entry in job.describe()["checkpoints"]))
    assert min(bytes_used(td).values()) >= 4000
    server.kill()

    job = server.start().jobs["split"]
    cause = eventually(lambda: job.status().cause)
    assert (job.state, cause.code) == ("queued", "failed_precondition")
    assert f'no device "{other}"' in cause.message
    stopped_at = job.status().step
    assert stopped_at >= 20
    assert_counted(job)
    assert job.parameters["b"].tolist()[0] == -stopped_at
    with refused("failed_precondition", other):
        job.live["a"].numpy()
    with refused("failed_precondition", other):
        job.graph().dot("kernels")
    server.stop()

    td = server.start(both)
    job = td.jobs["split"]
    eventually(lambda: job.status().step > stopped_at)
    job.pause()
    assert_counted(job)
    eventually(lambda: not any(bytes_used(td).values()))


def test_a_whole_download_goes_on_with_another_placement(td, other, tmp_path):
    split, whole = make(td, other), make(td, td.device)
    split.step(XS, YS)
    whole.step(-XS, YS)  # Dropout follows the count of steps, which is not loaded.
    split.download(tmp_path / "whole", whole=True)
    whole.load(tmp_path / "whole")
    for job in (split, whole):
        job.step(XS, YS)
    assert_alike(split, whole)


def test_a_model_that_fits_no_one_device_fits_two(start_lab, device, other):
    lab = start_lab("[user *]\nmemory = 11MiB\n")
    td = lab.connect("alice")
    weights = {name: np.full((1024, 768), 1e-3, "float32") for name in "ab"}
    data = td.dataset(np.ones((4, 768), "float32"))

    def make_job(**options):
        def loss(w, x):
            return td.ops.mean(td.ops.sum(w["a"] * x[0], 0).to(w["b"].device) * w["b"])

        return td.create_job(loss, weights, SGD | {"momentum": 0.5}, **options)

    with refused("quota_exceeded", device):
        make_job()
    with refused("quota_exceeded", other):
        make_job(device_map={"": other})
    first, second = (make_job(device_map={"b": other}) for _ in range(2))
    first.run(data, steps=FOREVER, batch_size=2)
    second.run(data, steps=2, batch_size=2)
    assert second.state == "queued"
    first.cancel()
    assert second.wait().state == "finished"
    assert {row.device for row in td.usage() if row.device_seconds > 0} == {device, other}


def test_a_run_waits_for_room_on_its_other_device(start_lab, other):
    td = start_lab(f"[device {other}]\nmemory = 64MiB\n").connect("alice")
    ballast = td.ops.zeros([(64 << 20) - 4096], "uint8", device=other)
    td.sync()
    job = counter(td, other)
    job.run(td.dataset(np.ones(4, "float32")), steps=3, batch_size=2)
    assert f"waits for memory on {other}" in eventually(lambda: job.status().cause).message
    del ballast
    assert job.wait().step == 3


def test_frozen_weights_and_their_adapters_go_to_another_device(td, other):
    td.publish("split-base", {"a": WEIGHTS["in.w"], "b": WEIGHTS["mid.w"]})

    def train(there):
        def loss(w, x):
            return td.ops.mean(((x @ w["a"]).to(there) @ w["b"]) ** 2)

        rule = tensord.LoRA("*", rank=2)
        frozen = td.named["split-base"]
        job = td.create_job(
            loss, {}, SGD, frozen=frozen, reparameterize=rule, device_map={"b": there}, seed=1
        )
        for _ in range(3):
            job.step(XS)
        assert (+job.live["b"]).device == there
        return job

    assert_alike(train(other), train(td.device))
    del td.named["split-base"]


def test_a_run_is_refused_if_a_named_set_could_never_fit_its_other_device(start_lab, other):
    td = start_lab(f"[device {other}]\nmemory = 8MiB\n").connect("alice")
    td.publish("base", {"b": np.ones(9 << 20, "uint8")})

    def loss(w, x):
        return w["a"] * x[0] * w["b"][0].to(td.device)

    job = td.create_job(loss, {"a": 1.0}, SGD, frozen=td.named["base"], device_map={"b": other})
    with refused("out_of_memory", f"the run needs .* on {other}"):
        job.run(td.dataset(np.ones(2, "float32")), batch_size=2)


def test_recomputing_spares_the_memory_of_a_part_that_waits_for_its_gradient(start_lab, other):
    td = start_lab("[user *]\nmemory = 48MiB\n").connect("alice")

    def loss(w, x):
        hidden = w["a"] * td.ops.expand(x[:1], [256, 1024])  # 1 MiB.
        for _ in range(64):
            hidden = td.ops.sin(td.ops.cumsum(hidden, 1) / 1024)
        return td.ops.mean(hidden.to(other) * w["b"])

    def run(recompute):
        job = td.create_job(loss, {"a": 1.0, "b": 1.0}, SGD, device_map={"b": other}, recompute=recompute)
        job.run(td.dataset(np.ones(2, "float32")), batch_size=2)
        return job.wait()

    with refused("quota_exceeded"):
        run(False)
    assert run(True).step == 1


def test_a_profile_counts_whole_steps(td, other):
    job = counter(td, other)
    profile = job.profile(steps=3)
    for _ in range(5):
        job.step(1.0)
    report = profile.wait().summary()
    assert report["steps"] == 3
    assert {row["device"] for row in report["graphs"]} == {td.device, other}


def test_the_manual_s_examples(td, other):
    pytest.importorskip("torch")
    text = text_of("docs/placement.md", "python")
    text = text.replace("tensord.connect(", f"tensord.connect({td.address!r}, ")
    names = {}
    exec(re.sub(r'"cuda:([01])"', lambda match: repr([td.device, other][int(match[1])]), text), names)
    names["td"].close()


def test_mistakes_are_named(td, other):
    with refused("invalid_argument", 'no device "cuda:9"'):
        make(td, "cuda:9")
    with refused("invalid_argument", '"last" matches no weight'):
        td.create_job(loss_for(td), WEIGHTS, SGD, device_map={"last": other})
    with refused("invalid_argument", "expected one such as"):
        td.create_job(loss_for(td), WEIGHTS, SGD, device_map="auto")
    with refused("unsupported", "lbfgs"):
        make(td, other, {"kind": "lbfgs"})
    with refused("invalid_argument", "auto"):
        make(td, other, device="auto")
    job = td.create_job(lambda w, x: td.ops.sum(x @ w["in.w"]), WEIGHTS, SGD, device_map={"in": other})
    with refused("invalid_argument", f"on {other}, expected all on {td.device}"):
        job.step(XS)
    if td.device == "cpu:0":  # Ranks are on devices of one kind.
        with refused("unsupported", "cannot also be split"):
            make(td, other, devices=[td.device, other])
