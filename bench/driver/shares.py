"""How two busy users divide a device: by the daemon's accounts, and by the work that each gets done."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from driver.calls import Callee
from driver.figures import Line, Shares
from driver.lab import WEIGHTS, Lab

SETTLING_SECONDS = 0.2
PLAIN_USERS, OTHER_USER = ["alice", "carol"], "bob"


@dataclass(frozen=True)
class Load:
    """As peer/tenant.py takes it."""

    work: str = "matmuls"
    connections: int = 1
    priority: str = "normal"


@dataclass(frozen=True)
class Contest:
    title: str
    other: Load  # The user whose weight is always 1.
    plain: Load = Load()


# Interactive work makes slices short for some seconds after it, so it comes last.
CONTESTS = [
    Contest("equal clients", Load()),
    Contest("the second has 16 connections", Load(connections=16)),
    Contest("the second's ops are 125 times larger", Load("large-matmuls")),
    Contest("both train", Load("wide-mlp"), Load("wide-mlp")),
    Contest("1 small job against 16", Load("mlp", 16), Load("mlp")),
    Contest("the second is in the background", Load(priority="background")),
    Contest("the second is interactive", Load(priority="interactive")),
]


def rate_alone(lab: Lab, tenant: Callee) -> float:
    tenant.call("start")
    time.sleep(SETTLING_SECONDS)
    start = time.monotonic()
    time.sleep(lab.settings.window)
    rate = tenant.call("rate", start, time.monotonic())
    tenant.call("stop")
    return float(rate)


def watch(lab: Lab, tenants: dict[str, Callee]) -> tuple[list[float], list[float]]:
    """Each user's device seconds a second, and rate of work."""
    time.sleep(SETTLING_SECONDS)
    before, start = lab.device_seconds(), time.monotonic()
    time.sleep(2 * lab.settings.window)
    after, end = lab.device_seconds(), time.monotonic()
    rates = [tenant.call("rate", start, end) for tenant in tenants.values()]
    return [(after[user] - before[user]) / (end - start) for user in tenants], rates


def measure(lab: Lab, contest: Contest, rates_alone: dict[Load, float]) -> Iterator[Line]:
    """The other user works throughout, beside each plain one in turn. `rates_alone` is filled as needed."""
    loads = {**dict.fromkeys(PLAIN_USERS, contest.plain), OTHER_USER: contest.other}
    with ExitStack() as stack:
        tenants = {}
        for user, load in loads.items():
            command = ["peer.tenant", lab.settings.device, load.work, load.connections, load.priority]
            tenants[user] = Callee(
                stack.enter_context(lab.start_python(user, command)), lab.settings.patience
            )
        for tenant in tenants.values():
            tenant.result()
        for user, load in loads.items():
            if load not in rates_alone:
                rates_alone[load] = rate_alone(lab, tenants[user])

        tenants[OTHER_USER].call("start")
        for user in PLAIN_USERS:
            tenants[user].call("start")
            seconds, rates = watch(lab, {name: tenants[name] for name in (user, OTHER_USER)})
            alone = [rates_alone[contest.plain], rates_alone[contest.other]]
            weight = WEIGHTS[user] / WEIGHTS[OTHER_USER]
            expected = None if contest.other.priority == "background" else weight
            yield f"weights {weight:g}:1", Shares(expected, seconds, rates, alone)
            tenants[user].call("stop")
        tenants[OTHER_USER].call("stop")
        for tenant in tenants.values():
            tenant.finish()
