#!/usr/bin/env python3
"""Loads a private daemon with clients that train, misbehave and get killed, and checks that nothing grows."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = (
    "1"  # Before NumPy is imported, or each client has a thread for each core.
)

from crowd import ROLES, Crowd
from subject import DEFAULT_BUILD, RING_BYTES, Subject, holdings, settled
from tasks import QUOTA_BYTES

MIB = 1 << 20
WARM_UP_SHARE = 0.25  # In it the caches fill.
KILL_SECONDS = 0.25
TRIM_SECONDS = 4  # Within this time of its last client, the daemon gives freed memory back.
SAMPLES_NEEDED = 30  # With fewer, the figures under load are mostly noise, and are only printed.
CONFIG = f"[user *]\nmemory = {QUOTA_BYTES // MIB}MiB\ninteractive = true\n"

# How much each figure may rise: a share of what it was, plus an amount.
RISE_UNDER_LOAD = {
    "resident MiB": (0.1, 16),
    "pool MiB": (0.25, 16),
    "descriptors": (0.1, 8),
    "threads": (0, 2),
    "state folder MiB": (0.1, 2),
}
RISE_AT_REST = RISE_UNDER_LOAD | {"descriptors": (0, 0), "threads": (0, 0), "state folder MiB": (0, 2)}


def folder_bytes(folder):
    """Without the audit log, which grows to its own bound."""
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += 0 if path.name.startswith("audit.log") else path.stat().st_size
    return total


def pool_bytes(admin):
    return sum(
        device["memory_used_bytes"] + device["memory_cached_bytes"] for device in admin.stats()["devices"]
    )


def measure(daemon, admin):
    rings, others = daemon.resident_bytes()
    return {
        "resident MiB": others / MIB,
        "rings MiB": rings / MIB,
        "pool MiB": pool_bytes(admin) / MIB,
        "descriptors": daemon.descriptors(),
        "threads": daemon.threads(),
        "state folder MiB": folder_bytes(daemon.state) / MIB,
        "plans": sum(device["plan_cache"]["entries"] for device in admin.stats()["devices"]),
    }


def load(daemon, admin, crowd, seconds):
    """Gives the figures at each moment that a client was killed."""
    samples = []
    crowd.start()
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(samples) < 2:
        time.sleep(KILL_SECONDS)
        crowd.check()
        crowd.kill_one()
        samples.append(measure(daemon, admin))
    crowd.stop()
    return samples


def rest(daemon, admin, crowd, seconds):
    """Deletes what the clients have left. Then nobody may be charged for anything."""
    settled(lambda: len(admin.stats()["clients"]), 1)
    for token in crowd.tokens:
        with daemon.connect(token=token) as td:
            for name in td.jobs:
                td.jobs[name].delete()
            for name in td.named:
                del td.named[name]
    settled(lambda: holdings(admin), {})
    settled(daemon.stored, [])
    settled(lambda: pool_bytes(admin), 0)
    settled(lambda: daemon.resident_bytes()[0], 0)
    time.sleep(seconds)
    return measure(daemon, admin)


def medians(samples):
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


def risen(before, after, allowed):
    return [
        name for name, (share, amount) in allowed.items() if after[name] > before[name] * (1 + share) + amount
    ]


def soak(daemon, options):
    """Prints the figures, and gives those that have grown."""
    with daemon.connect() as admin:
        crowd = Crowd(admin, options.device, options.clients, options.seed)
        pause = TRIM_SECONDS if options.seconds > SAMPLES_NEEDED * KILL_SECONDS else 0
        load(daemon, admin, crowd, options.seconds * WARM_UP_SHARE)
        before = rest(daemon, admin, crowd, pause)
        samples = load(daemon, admin, crowd, options.seconds * (1 - WARM_UP_SHARE))
        after = rest(daemon, admin, crowd, pause)
    third = max(len(samples) // 3, 1)
    early, late = medians(samples[:third]), medians(samples[-third:])

    tally = crowd.tally()
    print(f"{options.clients} clients for {options.seconds:g} s on {options.device}, {crowd.kills} killed")
    print(
        f"{sum(tally.values())} tasks were right: {', '.join(f'{x} {count}' for x, count in tally.items())}"
    )
    columns = {"rest before": before, "first third": early, "last third": late, "rest after": after}
    print(" " * 18 + "".join(f"{heading:>13}" for heading in columns))
    for name in before:
        print(f"{name:18}" + "".join(f"{round(figures[name], 1):13g}" for figures in columns.values()))
    if len(samples) < SAMPLES_NEEDED:
        return risen(
            before, after, {name: RISE_AT_REST[name] for name in ("descriptors", "state folder MiB")}
        )
    grown = risen(before, after, RISE_AT_REST) + risen(early, late, RISE_UNDER_LOAD)
    # A ring is its client's memory. It is made only after much traffic, so their number rises for long.
    if max(sample["rings MiB"] for sample in samples) > options.clients * RING_BYTES / MIB:
        grown.append("rings MiB")
    return grown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900, help="of load")
    parser.add_argument("--device", default="cpu:0")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="a build folder or a bundle")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.clients < len(ROLES):
        parser.error(f"there are at least {len(ROLES)} clients")

    build, devices = options.build.resolve(), dict.fromkeys([options.device, "cpu:0", "cpu:1"])
    with tempfile.TemporaryDirectory(prefix="tensord-") as name:
        (config := Path(name, "config")).write_text(CONFIG)
        flags = f"--config={config}", f"--cache-dir={build / 'test-cache'}"
        environment = {key: x for key, x in os.environ.items() if key != "OPENBLAS_NUM_THREADS"}
        daemon = Subject(build / "bin/tensord", Path(name), devices, *flags, environment=environment)
        try:
            assert daemon.start(), "the daemon did not start"
            grown = soak(daemon, options)
            daemon.process.terminate()
            assert (status := daemon.wait()) == 0, f"the daemon's exit status is {status}"
        except BaseException:
            daemon.kill()
            print("The end of the daemon's log:\n", *daemon.lines[-60:], sep="", file=sys.stderr)
            raise
    print(f"Grown: {', '.join(grown)}" if grown else "Nothing has grown")
    return bool(grown)


if __name__ == "__main__":
    sys.exit(main())
