"""Many tensors, and many jobs."""

import time

import numpy as np

from growth.meter import Meter, expect
from tensord import Client, Job

STEPS = 20
POLL_SECONDS = 0.02
FOREVER = 10**9  # Steps.


def tensors(meter: Meter, count: int) -> None:
    td = meter.td
    with meter.stage("upload"):
        held = [td.tensor(np.full(1 + n % 100, n, np.int32)) for n in range(count)]
    with meter.stage("free every other, and refill"):
        del held[::2]
        held += [td.ops.cat([x, x]) for x in held]
    with meter.stage("an op on each"):
        for n, x in enumerate(held):
            held[n] = x + 1
    with meter.stage("read 1,000, and the stats"):
        for n in np.linspace(0, count // 2 - 1, 1000, dtype=int):
            expect(held[count // 2 + n].numpy(), [2 * n + 2] * (2 + (2 * n + 1) % 100 * 2), f"tensor {n}")
        td.stats()
    with meter.stage("free"):
        del x
        held.clear()
    expect(meter.costs["free"].device_bytes, 0, "the bytes in use")


def new_job(td: Client, number: int) -> Job:
    """Each step takes 1 from its weight."""
    return td.create_job(
        lambda weights, x: td.ops.mean(x * weights["w"]),
        {"w": float(number)},
        {"kind": "sgd", "lr": 1},
        name=f"job-{number}",
    )


def jobs(meter: Meter, count: int) -> None:
    td = meter.td
    data = td.dataset(np.ones(8, np.float32))
    with meter.stage("create"):
        made = [new_job(td, number) for number in range(count)]
    with meter.stage(f"run each for {STEPS} steps"):
        for job in made:
            job.run(data, batch_size=4, steps=STEPS)
        for job in made:
            job.wait()
    with meter.stage("list 10 times"):
        for _ in range(10):
            expect([status.step for status in td.jobs.statuses()], [STEPS] * count, "the steps")
    with meter.stage("stats 10 times"):
        for _ in range(10):
            expect(len(td.stats()["jobs"]), count, "the jobs in the stats")
    with meter.stage("restart"):
        meter.restart()
    with meter.stage("open and read each"):
        made = [meter.td.jobs[f"job-{number}"] for number in range(count)]
        expect([job.arrays()["w"] for job in made], np.arange(count) - STEPS, "the weights")
    with meter.stage("delete"):
        for job in made:
            job.delete()
    expect(len(meter.td.jobs), 0, "the jobs that are left")


def runs(meter: Meter, count: int) -> None:
    """They all go on at once, so a stage's time says how long the daemon takes to get round to a request."""
    td = meter.td
    data, made = td.dataset(np.ones(8, np.float32)), [new_job(td, number) for number in range(count)]
    with meter.stage("start endless runs"):
        for job in made:
            job.run(data, batch_size=4, steps=FOREVER)
    with meter.stage("pause and resume 10"):
        for job in made[:10]:
            job.pause()
            job.resume()
    with meter.stage("restart"):
        meter.restart()
        resumed = meter.td.jobs.statuses()
    with meter.stage("until each is running"):
        while meter.td.jobs[made[9].name].state == "queued":  # It was the last to be resumed.
            time.sleep(POLL_SECONDS)
    with meter.stage("until each has stepped"):
        for status in resumed:
            for now in meter.td.jobs[status.name].watch():
                if now.step > status.step:
                    break
    with meter.stage("delete"):
        for job in meter.td.jobs.values():
            job.delete()
