"""What the benchmark measures. A row is one piece of work, and an entry is one system doing it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from driver import latency, measure, neighbours, scraping, shares
from driver.figures import Line, Result
from driver.lab import Lab, Settings
from driver.peers import COMPILED, PEERS, Peer
from driver.workloads import WORKLOADS, Workload

MANY_CLIENTS = 16
ROUND_TRIP_SECONDS = 0.03
TASKS = ["job.run", "job.step"]


@dataclass(frozen=True)
class Entry:
    system: str
    measure: Callable[[Lab], Result | Iterator[Line]]  # Lines that share their preparation come one by one.
    is_pytorch: bool = False

    def lines(self, lab: Lab) -> Iterator[Line]:
        measured = self.measure(lab)
        yield from [("", measured)] if isinstance(measured, Result) else measured


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    shown_as: Literal["time", "rate", "GiB"]
    entries: Sequence[Entry]  # The others are compared with the first.
    workload: Workload | None = None  # Its losses are checked against those of so many clients of PyTorch.
    clients: int = 1
    uses_pytorch: bool = True


def training_entries(workload: Workload, clients: int, peers: Sequence[Peer]) -> list[Entry]:
    ours = partial(measure.train_tensord, workload=workload, clients=clients)
    theirs = partial(measure.train_pytorch, workload=workload, clients=clients)
    peers = [peer for peer in peers if workload.on_gpu or not peer.needs_gpu]
    if not workload.captured:
        peers = [COMPILED if peer is PEERS["tuned"] else peer for peer in peers if peer is not PEERS["graph"]]
    return [
        *[Entry(f"tensord {task}", partial(ours, task=task)) for task in TASKS],
        *[
            Entry(f"tensord {task}, from C", partial(ours, task=task, in_c=True))
            for task in TASKS
            if workload.in_c
        ],
        *[Entry(peer.title, partial(theirs, peer=peer), is_pytorch=True) for peer in peers],
    ]


def start_row(workload: Workload) -> Row:
    entry = Entry("tensord", partial(measure.first_steps, workload=workload))
    return Row(
        f"{workload.name}-start", f"{workload.name}: new client to first step", "time", [entry], workload
    )


def solo_row(workload: Workload, peers: Sequence[Peer], suffix: str, title: str) -> Row:
    entries = training_entries(workload, 1, [peer for peer in peers if not peer.mps])
    return Row(f"{workload.name}-{suffix}", f"{workload.name}: a step, {title}", "time", entries, workload)


def sharing_row(workload: Workload, peers: Sequence[Peer]) -> Row:
    # Without MPS the processes take turns on the GPU, so only the plain ones are of interest.
    entries = training_entries(
        workload, MANY_CLIENTS, [peer for peer in peers if peer.mps or not peer.features]
    )
    title = f"{workload.name}: steps, {MANY_CLIENTS} clients"
    return Row(f"{workload.name}-{MANY_CLIENTS}", title, "rate", entries, workload, MANY_CLIENTS)


def remote_row(workload: Workload) -> Row:
    """The proxy without a delay shows what its own copying costs."""
    links = partial(measure.train_over_links, workload=workload, round_trips=(0.0, ROUND_TRIP_SECONDS))
    title = f"{workload.name}: job.step on uploaded batches"
    return Row(f"{workload.name}-remote", title, "time", [Entry("tensord", links)], workload)


def workload_rows(workload: Workload, peers: Sequence[Peer]) -> Iterator[Row]:
    if workload.timed_start:
        yield start_row(workload)
    yield solo_row(workload, peers, "1", "one client")
    if workload.in_c or (workload.small and workload.on_gpu):
        yield sharing_row(workload, peers)
    if workload.small:
        yield remote_row(workload)
    if workload.small and workload.on_gpu:
        yield solo_row(replace(workload, device="cpu:0"), peers, "cpu", "on the CPU")


def transfer_row(settings: Settings, peers: Sequence[Peer], direction: str) -> Row:
    memories = (["pageable", "pinned"] if settings.on_gpu else ["pageable"]) if peers else []
    transfer = partial(measure.transfer, direction=direction)
    entries = [
        Entry("tensord", partial(transfer, how="ordinary")),
        Entry("tensord, shared array", partial(transfer, how="shared")),
        *[Entry(f"PyTorch, {how} memory", partial(transfer, how=how), is_pytorch=True) for how in memories],
    ]
    return Row(direction, f"{direction.capitalize()}ing 1 GiB", "GiB", entries)


def product_row(name: str, size: int, rows: int, schemes: dict[str, str], peers: Sequence[Peer]) -> Row:
    product = partial(measure.products, size=size, rows=rows)
    entries = [
        Entry(f"tensord, {title}", partial(product, system=scheme))
        for title, scheme in {"bf16": "bfloat16", **schemes}.items()
    ]
    theirs = [Entry("PyTorch, bf16", partial(product, system="pytorch"), is_pytorch=True)] if peers else []
    return Row(name, f"{rows} x {size} times {size} x {size}", "time", entries + theirs)


def quantized_rows(settings: Settings, peers: Sequence[Peer]) -> Iterator[Row]:
    size = 8192 if settings.on_gpu else 2048
    schemes = {"int8": "int8,channel", "int4": "int4,block=32,scale=float16"}
    yield product_row("quantized", size, 1, schemes, peers)
    if settings.on_gpu:
        yield product_row("fp8", size, size, {"fp8": "fp8_e4m3"}, peers)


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
        uses_pytorch=False,
    )
    yield Row(
        "chain",
        "Tiny ops in a dependent chain",
        "rate",
        [entry("tensord on cpu:0", "chain", "cpu:0")],
        uses_pytorch=False,
    )


def latency_row(settings: Settings, peer_names: Sequence[str]) -> Row:
    service = latency.service_on(settings.device)
    processes = partial(latency.of_processes, service=service)
    peers = {"processes": Entry("PyTorch", partial(processes, mps=False), is_pytorch=True)}
    if settings.on_gpu:
        streams = partial(latency.of_streams, service=service)
        peers["streams"] = Entry("PyTorch, one process", streams, is_pytorch=True)
        peers["priority-mps"] = Entry(
            "PyTorch, MPS with priorities", partial(processes, mps=True), is_pytorch=True
        )
    entries = [
        Entry("tensord", partial(latency.of_tensord, service=service)),
        *[entry for name, entry in peers.items() if name in peer_names],
    ]
    return Row("latency", f"{service.workload.name}: {service.per_second} requests a second", "time", entries)


def scrape_row() -> Row:
    entries = [Entry("tensord job.run", lambda lab: iter([("", scraping.measure(lab))]))]
    return Row("scrape", "mlp: beside ten scrapes a second", "rate", entries, uses_pytorch=False)


def fairness_rows() -> Iterator[Row]:
    share = partial(shares.measure, rates_alone={})
    entries = [Entry(contest.title, partial(share, contest=contest)) for contest in shares.CONTESTS]
    yield Row("shares", "Two busy users", "rate", entries, uses_pytorch=False)
    entries = [
        Entry(each.title, partial(neighbours.measure, neighbour=each)) for each in neighbours.NEIGHBOURS
    ]
    yield Row("neighbours", "A tiny op and its read, from Python", "time", entries, uses_pytorch=False)


def all_rows(settings: Settings, peer_names: Sequence[str]) -> list[Row]:
    peers = [peer for name, peer in PEERS.items() if name in peer_names]
    workloads = [
        replace(each, device=settings.device) for each in WORKLOADS.values() if each.small or settings.on_gpu
    ]
    return [
        *[row for workload in workloads for row in workload_rows(workload, peers)],
        transfer_row(settings, peers, "upload"),
        transfer_row(settings, peers, "download"),
        *quantized_rows(settings, peers),
        *tiny_op_rows(settings),
        scrape_row(),
        *fairness_rows(),
        latency_row(settings, peer_names),
    ]
