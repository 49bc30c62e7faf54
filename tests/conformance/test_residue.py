"""Nothing that a user gets back depends on what another user left in the device's memory.

Each probe runs on another daemon, and then where the free memory is all ones, which are NaN and -1.
"""

import time
from contextlib import suppress
from functools import partial

import numpy as np
import oracle
import pytest
import torch
import variants
from test_rows import ROWS
from trial import Trial

import tensord

MIB = 1 << 20


class Bench:
    def __init__(self, lab, elsewhere, large):
        self.lab, self.elsewhere, self.alice = lab, elsewhere, lab.connect("alice")
        self.token = lab.owner.admin.create_token("bob")
        self.sizes, self.anchor = [MIB] * 2, None
        if large:  # The pool keeps smaller tensors out of a large segment that is wholly free.
            self.fill([32 * MIB])
            self.anchor = self.alice.ops.zeros([8 * MIB], dtype="uint8")
            self.alice.sync()
            self.sizes.append(24 * MIB)

    def fill(self, sizes):
        tensors = [self.alice.ops.full([size], 255, dtype="uint8") for size in sizes]
        self.alice.sync()
        del tensors
        self.alice.sync()

    def await_bob_gone(self):
        deadline = time.monotonic() + 60
        while any(x["name"] == "bob" and x["memory_used_bytes"] for x in self.alice.stats()["users"]):
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def run_soiled(self, probe):
        """On a new connection, whose scratch is new too."""
        self.await_bob_gone()
        self.fill(self.sizes)
        with tensord.connect(self.lab.address, token=self.token, device=self.lab.device) as bob:
            bob.seed(0)
            return probe(bob)

    def compare(self, probe, name):
        """A GPU may sum in any order, so this is not bit for bit."""
        self.elsewhere.seed(0)
        clean, soiled = probe(self.elsewhere), self.run_soiled(probe)
        assert len(clean) == len(soiled) > 0, name
        for ours, theirs in zip(clean, soiled, strict=True):
            if isinstance(ours, str):
                assert ours == theirs, name
            else:
                torch.testing.assert_close(ours, theirs, rtol=0.05, atol=0.05, equal_nan=True, msg=name)


def outcomes(td, tensors):
    """Each one's values, or why it has none."""
    with suppress(tensord.Error):
        td.sync()
    found = []
    for tensor in tensors:
        try:
            found.append(oracle.download(tensor))
        except tensord.Error as error:
            found.append(str(error))
    return found


def try_row(row, entry, td):
    trial, variant = Trial(td, row, entry), variants.make(row, "", row.dtypes[0])
    results = trial.issue(variant)
    varied = [i for i, x in enumerate(variant.tensors) if x.is_floating_point() and variant.recipes[i].grad]
    if row.grad and varied and results and any("float" in x.dtype for x in results):
        results += trial.our_gradients(variant, varied, 1)
    return outcomes(td, results) or ["nothing"]


def test_no_op_shows_what_it_did_not_write(start_lab, td, op_table):
    bench, rows = Bench(start_lab(), td, large=False), {}
    for row in ROWS.values():
        if row.error is None:
            rows.setdefault(row.op, row)
    for op, row in rows.items():
        bench.compare(partial(try_row, row, op_table[op]), op)


def noise(td, *shape, dtype="float32"):
    return td.tensor(np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32), dtype=dtype)


def padded_layers(td):
    """Sizes that are no multiple of a tile or an alignment."""
    ops = td.ops

    def loss(x, head, images, kernel, heads):
        scores = ops.cross_entropy(ops.linear(x, head), td.tensor(np.arange(259)))
        features = ops.max_pool2d(ops.conv2d(images, kernel, stride=2, padding=3), 3, 2)
        attended = ops.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return scores + ops.sum(features) + ops.sum(attended)

    shapes = [(259, 64), (4099, 64), (2, 3, 67, 67), (9, 3, 7, 7), (1, 3, 67, 24)]
    inputs = [noise(td, *shape) for shape in shapes]
    return outcomes(td, [x for mode in ("float32", "bf16") for x in td.grad(loss, precision=mode)(*inputs)])


def failed_work(td):
    """Results that were never finished, and errors that would quote what was read from them."""
    table, mask, state = noise(td, 8), td.tensor(np.ones(64, bool)), noise(td, 4)

    def write_late(index):
        td.ops.assign(state, state + table[index])
        return state * 2

    def follow_mask():
        return td.ops.index_select(td.ops.arange(64), 0, td.ops.flatten(td.ops.nonzero(mask)))

    following = td.program(follow_mask)
    results = [following()]
    td.ops.assign(mask, td.tensor(np.zeros(64, bool)))
    results += [following(), td.program(write_late)(td.tensor([0, 1, 2, 99])), state]
    results += [td.ops.zeros([1 << 40]), table[td.tensor([99])], table + 1]
    results += [table[td.ops.cast(x, "int64")] for x in results[1:3]]
    found = outcomes(td, results)
    assert [isinstance(x, str) for x in found] == [False, True, True, False, True, True, False, True, True]
    return [x.partition(" in use")[0].partition(", and")[0] if isinstance(x, str) else x for x in found]


def job_state(td):
    """Optimizer slots, rings of metrics and rates, and a last batch that is short."""

    def loss(weights, x):
        return td.ops.mean((x @ weights["w"] - 1) ** 2), {"size": td.ops.sum(abs(weights["w"]))}

    job = td.create_job(loss, {"w": noise(td, 5)}, {"kind": "adam", "lr": 0.1, "accumulate": 2}, seed=1)
    job.run(td.dataset(noise(td, 11, 5)), epochs=2, batch_size=4)
    job.wait()
    state = [x for name, x in sorted(job.arrays(whole=True).items()) if not name.startswith("tensord/")]
    metrics = [[row["loss"], row["size"]] for row in job.metrics()]
    job.delete()
    return [torch.tensor(x) for x in (*state, metrics)]


def test_work_that_is_cut_short_shows_nothing(start_lab, td):
    """The product that is under way at the deadline has its memory, and has written only part of it."""

    def probe(bob):
        x = bob.ops.zeros([1024, 1024])
        square = bob.program(lambda y: y @ y)
        square(x).numpy()
        with bob.deadline(0.005):
            products = [square(x) for _ in range(5)]
        return outcomes(bob, products)

    for outcome in Bench(start_lab(), td, large=True).run_soiled(probe):
        assert "deadline" in outcome if isinstance(outcome, str) else not outcome.any()


@pytest.mark.parametrize("probe", [padded_layers, failed_work, job_state])
def test_nor_does_other_work(start_lab, td, probe):
    Bench(start_lab(), td, large=True).compare(probe, probe.__name__)
