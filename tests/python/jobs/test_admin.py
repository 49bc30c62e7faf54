"""Tokens, eviction and the audit log."""

import json
import re
import signal
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from rig import FOREVER, PATIENCE_SECONDS, eventually, level, line_job, refused, weight

import tensord


def id_of(token):
    return token.split("_")[1]


def audit_lines(state):
    path = state / "audit.log"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def await_audit(state, count):
    eventually(lambda: len(audit_lines(state)) >= count)
    return audit_lines(state)


def start_run(td, name):
    job = line_job(td, name=name)
    job.run(td.dataset(*level(4)), steps=FOREVER, batch_size=2)
    eventually(lambda: job.status().step > 50)
    return job


@pytest.fixture
def tensorctl(build):
    def run(address, *words, token="", status=0):
        command = [build / "bin/tensorctl", "--address", address, *words]
        done = subprocess.run(
            command,
            check=False,
            env={"TENSORD_TOKEN": token},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def test_a_token_names_its_user_and_anything_else_is_refused(start_lab):
    lab = start_lab()
    token = lab.owner.admin.create_token("alice")
    for pasted in (token, f"{token}\n", f" \t{token} \r\n"):
        with tensord.connect(lab.address, token=pasted) as td:
            assert td.user == "alice"
    other = lab.owner.admin.create_token("bob")
    changed = token[:-1] + ("1" if token[-1] == "0" else "0")
    swapped = other.replace(id_of(other), id_of(token))
    for bad in (
        changed,
        swapped,
        token[:-1],
        token + "0",
        token.upper(),
        id_of(token),
        " ",
        "\0" * len(token),
    ):
        with refused("unauthenticated", "token"):
            tensord.connect(lab.address, token=bad, device="no-such:0")


def test_tokens_are_kept_hashed_and_outlast_a_crash(server, caplog):
    admin = server.start().admin
    kept, revoked = admin.create_token("alice", admin=True), admin.create_token("bob")
    admin.revoke_token(id_of(revoked))
    server.kill()
    td = server.start()
    (listed,) = td.admin.tokens()
    assert (listed.id, listed.user, listed.admin) == (id_of(kept), "alice", True)
    assert abs(listed.created - datetime.now(UTC)) < timedelta(hours=1)
    assert tensord.connect(server.address, token=kept).admin.tokens() == [listed]
    with refused("unauthenticated"):
        tensord.connect(server.address, token=revoked)
    for mistake in (td.admin.revoke_token, td.admin.create_token, td.admin.evict):
        with refused("invalid_argument"):
            mistake(kept)
    server.stop()
    written = b"".join(path.read_bytes() for path in server.state.rglob("*") if path.is_file())
    for secret in (kept[-32:], revoked[-32:]):
        assert secret.encode() not in written and secret not in caplog.text


def test_a_name_must_fit_a_config_and_be_nobody_elses(start_lab):
    lab = start_lab()
    for name in ("a", "zoë", "first.last@lab.example", "LAB\\ann", "o'neill", "x" * 64):
        assert lab.connect(name).user == name
    for name in ("", "*", "uid:1000", "two words", "a\n", "[a]", "a;b", "a,b", "-a", "x" * 65):
        with refused("invalid_argument"):
            lab.owner.admin.create_token(name)


def test_revoking_closes_that_tokens_connections_alone(start_lab):
    lab = start_lab()
    token = lab.owner.admin.create_token("alice")
    revoked = [tensord.connect(lab.address, token=token) for _ in range(2)]
    start_run(revoked[0], "run")
    other = lab.connect("alice")
    assert lab.owner.admin.revoke_token(id_of(token)) == 2
    for td in revoked:
        with refused("unauthenticated", "revoked"):
            td.sync()
    assert other.jobs["run"].state == "running"
    with refused("not_found"):
        lab.owner.admin.revoke_token(id_of(token))

    own = lab.owner.admin.create_token("ann", admin=True)
    with tensord.connect(lab.address, token=own) as ann:
        assert ann.admin.revoke_token(id_of(own)) == 1
        with refused("unauthenticated", "revoked"):
            ann.sync()


def test_only_an_admins_token_is_an_admin(start_lab):
    lab = start_lab("[user alice]\nadmin = true\n")
    for user in ("alice", lab.owner.user):
        td = lab.connect(user)
        calls = [
            (td.admin.create_token, "eve"),
            (td.admin.tokens,),
            (td.admin.revoke_token, "0" * 12),
            (td.admin.evict, "nobody-at-all"),
            (td.admin.jobs, "alice"),
            (td.admin.pause_job, "alice", "run"),
            (td.admin.cancel_job, "alice", "run"),
            (td.admin.delete_job, "alice", "run"),
        ]
        for call, *arguments in calls:
            with refused("permission_denied", "only an admin"):
                call(*arguments)
    assert len(lab.connect("ann", admin=True).admin.tokens()) == 3


def test_an_admin_deletes_another_users_jobs_and_frees_their_disk(lab):
    alice, bob = lab.user("alice"), lab.user("bob")
    start_run(alice, "run")
    start_run(bob, "run")
    fed = line_job(alice, name="fed")
    fed.step(*level(4))
    fed.checkpoint()
    files = len(lab.server.checkpoint_files())

    lab.admin.admin.delete_job("alice", "run")
    assert lab.server.tensorctl("delete", "fed", "--user", "alice").returncode == 0
    assert (list(alice.jobs), bob.jobs["run"].state) == ([], "running")
    assert len(lab.server.checkpoint_files()) <= files - 2
    with refused("not_found", "deleted"):
        float(fed.step(*level(4)))
    with refused("not_found", "alice has no job"):
        lab.admin.admin.delete_job("alice", "run")


def test_a_cancel_that_waits_for_a_run_to_compile_spares_the_next_job_of_that_name(lab, monkeypatch):
    alice, successor, admin = lab.user("alice"), lab.user("alice"), lab.admin

    def slow_to_compile(weights, x, y):
        for _ in range(2000):
            x = alice.ops.tanh(x * weights["w"])
        return alice.ops.sum(x - y)

    def give_up_on(td, do):
        """The request goes on in the daemon."""
        ask = td._session.ask

        def impatiently(message, timeout=None):
            try:
                return ask(message, 0.001 if message["do"] == do else timeout)
            finally:
                td._session.connection.drain(PATIENCE_SECONDS)

        monkeypatch.setattr(td._session, "ask", impatiently)

    give_up_on(alice, "job_run")
    give_up_on(admin, "user_job_cancel")
    old = alice.create_job(slow_to_compile, {"w": 1.0}, {"kind": "sgd", "lr": 0.1}, name="job")
    for request in (
        lambda: old.run(level(4), steps=FOREVER, batch_size=2),
        lambda: admin.admin.cancel_job("alice", "job"),
    ):
        with suppress(tensord.Error):
            request()
        list(successor.jobs)  # By its answer, the daemon has read what was sent before.
    new = line_job(successor, name="job", if_exists="replace")
    admin.sync()  # After the cancel.
    assert new.state == "running"


def test_eviction_frees_the_device_and_loses_no_work(server):
    owner = server.start()
    tokens = {user: owner.admin.create_token(user) for user in ("alice", "bob")}
    alice, bob = (tensord.connect(server.address, token=token) for token in tokens.values())
    start_run(alice, "run")
    start_run(bob, "run")
    fed = line_job(alice, name="fed")
    float(fed.step(*level(4)))
    alice.sync()

    assert owner.admin.evict("alice") == (1, 2)
    with refused("permission_denied", f"{owner.user} has evicted alice"):
        alice.sync()
    eventually(
        lambda: not next(x for x in owner.stats()["users"] if x["name"] == "alice")["memory_used_bytes"]
    )
    assert bob.jobs["run"].state == "running"
    before = owner.admin.jobs("alice")
    with refused("not_found", "alcie"):
        owner.admin.evict("alcie")

    server.kill()
    server.start()
    jobs = tensord.connect(server.address, token=tokens["alice"]).jobs
    for old, new in zip(before, jobs.statuses(), strict=True):
        assert (new.state, new.step) == ("paused", old.step)
        assert new.cause.message == f"the admin {owner.user} evicted its user"
    assert (weight(jobs["fed"]), weight(jobs["run"])) == (2, 4)
    jobs["run"].resume()
    eventually(lambda: jobs["run"].status().step > before[1].step)


def test_a_quota_of_no_connections_keeps_a_user_out(start_lab):
    lab = start_lab("[user alice]\nconnections = 0\n")
    with refused("quota_exceeded"):
        lab.connect("alice")


def test_tensorctl_administers(start_lab, tensorctl):
    lab = start_lab()
    printed = tensorctl(lab.address, "token", "create", "alice")
    assert re.fullmatch("tensord_[0-9a-f]{12}_[0-9a-f]{64}\n", printed)
    ann = tensorctl(lab.address, "token", "create", "ann", "--admin")
    rows = json.loads(tensorctl(lab.address, "token", "list", "--json", token=ann))
    assert [(row["user"], row["admin"]) for row in rows] == [("alice", False), ("ann", True)]
    table = tensorctl(lab.address, "token", "list")
    assert table.splitlines()[1].split() == [id_of(printed), "alice", "no", "no", rows[0]["created"]]
    assert "only an admin" in tensorctl(lab.address, "evict", "ann", token=printed, status=1)
    assert "token create USER" in tensorctl(lab.address, "token", "create", status=2)
    assert "one of create, list, revoke" in tensorctl(lab.address, "token", status=2)

    alice = lab.connect("alice")
    job = start_run(alice, "run")
    assert "run" in tensorctl(lab.address, "jobs", "--user", "alice", token=ann)
    assert "you have no job" in tensorctl(lab.address, "download", "run", "unwritten", token=ann, status=1)
    assert "does not take --user" in tensorctl(lab.address, "download", "run", "x", "--user=alice", status=2)
    for verb, state in (("pause", "paused"), ("cancel", "cancelled")):
        assert f"run: {state}" in tensorctl(lab.address, verb, "run", "--user", "alice", token=ann)
        assert (job.state, job.status().cause.message) == (state, f"the admin ann {state} it")
    assert weight(job) == 4
    assert "alice has no job" in tensorctl(lab.address, "pause", "other", "--user", "alice", status=1)
    assert tensorctl(lab.address, "evict", "alice") == "alice: 1 connection closed and 0 jobs paused\n"
    assert "revoked" in tensorctl(lab.address, "token", "revoke", id_of(printed))
    assert "not valid" in tensorctl(lab.address, "jobs", token=printed, status=1)


def test_the_audit_log_says_who_did_what(server):
    owner = server.start()
    token = owner.admin.create_token("alice")
    with refused("permission_denied"):
        tensord.connect(server.address, token=token).admin.evict('a"b')
    owner.admin.revoke_token(id_of(token))
    with refused("unauthenticated"):
        tensord.connect(server.address, token=token)
    server.process.send_signal(signal.SIGHUP)

    lines = await_audit(server.state, 5)
    assert [(x["who"]["user"], x["who"]["by"], x["action"], x["target"], x["outcome"]) for x in lines] == [
        (owner.user, "unix", "token_create", {"user": "alice", "admin": False, "token": id_of(token)}, "ok"),
        ("alice", "token", "evict", {"user": 'a"b'}, "permission_denied"),
        (owner.user, "unix", "token_revoke", {"token": id_of(token), "user": "alice"}, "ok"),
        (None, "token", "connect", None, "unauthenticated"),
        (None, "signal", "reload", {"config": None}, "ok"),
    ]
    assert lines[1]["who"]["token"] == lines[3]["who"]["token"] == id_of(token)
    assert all(x["version"] == 1 and datetime.strptime(x["time"], "%Y-%m-%dT%H:%M:%S%z") for x in lines)


def test_a_flood_of_refusals_is_counted_and_hides_no_action(server):
    owner = server.start()
    for _ in range(100):
        with refused("unauthenticated"):
            tensord.connect(server.address, token="wrong")
    owner.admin.tokens()
    server.stop()
    lines = audit_lines(server.state)
    omitted = sum(x["target"]["unauthenticated"] for x in lines if x["action"] == "omit")
    actions = [x["action"] for x in lines]
    assert omitted > 0 and actions.count("connect") + omitted == 100
    assert actions.count("token_list") == 1
