"""Keeps a job's hyper-parameters where a PyTorch scheduler would have them, by stepping a copy of it."""

import copy
import types
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import Error, invalid
from ..objective import Hooks, Objective
from .optimizers import Optimizer, hyperparameters

Every = int | Literal["epoch"]


def _copy(scheduler: Any) -> Any:
    """With an optimizer of its own, which has the same parameters and none of their state."""
    optimizer = scheduler.optimizer
    shared = {id(x): x for group in optimizer.param_groups for x in group["params"]}
    twin = copy.deepcopy(scheduler, shared | {id(optimizer.state): {}})
    # That optimizer never steps, which PyTorch would warn of.
    twin.optimizer.step, twin.optimizer._opt_called = types.SimpleNamespace(_wrapped_by_lr_sched=True), True
    return twin


class Replay:
    """The hyper-parameters after any number of the scheduler's steps. It is quickest for a rising number."""

    def __init__(self, scheduler: Any, optimizer: Optimizer) -> None:
        self._kind = optimizer.kind
        self._start, self._scheduler, self._steps = _copy(scheduler), _copy(scheduler), 0
        self._first = self._read()
        self.names = ["lr"]  # Those that the scheduler has been seen to set.

    def _read(self) -> list[dict[str, float]]:
        return [hyperparameters(self._kind, group) for group in self._scheduler.optimizer.param_groups]

    def at(self, steps: int) -> list[dict[str, float]]:
        if steps < self._steps:
            self._scheduler, self._steps = _copy(self._start), 0
        while self._steps < steps:
            self._scheduler.step()
            self._steps += 1
        groups = self._read()
        for group, first in zip(groups, self._first, strict=True):
            self.names += [name for name in group if group[name] != first[name] and name not in self.names]
        return groups


class Schedule(Hooks):
    """A step carries its values, and a run gets a table of them.

    The job's own count of updates says where the scheduler stands, so it is right after an early stop and in
    a process that resumes the job.
    """

    def __init__(
        self, scheduler: Any, optimizer: Optimizer, every: Every, accumulate: int, updates: int
    ) -> None:
        """`updates` is how many the optimizer had made when the scheduler was as it is now."""
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise Error(
                "unsupported",
                "ReduceLROnPlateau cannot be worked out ahead: step it yourself, and call job.tune(lr=...)",
            )
        if getattr(scheduler, "optimizer", None) is not optimizer.original:
            raise invalid("the scheduler is not one for this optimizer")
        if every != "epoch" and not (isinstance(every, int) and every > 0):
            raise invalid(f'scheduler_every is {every!r}, expected a count of updates or "epoch"')
        self._replay = Replay(scheduler, optimizer)
        self._has_groups = optimizer.has_groups
        self._every, self._accumulate, self._earlier = every, accumulate, updates
        # While the client feeds the job: the updates when it began, and the steps that it has sent since.
        self._updates = 0
        self._sent: int | None = None
        self._taken = self._number = 0  # The job's steps when it began, and the next step's number.

    def _look(self, objective: Objective) -> dict[str, Any]:
        status = objective._model.ask("job_status")
        if status["state"] in ("queued", "running", "paused") and status["step"] < status["last_step"]:
            # Before its table is replaced.
            raise Error("failed_precondition", "the job has a run: wait for it, or cancel it")
        self._updates = max(objective.updates - self._earlier, 0)
        return objective._model.ask("job_watch")  # A plain status may lag behind the steps sent.

    def before_step(self, objective: Objective, number: int | None) -> list[dict[str, float]] | None:
        if self._every == "epoch":
            raise invalid("steps from a client have no epochs: give scheduler_every as a count of updates")
        if self._sent is None or (number is not None and number < self._number):
            self._taken, self._sent = self._look(objective)["step"], 0
            objective.tune(schedule={"kind": "constant"})
        if number is not None:
            self._number = number + 1
            if number < self._taken:  # The daemon ignores it.
                return None
        groups = self._replay.at((self._updates + self._sent // self._accumulate) // self._every)
        self._sent += 1
        return [{name: group[name] for name in self._replay.names} for group in groups]

    def _positions(self, status: dict[str, Any], steps: int, steps_per_epoch: int) -> NDArray[Any]:
        """How often the scheduler has stepped before each of a run's updates."""
        updates = np.arange(-(-steps // self._accumulate))
        if self._every != "epoch":
            return (self._updates + updates) // self._every
        within = status["step"] - status["epoch"] * steps_per_epoch
        first = (within if 0 <= within < steps_per_epoch else 0) + self._accumulate - 1
        return np.asarray(status["epoch"] + (first + updates * self._accumulate) // steps_per_epoch)

    def before_run(self, objective: Objective, steps: int, steps_per_epoch: int) -> None:
        if not steps:  # The daemon says what is wrong with such a run.
            return
        positions = self._positions(self._look(objective), steps, steps_per_epoch)
        self._sent = None
        every = int(np.gcd.reduce(np.flatnonzero(np.diff(positions)) + 1)) or len(positions)
        rows = [self._replay.at(position) for position in positions[::every].tolist()]
        names = self._replay.names
        # The frozen group needs values too.
        values = [
            [[group[name] for name in names] for group in row + row[: self._has_groups]] for row in rows
        ]
        objective.tune(schedule={"kind": "table", "names": names, "values": values, "every": every})
