"""The ways to take one figure."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from driver import host
from driver.figures import Result
from driver.lab import Lab, Reference
from driver.processes import BenchError, under_mps
from driver.proxy import delaying_proxy
from driver.workers import Round, Workers, joint_rate, steady_rate
from driver.workloads import Workload

WARM_UP_WINDOWS = 3
CACHED_STARTS = 5
# A window ends with one round trip, which is to be a small part of it.
UPLOADING_WINDOW_SECONDS = 2.0


@dataclass(frozen=True)
class Peer:
    title: str
    features: tuple[str, ...] = ()  # As peer/worker.py takes them.
    mps: bool = False

    @property
    def needs_gpu(self) -> bool:
        return self.mps or "graph" in self.features


def time_windows(
    lab: Lab, workers: Workers, *, with_memory: bool = False, steady: bool = False, least_window: float = 0
) -> Result:
    settings = lab.settings
    window = max(settings.window, least_window)
    for _ in range(WARM_UP_WINDOWS):
        workers.work_for(window / 8)
    result = Result(rates=[])
    for index in range(settings.windows):
        workers.begin(window, "seconds")
        if index == 0 and with_memory and settings.on_gpu:
            result.gpu_memory_mib = host.gpu_memory_mib(settings.device)
        rounds = workers.collect(window)
        result.rates.append(steady_rate(rounds) if steady else joint_rate(rounds))
    return result


def compare_losses(rounds: Sequence[Round], expected: Reference, step: int) -> float:
    errors = []
    for client, (actual, losses) in enumerate(zip(rounds, expected.losses, strict=False)):
        errors.append(abs(actual.loss / losses[step] - 1))
        if not errors[-1] <= expected.tolerances[step]:
            raise BenchError(
                f"client {client}'s loss at step {step} is {actual.loss}, PyTorch's {losses[step]}"
            )
    return max(errors)


def check_losses(workers: Workers, expected: Reference) -> float:
    """Takes new workers through their first steps, and returns the largest relative error."""
    errors, done = [compare_losses(workers.first_rounds, expected, 0)], 1
    for step in list(expected.tolerances)[1:]:
        if step > done:
            workers.repeat(step - done)
        errors.append(compare_losses(workers.repeat(1), expected, step))
        done = step + 1
    return max(errors)


def time_training(lab: Lab, workers: Workers, *, steady: bool = False, least_window: float = 0) -> Result:
    result = time_windows(lab, workers, with_memory=True, steady=steady, least_window=least_window)
    for first, last in zip(workers.first_rounds, workers.repeat(1), strict=True):
        if not last.loss < first.loss:
            raise BenchError(f"the loss went from {first.loss} to {last.loss} over the timed steps")
    return result


def client_arguments(lab: Lab, task: str, workload: str, clients: int) -> list[list[object]]:
    files = lab.references[workload].tensor_files[:clients]
    return [[task, lab.settings.device, workload, file] for file in files]


def train_tensord(lab: Lab, task: str, workload: str, clients: int) -> Result:
    with lab.start_clients(client_arguments(lab, task, workload, clients)) as workers:
        loss_error = check_losses(workers, lab.references[workload])
        result = time_training(lab, workers, steady=task == "job.run")
    result.loss_error = loss_error
    return result


def trainer_command(lab: Lab, task: str, workload: Workload) -> list[object]:
    flush_every = workload.flush_every if lab.settings.on_gpu else 1
    return ["peer.trainer", task, lab.settings.device, workload.name, flush_every]


def train_model(lab: Lab, task: str, workload: Workload, round_trip_seconds: float | None = None) -> Result:
    """Through tensord.torch, and with `round_trip_seconds` through a proxy."""
    direct = lab.daemon_address()
    with (
        nullcontext(direct)
        if round_trip_seconds is None
        else delaying_proxy(direct, round_trip_seconds) as address,
        lab.fork_workers([trainer_command(lab, task, workload)], {"TENSORD_ADDRESS": address}) as workers,
    ):
        loss_error = check_losses(workers, lab.references[workload.name])
        least_window = UPLOADING_WINDOW_SECONDS if task == "uploading" else 0
        result = time_training(lab, workers, least_window=least_window)
    result.loss_error = loss_error
    result.first_step_seconds = 1 / joint_rate(workers.first_rounds)
    return result


def train_pytorch(lab: Lab, peer: Peer, workload: str, clients: int) -> Result:
    settings, threads = lab.settings, max(host.core_count() // clients, 1)
    commands = [
        ["peer.worker", workload, seed, settings.device, threads, *peer.features] for seed in range(clients)
    ]
    with (
        under_mps() if peer.mps else nullcontext(dict[str, str]()) as environment,
        lab.fork_workers(commands, environment) as workers,
    ):
        result = time_training(lab, workers)
    if clients == 1:
        result.first_step_seconds = 1 / joint_rate(workers.first_rounds)
    return result


def first_step(lab: Lab, workload: str, *, cached: bool) -> Result:
    """From connecting, through the uploads and the recording, to reading the first loss."""

    def new_client() -> tuple[float, float]:
        with lab.start_clients(client_arguments(lab, "job.step", workload, 1)) as workers:
            rounds = workers.first_rounds
        return joint_rate(rounds), compare_losses(rounds, lab.references[workload], 0)

    if cached:
        new_client()
    else:
        lab.stop_daemon()
    rates, errors = zip(*[new_client() for _ in range(CACHED_STARTS if cached else 1)], strict=True)
    return Result(list(rates), loss_error=max(errors))


def repeat_task(lab: Lab, task: str, device: str) -> Result:
    with lab.start_clients([[task, device]]) as workers:
        return time_windows(lab, workers)
