"""The ways to take one figure."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace

from driver import host
from driver.figures import Line, Result
from driver.lab import Lab
from driver.peers import Peer
from driver.processes import BenchError, under_mps
from driver.references import roofline_seconds
from driver.workers import Round, Workers, joint_rate, steady_rate
from driver.workloads import Workload

WARM_UP_WINDOWS = 3
CACHED_STARTS = 5
# A window ends with one round trip, which is to be a small part of it.
UPLOADING_WINDOW_SECONDS = 2.0


def time_windows(lab: Lab, workers: Workers, *, with_memory: bool = False, steady: bool = False) -> Result:
    settings = lab.settings
    for _ in range(WARM_UP_WINDOWS):
        workers.work_for(settings.window / 8)
    result = Result(rates=[])
    for index in range(settings.windows):
        workers.begin(settings.window, "seconds")
        if index == 0 and with_memory:
            result.gpu_memory_mib = host.gpu_memory_mib(settings.device)
        rounds = workers.collect(settings.window)
        result.rates.append(steady_rate(rounds) if steady else joint_rate(rounds))
    return result


def compare_losses(lab: Lab, workload: Workload, rounds: Sequence[Round], step: int) -> float:
    errors = []
    for client, (actual, losses) in enumerate(zip(rounds, lab.reference(workload).losses, strict=False)):
        errors.append(abs(actual.loss / losses[step] - 1))
        if not errors[-1] <= workload.tolerances[step]:
            raise BenchError(
                f"client {client}'s loss at step {step} is {actual.loss}, PyTorch's {losses[step]}"
            )
    return max(errors)


def check_losses(lab: Lab, workload: Workload, workers: Workers) -> float:
    """Takes new workers through their first steps, and returns the largest relative error."""
    errors, done = [compare_losses(lab, workload, workers.first_rounds, 0)], 1
    for step in list(workload.tolerances)[1:]:
        if step > done:
            workers.repeat(step - done)
        errors.append(compare_losses(lab, workload, workers.repeat(1), step))
        done = step + 1
    return max(errors)


def check_progress(workers: Workers) -> None:
    for first, last in zip(workers.first_rounds, workers.repeat(1), strict=True):
        if not last.loss < first.loss:
            raise BenchError(f"the loss went from {first.loss} to {last.loss} over the timed steps")


def time_training(lab: Lab, workload: Workload, workers: Workers, task: str) -> Result:
    # PyTorch's processes end a window at different times, and that tail must not count against them alone.
    steady = task in ("job.run", "PyTorch")
    result = time_windows(lab, workers, with_memory=workload.on_gpu, steady=steady)
    check_progress(workers)
    result.roofline_seconds = roofline_seconds(lab, workload)
    if len(workers.first_rounds) == 1:
        result.first_step_seconds = 1 / joint_rate(workers.first_rounds)
    return result


def trainer_command(task: str, workload: Workload, seed: int = 0) -> list[object]:
    return ["peer.trainer", task, workload.device, workload.name, seed, workload.flush_every]


def start_trainers(
    lab: Lab, task: str, workload: Workload, clients: int, *, in_c: bool
) -> AbstractContextManager[Workers]:
    if in_c:
        files = lab.reference(workload).tensor_files[:clients]
        return lab.start_clients([[task, workload.device, workload.name, file] for file in files])
    commands = [trainer_command(task, workload, seed) for seed in range(clients)]
    return lab.fork_workers(commands, lab.client_environment())


def train_tensord(lab: Lab, task: str, workload: Workload, clients: int = 1, *, in_c: bool = False) -> Result:
    with start_trainers(lab, task, workload, clients, in_c=in_c) as workers:
        loss_error = check_losses(lab, workload, workers)
        return replace(time_training(lab, workload, workers, task), loss_error=loss_error)


def train_over_links(lab: Lab, workload: Workload, round_trips: Sequence[float]) -> Iterator[Line]:
    """The links' windows alternate, since a shared host's speed drifts by more than they differ."""
    window = max(lab.settings.window, UPLOADING_WINDOW_SECONDS)
    lines: dict[str, tuple[Workers, Result]] = {}
    with ExitStack() as stack:
        addresses = {"Unix socket": lab.daemon_address()} | {
            f"proxy with {1e3 * delay:.0f} ms round trips": stack.enter_context(lab.delaying_proxy(delay))
            for delay in round_trips
        }
        for link, address in addresses.items():
            environment = lab.client_environment() | {"TENSORD_ADDRESS": address}
            workers = stack.enter_context(
                lab.fork_workers([trainer_command("uploading", workload)], environment)
            )
            loss_error = check_losses(lab, workload, workers)
            lines[link] = workers, Result([], loss_error, roofline_seconds=roofline_seconds(lab, workload))
            # Each round is sized by the rate of the one before, which at first is mostly a round trip.
            for _ in range(WARM_UP_WINDOWS + 1):
                workers.work_for(window / 8)
        for _ in range(lab.settings.windows):
            for workers, result in lines.values():
                workers.work_for(window / 8)  # An idle job has given up its memory.
                result.rates.append(joint_rate(workers.work_for(window)))
        for link, (workers, result) in lines.items():
            check_progress(workers)
            yield link, result


def train_pytorch(lab: Lab, peer: Peer, workload: Workload, clients: int) -> Result:
    threads = max(host.core_count() // clients, 1)
    commands = [
        ["peer.worker", workload.name, seed, workload.device, threads, *peer.features]
        for seed in range(clients)
    ]
    with (
        under_mps() if peer.mps else nullcontext(dict[str, str]()) as environment,
        lab.fork_workers(commands, environment) as workers,
    ):
        return time_training(lab, workload, workers, "PyTorch")


def first_steps(lab: Lab, workload: Workload) -> Iterator[Line]:
    """From connecting, through the uploads and the recording, to reading the first loss."""

    def new_clients(count: int) -> Result:
        rates, errors = [], []
        for _ in range(count):
            with start_trainers(lab, "job.step", workload, 1, in_c=workload.in_c) as workers:
                rates.append(joint_rate(workers.first_rounds))
                errors.append(compare_losses(lab, workload, workers.first_rounds, 0))
        return Result(rates, loss_error=max(errors))

    lab.stop_daemon()
    yield "nothing cached", new_clients(1)
    yield "plan cached", new_clients(CACHED_STARTS if workload.in_c else 1)


def transfer(lab: Lab, direction: str, how: str) -> Result:
    environment = lab.client_environment() if how in ("ordinary", "shared") else {}
    with lab.fork_workers([["peer.uploader", lab.settings.device, direction, how]], environment) as workers:
        return time_windows(lab, workers)


def products(lab: Lab, size: int, rows: int, system: str) -> Result:
    environment = {} if system == "pytorch" else lab.client_environment()
    with lab.fork_workers(
        [["peer.products", lab.settings.device, size, rows, system]], environment
    ) as workers:
        return time_windows(lab, workers)


def repeat_task(lab: Lab, task: str, device: str) -> Result:
    with lab.start_clients([[task, device]]) as workers:
        return time_windows(lab, workers)
