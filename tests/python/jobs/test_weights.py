"""Weights in and out of a job: files, checkpoints and live tensors."""

from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from rig import (
    FOREVER,
    SGD,
    eventually,
    level,
    line_job,
    line_loss,
    losses,
    memory_used,
    refused,
    weight,
    wide_job,
)

import tensord

ADAM = {"kind": "adam", "lr": 0.5}


def test_a_download_is_a_state_dict(td, tmp_path):
    def module():
        layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))
        layers[2].weight = layers[0].weight
        layers.register_buffer("cache", torch.ones(3), persistent=False)
        return layers

    source, target = module(), module()
    job = td.create_job(
        lambda w: td.ops.sum(w["0.weight"] + w["2.weight"]) + w["cache"][0],
        dict(source.named_parameters()),
        SGD,
        buffers=dict(source.named_buffers()),
        aliases={"2.weight": "0.weight"},
        unsaved=["cache"],
    )
    job.step()
    job.download(tmp_path / "weights.safetensors")
    target.load_state_dict(safetensors.torch.load_file(tmp_path / "weights.safetensors"))
    assert torch.equal(target[2].weight, source[0].weight - 0.5)
    assert torch.equal(target[2].bias, source[2].bias)
    assert [path.name for path in tmp_path.iterdir()] == ["weights.safetensors"]
    assert job.load(tmp_path / "weights.safetensors") == ([], [])


