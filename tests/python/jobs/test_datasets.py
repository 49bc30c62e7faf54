"""How datasets reach the daemon, and the device."""

import tracemalloc

import numpy as np
import pytest
import torch
from rig import (
    FOREVER,
    SGD,
    assert_same_history,
    eventually,
    history,
    level,
    line_job,
    memory_used,
    refused,
)

MIB = 1 << 20


def test_pytorchs_datasets_and_loaders_are_refused_with_advice(td):
    samples = torch.utils.data.TensorDataset(torch.ones(4, 2), torch.ones(4))
    for data in (samples, torch.utils.data.DataLoader(samples)):
        with refused("invalid_argument", f"{type(data).__name__}.*job.step"):
            line_job(td).run(data)


VALUES = np.arange(24).reshape(6, 4)


def mean_of(td, data):
    def loss(weights, x):
        return 0 * weights["w"] + td.ops.mean(td.ops.cast(x, "float64") * np.arange(x.shape[-1]))

    return td.create_job(loss, {"w": 0.0}, SGD).evaluate(data)["loss"]


@pytest.mark.parametrize(
    "make",
    [
        lambda td: VALUES.astype(np.uint8),
        lambda td: np.asfortranarray(VALUES.astype(">f4")),
        lambda td: np.repeat(VALUES, 2, 0)[::2],
        lambda td: torch.tensor(VALUES).bfloat16(),
        lambda td: td.tensor(VALUES, "float16"),
        lambda td: td.tensor(VALUES, device=td.devices[1]),
    ],
)
def test_a_column_is_any_array(td, make):
    data = td.dataset(make(td))
    assert (len(data), mean_of(td, data)) == (6, pytest.approx(np.mean(VALUES * np.arange(4))))


def test_columns_keep_their_dtypes_wherever_they_come_from(td):
    def loss(weights, batch):
        seen.append({name: x.dtype for name, x in batch.items()})
        return 0 * weights["w"] + td.ops.mean(batch["near"] * batch["far"])

    seen, far = [], td.tensor([2, 4], "bfloat16")
    data = td.dataset({"near": np.uint8([1, 3]), "far": far})
    td.ops.assign(far, 0)
    assert td.create_job(loss, {"w": 0.0}, SGD).evaluate(data) == {"loss": 7}
    assert seen == [{"near": "uint8", "far": "bfloat16"}]


def test_a_mapped_array_is_never_copied_whole(td, tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "large.npy", "w+", ">i2", (8192, 2048))
    array[:, 1] = np.arange(8192)
    tracemalloc.start()
    data = td.dataset(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 2
    assert mean_of(td, data) == pytest.approx(4095.5 / 2048)


def test_a_sample_may_be_larger_than_a_frame(td):
    array = np.zeros((2, 5 * MIB), np.uint8)
    array[:, -1] = 3, 5
    job = td.create_job(lambda w, x: 0 * w["w"] + td.ops.sum(x), {"w": 0.0}, SGD)
    assert job.evaluate(array, batch_size=1) == {"loss": 4}


def test_the_same_data_is_sent_once(td, link):
    def bytes_to_send(array):
        before = link.bytes_sent
        link.td.dataset(array)
        return link.bytes_sent - before

    array = np.random.default_rng().random((1000, 128))
    assert bytes_to_send(array) > array.nbytes
    assert bytes_to_send(array.copy()) < 1000
    assert len(td.dataset(array.reshape(2000, 64))) == 2000
    array[-1, -1] += 1
    assert bytes_to_send(array) > array.nbytes


def test_jobs_share_a_dataset_on_the_device(server):
    td = server.start()
    data, jobs = td.dataset(*level(1, MIB)), [line_job(td) for _ in range(3)]
    assert memory_used(td) == 0
    for job in jobs:
        job.run(data, steps=FOREVER)
    eventually(lambda: all(job.status().step for job in jobs))
    assert 8 * MIB <= memory_used(td) < 12 * MIB


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_streamed_dataset_trains_as_a_resident_one(td, server, shuffle):
    def start(td):
        job, data = line_job(td, name="line", seed=3), td.dataset(*np.float32(samples))
        job.run(data, steps=250, batch_size=30, shuffle=shuffle, validation=data, checkpoint_every=70)
        return job

    samples = np.random.default_rng(0).random((2, 3007, 100))
    resident, streamed = start(td), start(server.start("--memory-limit=2MiB"))
    eventually(lambda: streamed.status().step)
    server.kill()
    streamed = server.start("--memory-limit=1MiB").jobs["line"]
    assert streamed.wait().epoch == resident.wait().epoch == 2
    assert_same_history(history(streamed), history(resident), td.device)
    assert streamed.evaluate(tuple(np.float32(samples))) == pytest.approx(resident.status().validation)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ((), "no columns"),
        ((1.0,), "single number"),
        ((np.zeros(2), np.zeros(3)), "3"),
        ((np.zeros((0, 2)),), "sample"),
        ((np.array(["a"]),), "real numbers"),
        ((np.zeros(2, np.uint16),), "uint16"),
        (({(1, 2): np.zeros(2)},), "key"),
    ],
)
def test_a_bad_dataset_is_refused(td, columns, words):
    with refused("invalid_argument", words):
        line_job(td).run(td.dataset(*columns))


def test_a_dataset_has_a_limit_of_columns(td):
    with refused("limit_exceeded", "256"):
        td.dataset(*[np.zeros(1)] * 257)
