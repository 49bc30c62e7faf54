"""The ways to take one figure."""

import statistics
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from driver import host
from driver.lab import PYTORCH_PATIENCE, Lab
from driver.processes import BenchError, under_mps
from driver.workers import Round, Workers, joint_rate, start_workers, steady_rate

# The steps, from 0, whose losses are compared with PyTorch's, and the relative error allowed at each. Those
# left out run back to back, as in a timed window. AdamW magnifies rounding, so the allowance grows.
LOSS_TOLERANCES = {0: 1e-5, 1: 1e-4, 2: 1e-4, 3: 1e-4, 24: 1e-2}
WARM_UP_WINDOWS = 3
CACHED_STARTS = 5


@dataclass
class Result:
    rates: list[float]  # Repetitions a second, in each window.
    loss_error: float | None = None  # The largest relative difference from PyTorch.
    gpu_memory_mib: int | None = None
    first_step_seconds: float | None = None

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


@dataclass(frozen=True)
class Peer:
    title: str
    features: tuple[str, ...] = ()  # As peer/worker.py takes them.
    mps: bool = False

    @property
    def needs_gpu(self) -> bool:
        return self.mps or "graph" in self.features


def time_windows(lab: Lab, workers: Workers, *, with_memory: bool = False, steady: bool = False) -> Result:
    settings = lab.settings
    for _ in range(WARM_UP_WINDOWS):
        workers.work_for(settings.window / 8)
    result = Result(rates=[])
    for index in range(settings.windows):
        workers.begin(settings.window, "seconds")
        if index == 0 and with_memory and settings.on_gpu:
            result.gpu_memory_mib = host.gpu_memory_mib(settings.device)
        rounds = workers.collect(settings.window)
        result.rates.append(steady_rate(rounds) if steady else joint_rate(rounds))
    return result


def compare_losses(rounds: Sequence[Round], expected: Sequence[Sequence[float]], step: int) -> float:
    errors = []
    for client, (actual, losses) in enumerate(zip(rounds, expected, strict=False)):
        errors.append(abs(actual.loss / losses[step] - 1))
        if not errors[-1] <= LOSS_TOLERANCES[step]:
            raise BenchError(
                f"client {client}'s loss at step {step} is {actual.loss}, PyTorch's {losses[step]}"
            )
    return max(errors)


def check_losses(workers: Workers, expected: Sequence[Sequence[float]]) -> float:
    """Takes new workers through their first steps, and returns the largest relative error."""
    errors, done = [compare_losses(workers.first_rounds, expected, 0)], 1
    for step in list(LOSS_TOLERANCES)[1:]:
        if step > done:
            workers.repeat(step - done)
        errors.append(compare_losses(workers.repeat(1), expected, step))
        done = step + 1
    return max(errors)


def time_training(lab: Lab, workers: Workers, *, steady: bool = False) -> Result:
    result = time_windows(lab, workers, with_memory=len(workers.first_rounds) > 1, steady=steady)
    for first, last in zip(workers.first_rounds, workers.repeat(1), strict=True):
        if not last.loss < first.loss:
            raise BenchError(f"the loss went from {first.loss} to {last.loss} over the timed steps")
    return result


def client_arguments(lab: Lab, task: str, workload: str, clients: int) -> list[list[object]]:
    files = lab.references[workload].tensor_files[:clients]
    return [[task, lab.settings.device, workload, file] for file in files]


def train_tensord(lab: Lab, task: str, workload: str, clients: int) -> Result:
    with lab.start_clients(client_arguments(lab, task, workload, clients)) as workers:
        loss_error = check_losses(workers, lab.references[workload].losses)
        result = time_training(lab, workers, steady=task == "job.run")
    result.loss_error = loss_error
    return result


def train_pytorch(lab: Lab, peer: Peer, workload: str, clients: int) -> Result:
    settings, threads = lab.settings, max(host.core_count() // clients, 1)
    commands = [
        [settings.python, "-m", "peer.worker", workload, seed, settings.device, threads, *peer.features]
        for seed in range(clients)
    ]
    with (
        under_mps() if peer.mps else nullcontext(dict[str, str]()) as environment,
        start_workers(commands, environment, PYTORCH_PATIENCE) as workers,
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
        return joint_rate(rounds), compare_losses(rounds, lab.references[workload].losses, 0)

    if cached:
        new_client()
    else:
        lab.stop_daemon()
    rates, errors = zip(*[new_client() for _ in range(CACHED_STARTS if cached else 1)], strict=True)
    return Result(list(rates), loss_error=max(errors))


def repeat_task(lab: Lab, task: str, device: str) -> Result:
    with lab.start_clients([[task, device]]) as workers:
        return time_windows(lab, workers)
