"""A client that gives tensord a PyTorch model to train. driver/workers.py describes the exchange.

usage: python -m peer.trainer TASK DEVICE WORKLOAD SEED FLUSH_EVERY

TASK is job.run, job.step, or uploading: job.step with the batch sent again for each step.
"""

import math
import os
import sys
import time
from collections.abc import Sequence

import torch

import tensord
import tensord.torch
from peer.rounds import Repeat, serve
from peer.workloads import LEARNING_RATE, loss_of, make_case

ENDLESS_STEPS = 10**9
FIRST_WINDOW_STEPS = 4


class Stepping:
    """Sends a round's steps without reading anything, and then reads the last loss."""

    def __init__(self, job: tensord.Job, batch: Sequence[object]) -> None:
        self._job, self._batch = job, batch
        self._rate = 0.0  # Of the latest timed round.

    def __call__(self, start: float, amount: float, unit: str) -> tuple[int, float, float, float]:
        count = int(amount) if unit == "times" else max(math.ceil(amount * self._rate), FIRST_WINDOW_STEPS)
        for _ in range(count):
            loss = self._job.step(*self._batch)
        last_loss, end = float(loss), time.monotonic()
        if unit == "seconds":
            self._rate = count / (end - start)
        return count, start, end, last_loss


class Running:
    """Looks on at one long run, since each run begins and ends with a checkpoint.

    A timed round goes from one report of progress to a later one. A counted round looks up its step's loss.
    """

    def __init__(self, job: tensord.Job) -> None:
        self._job = job
        self._step = 0

    def __call__(self, start: float, amount: float, unit: str) -> tuple[int, float, float, float]:
        reports = self._job.watch()
        if unit == "times":
            self._step += int(amount)
            next(status for status in reports if status.step >= self._step)
            return int(amount), start, time.monotonic(), self._job.metrics()[self._step - 1]["loss"]
        next(reports)  # How things stand, since some time ago.
        first, start = next(reports), time.monotonic()
        last = next(status for status in reports if time.monotonic() - start >= amount)
        self._step = last.step
        return last.step - first.step, start, time.monotonic(), last.metrics["loss"]


def main() -> None:
    task, device, workload, seed, flush_every = sys.argv[1:]
    name = f"bench-{os.getpid()}"
    with tensord.connect(device=device) as td:

        def prepare() -> Repeat:
            case = make_case(workload, int(seed), device)
            optimizer = torch.optim.AdamW(case.model.parameters(), LEARNING_RATE)
            precision = "bf16" if case.bf16 else "float32"
            job = tensord.torch.create_job(td, case.model, loss_of, optimizer, name=name, precision=precision)
            batch = [case.inputs.numpy(), case.labels.numpy()]
            if task == "job.run":
                job.run(
                    td.dataset(*batch),
                    steps=ENDLESS_STEPS,
                    batch_size=len(case.labels),
                    flush_every=int(flush_every),
                )
                return Running(job)
            return Stepping(job, batch if task == "uploading" else [td.tensor(array) for array in batch])

        serve(prepare)
        td.jobs[name].delete()


if __name__ == "__main__":
    main()
