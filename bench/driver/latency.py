"""Inference at fixed arrival times, alone and beside training."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

from driver.calls import Callee
from driver.figures import Latency, Line
from driver.lab import PYTORCH_PATIENCE, Lab
from driver.measure import trainer_command
from driver.processes import BenchError, under_mps
from driver.workers import Workers, steady_rate
from driver.workloads import WORKLOADS, Workload

LEAD_IN_SECONDS = 0.3
BESIDE_SECONDS = 5.1
ALONE_SECONDS = 3.0
TRAINING_ALONE_SECONDS = 1.5
# The daemon cuts training into fine slices for a while after any interactive work.
UNSLICED_AFTER_SECONDS = 5.0
FENCED_MULTIPROCESSORS = 28


@dataclass(frozen=True)
class Service:
    workload: Workload  # Its model is both served and trained.
    per_second: int


def service_on(device: str) -> Service:
    name, per_second = ("gpt2", 100) if device.startswith("cuda") else ("tiny-gpt", 20)
    return Service(replace(WORKLOADS[name], device=device), per_second)


def collect(requester: Callee, per_second: float) -> Latency:
    """Ends the requests."""
    latencies, first = requester.call("latencies"), round(LEAD_IN_SECONDS * per_second)
    if len(latencies) <= first:
        raise BenchError(
            f"only {len(latencies)} requests were answered, in up to {max(latencies, default=0):.1f} s"
        )
    return Latency(latencies[first:], latencies[:first])


def request_for(requester: Callee, per_second: float, seconds: float) -> Latency:
    requester.result()
    requester.begin("make_requests", per_second)
    time.sleep(LEAD_IN_SECONDS + seconds)
    return collect(requester, per_second)


def beside(latency: Latency, training_alone: float, training_beside: float) -> Latency:
    return replace(latency, training_alone=training_alone, training_beside=training_beside)


def of_tensord(lab: Lab, service: Service) -> Iterator[Line]:
    """The requests last for all of training's window, which lies between two of the run's reports."""
    workload, device = service.workload, lab.settings.device
    with (
        lab.fork("the trainer", trainer_command("job.run", workload), lab.client_of("bob")) as training,
        lab.fork(
            "the requester", ["peer.inference", device, workload.name], lab.client_of("alice")
        ) as asking,
    ):
        requester = Callee(asking, PYTORCH_PATIENCE)
        requester.result()
        unsliced_at = time.monotonic() + UNSLICED_AFTER_SECONDS
        requester.call("check")
        trainer = Workers([training], PYTORCH_PATIENCE)
        time.sleep(max(unsliced_at - time.monotonic(), 0))
        alone = steady_rate(trainer.work_for(TRAINING_ALONE_SECONDS))

        requester.begin("make_requests", service.per_second)
        time.sleep(LEAD_IN_SECONDS)
        rounds = trainer.work_for(BESIDE_SECONDS)
        latency = beside(collect(requester, service.per_second), alone, steady_rate(rounds))
        if not rounds[0].loss < trainer.first_rounds[0].loss:
            raise BenchError(f"the loss went from {trainer.first_rounds[0].loss} to {rounds[0].loss}")
        yield "beside training", replace(latency, logit_error=requester.call("check"))

        trainer.finish()
        latency = request_for(requester, service.per_second, ALONE_SECONDS)
        yield "alone", replace(latency, logit_error=requester.call("check"))
        requester.finish()


def of_processes(lab: Lab, service: Service, *, mps: bool) -> Iterator[Line]:
    command = ["peer.cohabitant", lab.settings.device, service.workload.name]
    with (
        under_mps() if mps else nullcontext(dict[str, str]()) as environment,
        # Only MPS reads this variable. 1 is below the normal priority.
        lab.fork("the trainer", command, {**environment, "CUDA_MPS_CLIENT_PRIORITY": "1"}) as training,
        lab.fork("the requester", command, environment) as asking,
    ):
        trainer, requester = Callee(training, PYTORCH_PATIENCE), Callee(asking, PYTORCH_PATIENCE)
        trainer.begin("prepare_training", 0)
        requester.call("prepare_requests", False)
        trainer.result()
        if not mps:
            yield "alone", request_for(requester, service.per_second, ALONE_SECONDS)
        alone = trainer.call("train", TRAINING_ALONE_SECONDS)
        requester.begin("make_requests", service.per_second)
        rate = trainer.call("train", LEAD_IN_SECONDS + BESIDE_SECONDS)
        yield "two processes", beside(collect(requester, service.per_second), alone, rate)
        trainer.finish()
        requester.finish()


def of_streams(lab: Lab, service: Service) -> Iterator[Line]:
    """What training keeps behind the fence is of its speed on the whole GPU."""
    with lab.fork("PyTorch", ["peer.cohabitant", lab.settings.device, service.workload.name], {}) as process:
        both = Callee(process, PYTORCH_PATIENCE)
        both.call("prepare_requests", True)
        both.call("prepare_training", 0)
        alone = both.call("train", TRAINING_ALONE_SECONDS)

        def measure() -> Latency:
            rate = both.call("train_beside_requests", LEAD_IN_SECONDS + BESIDE_SECONDS, service.per_second)
            return beside(collect(both, service.per_second), alone, rate)

        yield "stream priorities", measure()
        both.call("prepare_training", FENCED_MULTIPROCESSORS)
        yield f"training fenced off {FENCED_MULTIPROCESSORS} multiprocessors", measure()
        both.finish()
