"""Fills a state folder with one of everything, and reads back all that its users can see."""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np

import tensord

STEPS = 120

# The ledger forgets a row after 400 days, so a recording's rows are moved to a time that is yet to come.
USAGE_HOUR = datetime(2200, 1, 1, tzinfo=UTC)

_random = np.random.default_rng(0)
INPUTS = _random.normal(size=(28, 4)).astype(np.float32)
LABELS = _random.integers(0, 3, 28)
WEIGHTS = {
    "hidden.weight": _random.normal(0, 0.5, (4, 4)).astype(np.float32),
    "head.weight": _random.normal(0, 0.5, (3, 4)).astype(np.float32),
}


def _loss(td, training):
    """It is smooth, so that rounding cannot send a run another way."""

    def loss(weights, inputs, labels):
        hidden = td.ops.dropout(td.ops.tanh(td.ops.linear(inputs, weights["hidden.weight"])), 0.25, training)
        head = weights["head.weight"]
        scores = td.ops.linear(hidden.to(head.device), head).to(labels.device)
        return td.ops.cross_entropy(scores, labels), {"spread": td.ops.mean(scores * scores)}

    return loss


def _half_run(td, name, stop, parameters=WEIGHTS, **options):
    """No request stops a run at a given step, so it tries until a stop has come early enough."""
    optimizer = {"kind": "adamw", "lr": 0.02, "schedule": {"kind": "cosine", "steps": STEPS, "warmup": 5}}
    options |= {"name": name, "if_exists": "replace", "seed": 11, "eval_fn": _loss(td, False)}
    for attempt in range(500):
        job = td.create_job(_loss(td, True), parameters, optimizer, keep_checkpoints=1, **options)
        training, held_out = (INPUTS[:20], LABELS[:20]), (INPUTS[20:], LABELS[20:])
        job.run(training, steps=STEPS, batch_size=8, validation=held_out, validate_every=20, flush_every=1)
        after = 20 + attempt % 3  # A steady run would stop at the same step each time.
        next(status for status in job.watch() if status.step > after or status.state == "finished")
        if stop(job):
            return
    raise AssertionError(f"the run of {name} never stopped halfway")


def _is_halfway(status):
    return 20 < status.step <= STEPS - 40 and status.step % 3 != 0  # And within an epoch.


def _pause(job):
    try:
        return _is_halfway(job.pause())
    except tensord.Error:
        if job.state != "finished":
            raise
        return False


def fill(daemon):
    """Gives the users' tokens. The daemon is stopped, with the run "interrupted" under way."""
    owner = daemon.start()
    tokens = {user: owner.admin.create_token(user) for user in ("alice", "bob")}
    owner.admin.create_token("screen", admin=True, read_only=True)
    td = daemon.user(tokens["alice"])
    td.publish("plain", {"w": np.zeros(1, np.float32)})
    td.publish("plain", {"w": INPUTS, "tied": INPUTS, "labels": LABELS}, readers=["bob"])
    td.publish("base", WEIGHTS, quantize={"hidden.*": "int8"})
    td.publish("packed", {"w": np.resize(INPUTS, (2, 32))}, readers=["*"], quantize="int4,block=32")

    def drain(job):
        owner.admin.drain()
        if not (halfway := _is_halfway(job.status())):
            owner.admin.undrain()
        return halfway

    _half_run(td, "paused", _pause)
    lora = tensord.LoRA("*.weight", rank=2)
    _half_run(td, "adapter", _pause, {}, frozen=td.named["base"], reparameterize=lora)
    _half_run(td, "split", _pause, device_map={"head": "cpu:1"})
    _half_run(td, "parallel", _pause, devices=["cpu:0", "cpu:1"])
    _half_run(td, "interrupted", drain)
    daemon.stop()
    return tokens


def keep(state, target):
    """Without the audit log, which names Unix users, and without what the daemon makes again."""
    shutil.copytree(state, target, ignore=shutil.ignore_patterns("audit.log*", "crash-note", "reserve"))
    with closing(sqlite3.connect(target / "catalog.db", isolation_level=None)) as catalog:
        (first,) = catalog.execute("SELECT min(hour) FROM usage").fetchone()
        catalog.execute("UPDATE usage SET hour = hour + ?", [int(USAGE_HOUR.timestamp()) - first])
        catalog.execute("VACUUM")


def listed(arrays):
    return {
        name: [x.scheme, hashlib.sha256(x.data).hexdigest()]
        if isinstance(x, tensord.Packed)
        else [x.dtype.name, x.tolist()]
        for name, x in arrays.items()
        if not name.startswith("tensord/")
    }


def _status(job):
    """The recent means are left out, since which steps they cover depends on timing."""
    return {key: x for key, x in asdict(job.status()).items() if key not in ("metrics", "device_seconds")}


def _history(job):
    return [[row[key] for key in ("mode", "step", "epoch", "loss", "spread")] for row in job.metrics()]


def as_opened(daemon, owner, tokens):
    """All but the run "interrupted", which has gone on by itself."""
    found = {
        "tokens": [asdict(x) | {"created": x.created.isoformat()} for x in owner.admin.tokens()],
        "usage": [asdict(row) | {"hour": row.hour.isoformat()} for row in owner.usage(USAGE_HOUR)],
    }
    for user, token in tokens.items():
        with daemon.user(token) as td:
            found[f"{user}: jobs"] = list(td.jobs)
            found[f"{user}: sets"] = list(map(asdict, td.named.summaries()))
            for name, tensors in td.named.items():
                found[f"{user}: {name}"] = listed(tensors.arrays())
                found[f"{user}: {name} on a device"] = {x: td.ops.sum(tensors[x]).item() for x in tensors}
            for name in sorted(set(td.jobs) - {"interrupted"}):
                job = td.jobs[name]
                found[f"{name}: status"] = _status(job)
                found[f"{name}: description"] = job.describe()
                found[f"{name}: state"] = listed(job.arrays(whole=True))
                found[f"{name}: best"] = listed(job.arrays("best", frozen=False))
                found[f"{name}: rows"] = len(job.metrics())
    return found


def as_finished(td, device="cpu:0"):
    """The run "paused" ends on that device."""
    found = {}
    for name, job in td.jobs.items():
        if name != "interrupted":
            job.resume([device] if name == "paused" and device != "cpu:0" else None)
        status = job.wait()
        found[f"{name}: end"] = [status.state, status.step, status.epoch, status.validation]
        found[f"{name}: state"] = listed(job.arrays(whole=True))
        found[f"{name}: history"] = _history(job)
    return found


def as_loaded(td, checkpoint):
    """A job takes the weights and the optimizer's state from a downloaded checkpoint, and steps on."""
    zeros = {name: np.zeros_like(weight) for name, weight in WEIGHTS.items()}
    job = td.create_job(_loss(td, False), zeros, {"kind": "adamw", "lr": 0.02})
    found = {"names": job.load(checkpoint)._asdict(), "state": listed(job.arrays(whole=True))}
    job.step(INPUTS, LABELS)
    return found | {"after a step": listed(job.arrays())}
