"""One user's small requests beside another who behaves badly."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from driver.calls import Callee
from driver.figures import Latency, Line
from driver.lab import Lab
from driver.processes import BenchError

PAUSE_SECONDS = 0.002
WINDOWS = 3
UNDER_WAY_SECONDS = 0.1  # Of device time, by which the long request is known to be running.


@dataclass(frozen=True)
class Neighbour:
    title: str
    habit: str | None = None  # As peer/nuisance.py takes it.
    computes: bool = False


NEIGHBOURS = [
    Neighbour("alone"),
    Neighbour("beside a client that never reads", "never-reads"),
    Neighbour("beside one that sends a byte a second", "dribbles"),
    Neighbour("beside 1,000 idle connections", "idles"),
    Neighbour("beside an hour of matmul", "multiplies", computes=True),
]


def await_work(lab: Lab, user: str) -> None:
    enough, deadline = (
        lab.device_seconds()[user] + UNDER_WAY_SECONDS,
        time.monotonic() + lab.settings.patience,
    )
    while lab.device_seconds()[user] < enough:
        if time.monotonic() > deadline:
            raise BenchError("the neighbour's work is not running")
        time.sleep(0.05)


def measure(lab: Lab, neighbour: Neighbour) -> Iterator[Line]:
    """Priority matters only beside work for the device."""
    settings = lab.settings
    with ExitStack() as stack:

        def start(user: str, module: str, argument: str) -> Callee:
            process = lab.start_python(user, [module, settings.device, argument])
            return Callee(stack.enter_context(process), settings.patience)

        nuisance = start("bob", "peer.nuisance", neighbour.habit) if neighbour.habit else None
        for priority in ["normal", "interactive"] if neighbour.computes else ["normal"]:
            prober = start("alice", "peer.prober", priority)
            if nuisance:
                nuisance.result()
            if neighbour.computes:
                await_work(lab, "bob")
            prober.result()
            prober.begin("make_spaced_requests", PAUSE_SECONDS)
            time.sleep(WINDOWS * settings.window)
            latency = Latency(prober.call("latencies"), lead_in=[])
            prober.finish()
            if neighbour.computes:
                await_work(lab, "bob")
            yield f"{priority} priority" if neighbour.computes else "", latency
        if nuisance:
            nuisance.finish()
