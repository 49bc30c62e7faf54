"""A write of the catalog that has failed may yet come to light after a crash."""

import numpy as np
import pytest
from subject import settled

import tensord

ALL_LATER = 1 << 40


class NamedSet:
    def __init__(self, td):
        self.td = td

    def read(self):
        return self.td.named["set"]["w"].item() if self.td.named else -1

    def prepare(self, value):
        return lambda: self.td.publish("set", {"w": np.float32(value)})


class Job:
    """Its weight is one less than its count of steps. It has no older checkpoint to fall back to."""

    def __init__(self, td):
        start, optimizer = {"w": np.float32(-1)}, {"kind": "sgd", "lr": 1.0}
        options = {"name": "job", "if_exists": "resume", "keep_checkpoints": 1}
        self.job = td.create_job(lambda weights, _: -weights["w"], start, optimizer, **options)

    def read(self):
        value = self.job.arrays()["w"].item()
        assert self.job.next_step == value + 1
        return value

    def prepare(self, _):
        self.job.resume()
        self.job.step(0.0)
        self.job.metrics()
        return self.job.checkpoint


# The daemon tries again at once after a single ENOSPC.
@pytest.mark.parametrize(("fault", "failures"), [("disk", 1), ("disk", ALL_LATER), ("disk-full", ALL_LATER)])
@pytest.mark.parametrize("kind", [NamedSet, Job])
def test_a_crash_after_a_failed_write_leaves_the_old_or_the_new(faulty, kind, fault, failures):
    subject, injector = faulty
    assert subject.start()
    with subject.connect() as td:
        kind(td).prepare(0)()
    old, resurfaced = 0, 0
    for n in range(1, 100):
        with subject.connect() as td:
            write = kind(td).prepare(old + 1)
            injector.arm(fault, n, failures)
            try:
                write()
                written = True
            except tensord.Error:
                written = False
            subject.kill()
        injector.disarm()
        assert subject.start()
        with subject.connect() as td:
            value = kind(td).read()
        assert value == old + 1 or (value == old and not written)
        settled(lambda: len(subject.stored()), 1)
        old, resurfaced = value, resurfaced + (value > old and not written)
        if written:
            break
    assert written
    assert bool(resurfaced) == (failures == ALL_LATER)  # One write that succeeds ends the doubt.


@pytest.mark.parametrize(("fault", "cause"), [("disk", "Input/output error"), ("disk-full", "No space left")])
def test_no_file_is_removed_after_a_crash_until_the_catalog_is_synced(faulty, fault, cause):
    subject, injector = faulty
    assert subject.start()
    with subject.connect() as td:
        NamedSet(td).prepare(7)()
    subject.kill()
    listed = subject.stored()
    for replaced in "checkpoints/1-1.safetensors", "named/1.safetensors":
        (subject.state / replaced).touch()

    injector.arm(fault, 1, ALL_LATER)
    assert not subject.start()
    assert subject.wait() == 1
    assert "catalog.db" in subject.lines[-1]
    assert cause in subject.lines[-1]
    assert len(subject.stored()) == len(listed) + 2

    injector.arm(fault, 1, 1)  # The log is not copied, but a commit syncs it.
    assert subject.start()
    assert subject.stored() == listed
    with subject.connect() as td:
        assert NamedSet(td).read() == 7
