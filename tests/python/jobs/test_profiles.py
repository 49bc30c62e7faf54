"""Profiles: what they say, whose work they show, and what they leave as it was."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from manual import text_of
from rig import FOREVER, eventually, refused

import tensord

X = np.linspace(-1, 1, 32 * 48, dtype=np.float32).reshape(32, 48)


def new_job(td, name="profiled"):
    def loss(weights, x):
        return td.ops.mean(td.ops.tanh(td.ops.dropout(x, 0.25) @ weights["w"]))

    return td.create_job(loss, {"w": X.T[:, :16]}, {"kind": "adam", "lr": 0.01}, name=name, seed=1)


def ops_of(graph):
    return {(op["stage"], op["op"]) for kernel in graph["kernels"] for op in kernel["ops"]}


def names_in(profile):
    return {graph["name"] for graph in profile.summary()["graphs"]}


def test_the_example_in_the_docs(td, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tensord, "connect", lambda: td)
    exec(text_of("docs/profiling.md", "python"), {})
    output = capsys.readouterr().out
    assert f"job example on {td.device}: 10 x " in output
    assert re.search(r" 10 .* 4\.19M .* matmul +float32\[128, 256\] k=64 +matmul\n", output)
    assert "\n20 steps, " in output
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_a_step_is_told_by_stage_and_counted_exactly(td):
    job = new_job(td)
    with job.profile() as profile:
        for _ in range(3):
            job.step(X)
        (td.tensor(X) + 1).numpy()
    summary = profile.summary()
    (graph,) = summary["graphs"]
    assert summary["version"] == 1
    assert (summary["steps"], summary["full"], graph["owner"], graph["runs"]) == (3, False, "job", 3)
    stages = {("forward", "dropout"), ("forward", "tanh"), ("backward", "tanh"), ("optimizer", None)}
    assert stages | {("batch", None), ("metrics", None)} <= ops_of(graph)

    products = {k["ops"][0]["stage"]: k for k in graph["kernels"] if k["kind"] == "matmul"}
    assert set(products) == {"forward", "backward"}
    for kernel in products.values():
        assert (kernel["calls"], kernel["flops"]) == (3, 2 * 32 * 48 * 16)
        assert kernel["bytes"] == 4 * (32 * 48 + 48 * 16 + 32 * 16)
        assert kernel["flops_per_second"] == pytest.approx(3 * kernel["flops"] / kernel["seconds"], 1e-4)
    times = [kernel["seconds"] for kernel in graph["kernels"]]
    assert times == sorted(times, reverse=True)
    assert 0 < sum(times) == pytest.approx(3 * graph["seconds_per_run"])
    assert summary["kernel_seconds"] < summary["seconds"]


def test_graphs_that_share_a_plan_keep_their_own_ops(td):
    x = td.tensor(X)
    first, second = td.program(lambda a: a * a), td.program(td.ops.square)
    first(x).numpy()
    plans = [device["plan_cache"]["misses"] for device in td.stats()["devices"]]
    with td.profile() as profile:
        first(x), second(x)
    assert [device["plan_cache"]["misses"] for device in td.stats()["devices"]] == plans
    assert sorted(op for g in profile.summary()["graphs"] for _, op in ops_of(g)) == ["mul", "square"]


def test_repeated_ops_are_one_graph_on_each_device(td):
    tensors = [td.tensor(X, device=device) for device in td.devices]
    with td.profile() as profile:
        for x in tensors * 2:
            td.ops.exp(x).numpy()
    graphs = profile.summary()["graphs"]
    assert sorted((g["device"], g["runs"]) for g in graphs) == [(d, 2) for d in sorted(td.devices)]
    assert all(ops_of(graph) == {("forward", "exp")} for graph in graphs)


def test_it_changes_no_result(td):
    plain, watched = new_job(td, "plain"), new_job(td, "watched")
    profile = watched.profile(steps=25)
    for job in (plain, watched):
        job.run(td.dataset(X), steps=40, batch_size=8)
        job.wait()
    assert [row["loss"] for row in watched.metrics()] == [row["loss"] for row in plain.metrics()]
    assert [(graph["name"], graph["runs"]) for graph in profile.summary()["graphs"]] == [("watched", 25)]


def test_the_trace_agrees_and_a_name_stays_text(td, tmp_path):
    name = '"},\\ %s%n <b>é'
    job = new_job(td, name)
    job.run(td.dataset(X), steps=FOREVER, batch_size=8)
    profile = job.profile(steps=5).wait()
    profile.save_trace(tmp_path / "trace")
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    (graph,) = profile.summary()["graphs"]
    assert graph["name"] == name and f"job {name} on " in profile.table()
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == [td.device, f"job {name}"]

    launches = [event for event in events if event["ph"] == "X"]
    assert [event["args"]["launch"] for event in launches] == list(range(graph["launches"])) * 5
    assert sum(event["dur"] for event in launches) == pytest.approx(graph["seconds"] * 1e6)
    assert 0 <= launches[0]["ts"] < launches[-1]["ts"] < profile.summary()["seconds"] * 1e6
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-4 for a, b in itertools.pairwise(launches))


def test_it_ends_with_its_seconds_or_its_job(td):
    profile = td.profile(seconds=0.02).wait()
    (td.tensor(X) + 1).numpy()
    assert (profile.summary()["seconds"], profile.summary()["graphs"]) == (pytest.approx(0.02), [])
    assert "No work ran" in profile.table()

    job = new_job(td)
    assert "The job took no step" in job.profile(seconds=0.001).wait().table()
    profile = job.profile(steps=1000)
    job.run(td.dataset(X), steps=4, batch_size=8)
    profile.wait()
    job.delete()
    assert profile.summary()["steps"] == 4 and names_in(profile) == {"profiled"}
    assert "no step" not in profile.table()


def test_bad_requests(td):
    for limits in ({"seconds": 0}, {"seconds": float("nan")}, {"steps": 0}, {"steps": "3"}):
        with refused("invalid_argument", next(iter(limits))):
            td.profile(**limits)
    with refused("not_found", "no job named"):
        td.profile("missing")
    profile = td.profile(steps=1)
    with refused("deadline_exceeded", "still recording"):
        profile.wait(0.01)
    with refused("invalid_argument", "format"):
        profile._report("csv")
    with refused("invalid_argument", "no end"):
        td.profile().wait()


def test_users_see_their_own_work_and_pay_for_the_record(start_lab):
    lab = start_lab("[user bob]\nhost_memory = 2MiB\n")
    alice, bob = lab.connect("alice", name="hers"), lab.connect("bob", name="his")
    with refused("permission_denied", "only an admin"):
        bob.profile(user="alice")
    job = new_job(alice)
    with refused("not_found"):
        bob.profile(job.name)
    with bob.profile() as his, lab.owner.profile(user="alice") as admins, lab.owner.profile() as own:
        float(job.step(X))
        for td in (alice, bob):
            (td.tensor(X) + 1).numpy()
    assert (names_in(his), names_in(admins), names_in(own)) == ({"his"}, {"hers", job.name}, set())
    eventually(lambda: (lab.state / "audit.log").read_text().count("user_profile") == 2)

    job = new_job(bob)
    job.run(bob.dataset(X), steps=FOREVER, batch_size=8)
    profile = job.profile().wait()
    assert profile.summary()["full"] and "the profile was full" in profile.table()
    profile.save_trace(lab.state / "trace")
    assert job.state == "running"

    leaving = lab.connect("alice")
    held = [leaving.profile() for _ in range(8)]
    with refused("limit_exceeded", "8 profiles"):
        alice.profile()
    leaving.close()
    eventually(lambda: sum(client["user"] == "alice" for client in alice.stats()["clients"]) == 1)
    assert len([alice.profile() for _ in held]) == 8
