"""However slow or faulty the disk is, a change that the daemon has taken on does not undo a later one.

A script that is killed and started again depends on that.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest
from subject import settled

import tensord

CHANCE_SECONDS = 0.05  # That a change gets to finish in, while the disk is held.


def publish(td, turn):
    td.publish("set", {"w": np.float32(turn)}, readers=[f"publisher-{turn}"])


def share(td, turn):
    td.named.share("set", [f"sharer-{turn}"])


def delete(td, _):
    del td.named["set"]


CHANGES = [publish, share, delete]


def share_another(td, turn):
    td.named.share("another", [f"sharer-{turn}"])


def on_new_connection(subject, change, turn):
    """False if there is no set to change."""
    try:
        with subject.connect() as td:
            change(td, turn)
    except tensord.Error as error:
        assert error.code == "not_found"
        return False
    return True


def contents(td):
    return [(x.readers, td.named["set"]["w"].item()) for x in td.named.summaries() if x.name == "set"]


def begin_publishing(pool, subject, injector):
    """It is held up by the sync of its own file."""
    injector.hold_next("fsync")
    outcome = pool.submit(on_new_connection, subject, publish, 1)
    settled(lambda: injector.attempts > 0, True)
    return outcome


def begin_behind_another_set(pool, subject, injector, change):
    """Another set's change holds up the catalog, and the client gives up and leaves."""
    injector.hold_next("fdatasync")
    outcome = pool.submit(on_new_connection, subject, share_another, 1)
    settled(lambda: injector.attempts > 0, True)
    with subject.connect() as td, subject.connect() as bystander:
        td._session.timeout = CHANCE_SECONDS
        with pytest.raises(tensord.Error, match="nothing is cancelled"):
            change(td, 1)
        bystander.named.summaries()  # By its answer, the daemon has read what was sent before.
    return outcome


@contextmanager
def released(injector):
    try:
        yield
    finally:
        injector.disarm()


def test_the_changes_to_a_set_keep_their_order(faulty):
    subject, injector = faulty
    assert subject.start()
    overtaken = []
    with subject.connect() as td, ThreadPoolExecutor() as pool:
        td.publish("another", {"w": np.float32(0)})
        for start, first, second in itertools.product([publish, delete], CHANGES, CHANGES):
            if start is delete and first is not publish:
                continue
            on_new_connection(subject, start, 0)
            first(td, 1)
            expected = on_new_connection(subject, second, 2), contents(td)

            on_new_connection(subject, start, 0)
            with released(injector):
                if first is publish:
                    held = begin_publishing(pool, subject, injector)
                else:
                    held = begin_behind_another_set(pool, subject, injector, first)
                outcome = pool.submit(on_new_connection, subject, second, 2)
                wait([outcome], CHANCE_SECONDS)
            assert held.result()
            succeeded = outcome.result()
            share_another(td, 2)  # The catalog takes it after all that went before.
            if (succeeded, contents(td)) != expected:
                overtaken.append(f"after {start.__name__}, {first.__name__} by {second.__name__}")
    assert not overtaken, ", ".join(overtaken)


def create(td):
    start, optimizer = {"w": np.float32(0)}, {"kind": "sgd", "lr": 1.0}
    return td.create_job(lambda w, _: -w["w"], start, optimizer, name="job", if_exists="replace")


def test_a_deleted_name_does_not_come_back_as_the_job_that_was_replaced(faulty):
    subject, injector = faulty
    assert subject.start()
    with subject.connect() as early, subject.connect() as late, ThreadPoolExecutor() as pool:
        old = create(early)
        old.checkpoint()
        old.step(0.0)
        with released(injector):
            injector.hold_next("fsync")
            pool.submit(old.checkpoint)
            settled(lambda: injector.attempts > 0, True)
            deletion = pool.submit(create(late).delete)
            if wait([deletion], CHANCE_SECONDS).not_done:
                injector.disarm()
            deletion.result()
            subject.kill()
    assert subject.start()
    with subject.connect() as td:
        assert list(td.jobs) == []


def test_a_deletion_is_not_confirmed_while_the_disk_keeps_the_job_that_was_replaced(faulty):
    subject, injector = faulty
    assert subject.start()
    with subject.connect() as td:
        create(td).checkpoint()
        with released(injector):
            injector.arm("disk", 1, 10**6)
            with pytest.raises(tensord.Error, match="is back if the daemon restarts"):
                create(td).delete()
        create(td).delete()
        subject.kill()
    assert subject.start()
    with subject.connect() as td:
        assert list(td.jobs) == []