def test_a_download_that_cannot_be_written_names_its_path(td, tmp_path):
    (tmp_path / "folder").mkdir()
    for name, kind in (("absent/weights", FileNotFoundError), ("folder", IsADirectoryError)):
        with pytest.raises(kind) as caught:
            line_job(td).download(tmp_path / name)
        assert caught.value.filename == str(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_every_dtype_and_size_comes_back_without_touching_the_device(server, tmp_path):
    dtypes = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    buffers = {name: torch.arange(3).to(getattr(torch, name)) for name in dtypes}
    buffers |= {"empty": torch.zeros(0, 2), 'a "name"\\é/..': torch.tensor(1)}
    parameters = {"large": torch.arange(10_000_000.0)}
    td = server.start()
    job = td.create_job(None, parameters, SGD, buffers=buffers)
    assert memory_used(td) == 0
    job.download(tmp_path / "all")
    loaded, arrays = safetensors.torch.load_file(tmp_path / "all"), job.arrays()
    torch.testing.assert_close(loaded, parameters | buffers, rtol=0, atol=0)
    assert all(np.array_equal(arrays[name], x.double()) for name, x in loaded.items())
    assert memory_used(td) == 0


def test_a_job_copies_tensors_and_arrays_alike(td):
    far, near = td.tensor([1.0], device=td.devices[1]), np.float32([2])
    job = td.create_job(lambda w: td.ops.sum(w["far"] * w["near"]), {"near": near, "far": far}, SGD)
    td.ops.assign(far, 0)
    near[0] = 0
    assert (job.device, float(job.step()), job.arrays()) == (td.devices[1], 2, {"far": 0.5, "near": 1.75})


def test_the_optimizer_goes_on_from_a_whole_file_or_from_arrays(td, tmp_path):
    first = line_job(td, ADAM)
    for y in (8, 2):
        first.step(*level(y))
    first.download(tmp_path / "whole", whole=True)
    whole, prefix = safetensors.numpy.load_file(tmp_path / "whole"), "optimizer/main/"
    state = {name.removeprefix(prefix): x for name, x in whole.items() if name.startswith(prefix)}
    assert (set(state), state["updates"]) == ({"exp_avg/w", "exp_avg_sq/w", "updates"}, 2)

    second = line_job(td, ADAM)
    second.step(*level(100))
    second.load(tmp_path / "whole")
    third = td.create_job(line_loss(td), {"w": whole["w"]}, ADAM, optimizer_state=state)
    for job in (first, second, third):
        job.step(*level(-3))
    assert weight(first) == weight(second) == weight(third)


def test_loading_lists_the_names_at_fault_and_changes_nothing(td):
    job = td.create_job(lambda w: w["left"] + w["right"], {"left": 1.0, "right": 2.0}, SGD)
    with refused("invalid_argument", "right"):
        job.load({"left": 5.0}, allow_unused=True)
    with refused("invalid_argument", "extra"):
        job.load({"left": 5.0, "extra": 0.0}, allow_missing=True)
    with refused("invalid_argument", "right"):
        job.load({"left": 5.0, "right": np.zeros(2, np.float32)})
    assert job.arrays() == {"left": 1, "right": 2}
    assert job.load({"left": 5.0, "extra": 0.0}, allow_missing=True, allow_unused=True) == (
        ["right"],
        ["extra"],
    )
    assert float(job.step()) == 7


def test_loading_takes_its_place_among_the_steps(td):
    job = line_job(td)
    job.step(*level(8))
    job.load({"w": 100.0})
    job.step(*level(0))
    assert (weight(job), losses(job)) == (50, [64, 10_000])


@pytest.mark.parametrize("content", [b"", b"short", b"\xff" * 64, b"\x02\0\0\0\0\0\0\0[]"])
def test_a_file_that_is_not_safetensors_is_refused(td, tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    job = line_job(td)
    with refused("invalid_argument"):
        job.load(tmp_path / "bad")
    assert float(job.step(*level(2))) == 4


def test_a_client_may_go_while_its_file_is_parsed(server, tmp_path):
    job = line_job(server.start(), name="line")
    header = b'{"a":[' + b"{}," * 100_000 + b"{}]}"
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header)
    with server.connect() as other, suppress(tensord.Error):
        same = other.jobs["line"]
        other._session.timeout = 0.001
        same.load(tmp_path / "file")
    with refused("invalid_argument", "expected a dtype"):
        job.load(tmp_path / "file")


def test_the_latest_checkpoints_are_kept(server):
    job = line_job(server.start(), keep_checkpoints=3)
    for _ in range(5):
        job.step(*level(32))
        job.checkpoint()
    assert [x["step"] for x in job.describe()["checkpoints"]] == [3, 4, 5]
    assert [job.arrays(step)["w"] for step in (3, 4, 5)] == [28, 30, 31]
    assert [safetensors.numpy.load_file(path)["w"] for path in server.checkpoint_files()] == [28, 30, 31]
    for missing in (2, "best"):
        with refused("not_found"):
            job.arrays(missing)
    job.delete()
    assert server.checkpoint_files() == []


def test_a_job_loads_its_own_checkpoint(td):
    job = line_job(td)
    job.run(level(32), steps=3, validation=level(16), validate_every=1)
    job.wait()
    assert (job.load(checkpoint="best"), weight(job)) == (([], []), 16)
    job.step(*level(0))
    job.checkpoint()
    job.step(*level(0))
    job.load(checkpoint=4)
    with refused("not_found", "step 9"):
        job.load(checkpoint=9)
    for arguments in ({}, {"source": {"w": 1.0}, "checkpoint": "best"}):
        with refused("invalid_argument", "either"):
            job.load(**arguments)
    assert (weight(job), job.next_step) == (8, 5)


@pytest.mark.parametrize("fed", [False, True])
def test_checkpoints_fall_on_multiples(td, fed):
    job = td.create_job(lambda w, x: -4 * w["w"], {"w": 0.0}, SGD, checkpoint_every=7, keep_checkpoints=50)
    if fed:
        for _ in range(30):
            job.step(0.0)
        job.pause()
    else:
        job.run(np.zeros(1), steps=30)
        job.wait()
    steps = [x["step"] for x in job.describe()["checkpoints"]]
    assert {7, 30} <= set(steps) <= {0, 7, 14, 21, 28, 30}
    assert [job.arrays(step)["w"] for step in steps] == steps


def test_a_download_during_a_run_is_of_one_step(td):
    job = td.create_job(lambda w, x: -4 * (w["a"] + w["b"]), {"a": 0.0, "b": 0.0}, SGD)
    job.run(np.zeros(1), steps=FOREVER)
    for _ in range(10):
        state = job.arrays(whole=True)
        assert state["a"] == state["b"] == state["optimizer/main/updates"]


def test_live_weights_are_seen_in_step_order(td):
    job = line_job(td)
    live, copy = job.live["w"], job.parameters["w"]
    doubled, seen = td.program(lambda: 2 * live), []
    for _ in range(4):
        seen += [live + 0, doubled()]
        job.step(*level(16))
    assert [x.item() for x in seen] == [0, 0, 8, 16, 12, 24, 14, 28]
    assert (live.item(), copy.item()) == (15, 0)


def test_live_weights_are_never_seen_within_a_step(td):
    start = {name: np.zeros(50_000, np.float32) for name in "ab"}
    job = td.create_job(lambda w, x: -4 * td.ops.sum(w["a"] + w["b"]), start, SGD)
    live = job.live
    spread = td.program(lambda: (td.ops.amin(live["a"]), td.ops.amax(live["b"])))
    job.run(np.zeros(1), steps=FOREVER)
    eventually(lambda: spread()[0].item() > 0)
    pairs = [(low.item(), high.item()) for low, high in [spread() for _ in range(30)]]
    assert all(low == high for low, high in pairs)
    assert pairs == sorted(pairs)


def test_a_live_weight_is_no_copy_and_cannot_be_assigned_to(server):
    td = server.start()
    job = wide_job(td, 1 << 20)
    live = job.live["w"]
    job.step(*level(8))
    job.pause()
    with refused("failed_precondition", "live"):
        td.ops.assign(live, 1)
        td.sync()
    assert live.numpy()[-1] == 4
    eventually(lambda: 4 << 20 <= memory_used(td) < 5 << 20)
    job.load({"w": np.full(1 << 20, 9, np.float32)})
    assert live.numpy()[-1] == 9
    del live
    eventually(lambda: memory_used(td) == 0)


def student_of(td, teacher, **options):
    """Each of its steps copies the teacher's weight."""
    live = teacher.live["w"]
    return td.create_job(lambda w, x: 2 * (w["w"] - live) ** 2, {"w": 0.0}, SGD, **options)


def test_a_job_reads_anothers_live_weights_in_step_order(td):
    teacher = line_job(td)
    student = student_of(td, teacher)
    for _ in range(4):
        teacher.step(*level(16))
        student.step(0.0)
    teacher.step(*level(16))
    assert (weight(student), losses(student)) == (15, [128, 32, 8, 2])


def test_a_job_cannot_be_deleted_while_a_run_reads_it(server):
    td = server.start()
    teacher = line_job(td, name="teacher")
    teacher.step(*level(16))
    student_of(td, teacher, name="student").run(np.zeros(1), steps=FOREVER)
    with refused("failed_precondition", "student"):
        teacher.delete()
    teacher.wait()
    server.stop()

    td = server.start()
    teacher, student = td.jobs["teacher"], td.jobs["student"]
    teacher.step(*level(16))
    eventually(lambda: weight(student) == 12)
    student.cancel()
    teacher.delete()
    with refused("not_found", "deleted"):
        student.run(np.zeros(1))
        student.wait()


def test_a_live_weight_outlives_its_job(td):
    job = line_job(td)
    live = job.live["w"]
    job.step(*level(8))
    job.wait()
    job.delete()
    assert live.item() == 4
