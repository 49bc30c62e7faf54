"""One user cannot reach another's jobs or datasets, or tell that they are there."""

import numpy as np
from rig import Link, level, line_job, refused, weight


def test_jobs_of_one_name_are_apart(start_lab):
    lab = start_lab()
    alice, bob = lab.connect("alice"), lab.connect("bob")
    secret = line_job(alice, name="run")
    float(secret.step(*level(8)))
    unnamed = [line_job(alice) for _ in range(3)]

    for td in (bob, lab.connect("ann", admin=True), lab.owner):
        assert list(td.jobs) == []
        for name in ("run", "never-made", unnamed[0].name, "../alice/run"):
            with refused("not_found", f'^.*you have no job named "{name}"$'):
                td.jobs[name]
    assert line_job(bob).name == "job-1"
    for if_exists in ("error", "resume", "replace"):
        job = line_job(bob, name="run", if_exists=if_exists)
        assert (job.status().step, weight(job), job.metrics()) == (0, 0, [])
        float(job.step(*level(-8)))
        job.delete()
    assert (secret.next_step, weight(secret)) == (1, 4)

    stats = bob.stats()
    assert {row["user"] for row in stats["clients"] + stats["jobs"]} == {"bob"}
    assert "alice" in {row["user"] for row in lab.owner.stats()["jobs"]}


def test_what_another_has_uploaded_is_sent_and_stored_again(start_lab, folder, monkeypatch):
    lab = start_lab()
    data = np.arange(1 << 16, dtype=np.float32)

    def bytes_sent(user):
        monkeypatch.setenv("TENSORD_TOKEN", lab.owner.admin.create_token(user))
        (folder / "link").unlink(missing_ok=True)
        link = Link(lab.owner, folder)
        link.td.dataset(data)
        link.td.sync()
        link.cut()
        return link.bytes_sent

    assert [bytes_sent(user) > data.nbytes for user in ("alice", "alice", "bob")] == [True, False, True]
    assert len(list((lab.state / "datasets").iterdir())) == 2
