"""What the benchmark measures. A row is one piece of work, and an entry is one system doing it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from driver import measure
from driver.lab import Lab, Settings
from driver.measure import Peer, Result

# The names in client/workloads.c and peer/workloads.py.
WORKLOADS = ["mlp"]
MANY_CLIENTS = 16

PEERS = {
    "eager": Peer("PyTorch eager"),
    "graph": Peer("PyTorch, CUDA graph", ("graph",)),
    "tuned": Peer("PyTorch, torch.compile and CUDA graph", ("compile", "graph")),
    "eager-mps": Peer("PyTorch eager, MPS", mps=True),
    "tuned-mps": Peer("PyTorch, torch.compile and CUDA graph, MPS", ("compile", "graph"), mps=True),
}
DEFAULT_PEERS = ["eager", "graph", "tuned"]


@dataclass(frozen=True)
class Entry:
    system: str
    measure: Callable[[Lab], Result]
    is_pytorch: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    shown_as: Literal["time", "rate"]
    entries: Sequence[Entry]  # The others are compared with the first.
    workload: str | None = None
    clients: int = 1


def training_entries(workload: str, clients: int, peers: Sequence[Peer]) -> list[Entry]:
    ours = partial(measure.train_tensord, workload=workload, clients=clients)
    theirs = partial(measure.train_pytorch, workload=workload, clients=clients)
    return [
        *[Entry(f"tensord {task}", partial(ours, task=task)) for task in ("job.run", "job.step")],
        *[Entry(peer.title, partial(theirs, peer=peer), is_pytorch=True) for peer in peers],
    ]


def workload_rows(workload: str, peers: Sequence[Peer]) -> Iterator[Row]:
    start = partial(measure.first_step, workload=workload)
    starts = [
        Entry("tensord, nothing cached", partial(start, cached=False)),
        Entry("tensord, plan cached", partial(start, cached=True)),
    ]
    yield Row(f"{workload}-start", f"{workload}: new client to first step", "time", starts, workload)

    alone = training_entries(workload, 1, [peer for peer in peers if not peer.mps])
    yield Row(f"{workload}-1", f"{workload}: a step, one client", "time", alone, workload)

    # Without MPS the processes take turns on the GPU, so only the plain ones are of interest.
    together = training_entries(
        workload, MANY_CLIENTS, [peer for peer in peers if peer.mps or not peer.features]
    )
    title = f"{workload}: steps, {MANY_CLIENTS} clients"
    yield Row(f"{workload}-{MANY_CLIENTS}", title, "rate", together, workload, MANY_CLIENTS)


def tiny_op_rows(settings: Settings) -> Iterator[Row]:
    def entry(system: str, task: str, device: str) -> Entry:
        return Entry(system, partial(measure.repeat_task, task=task, device=device))

    devices = sorted({"cpu:0", settings.device})
    trips = [entry(f"tensord on {device}", "round-trip", device) for device in devices]
    yield Row(
        "round-trip",
        "A tiny op and its read",
        "time",
        [*trips, entry("bare Unix socket", "ping-pong", "none")],
    )
    yield Row("chain", "Tiny ops in a dependent chain", "rate", [entry("tensord on cpu:0", "chain", "cpu:0")])


def all_rows(settings: Settings, peer_names: Sequence[str]) -> list[Row]:
    peers = [PEERS[name] for name in peer_names if settings.on_gpu or not PEERS[name].needs_gpu]
    return [
        *[row for workload in WORKLOADS for row in workload_rows(workload, peers)],
        *tiny_op_rows(settings),
    ]
