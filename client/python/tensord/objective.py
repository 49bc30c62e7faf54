"""Training with one loss and one optimizer: step by step, or in a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from . import spanning
from .batches import columns_of, variant_of
from .connection import Message
from .datasets import Dataset, as_dataset
from .errors import Error, invalid
from .model import Front, Graphs, LossFunction, Model, Transform, front_of
from .program import as_tensors
from .session import Session
from .tensor import Tensor

# Hyper-parameters for every group, or a mapping for each group.
Changes = Mapping[str, float] | Sequence[Mapping[str, float]]
Rate = float | Sequence[float]

EVALUATION_BATCH_SIZE = 256
EARLY_STOP_KEYS = ("patience", "min_delta", "monitor", "maximize")


class Hooks:
    """Override these to keep a job in step with something on the host, such as a scheduler."""

    def before_step(self, objective: Objective, number: int | None) -> Changes | None:
        """Called by `step` and `apply_gradients`. What it returns is sent with that update, and lasts."""
        return None

    def before_run(self, objective: Objective, steps: int, steps_per_epoch: int) -> None:
        """Called by `run`, which will take at most `steps` steps. It may tune the objective."""


def given(fields: Mapping[str, object]) -> Message:
    return {key: value for key, value in fields.items() if value is not None}


def _count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise invalid(f"{name} is {value!r}, expected an integer of at least 1")
    return int(value)


def _plain(changes: Changes | None) -> Any:
    return dict(changes) if isinstance(changes, Mapping) else changes and [dict(x) for x in changes]


def _with_rate(changes: Any, lr: Rate | None) -> Any:
    if lr is None:
        return changes
    if not isinstance(lr, Sequence):
        rate = {"lr": float(lr)}
        return [x | rate for x in changes] if isinstance(changes, list) else (changes or {}) | rate
    groups = changes if isinstance(changes, list) else [changes or {}] * len(lr)
    if len(groups) != len(lr):
        raise invalid(f"got {len(lr)} learning rates, expected one for each of {len(groups)} groups")
    return [group | {"lr": float(rate)} for group, rate in zip(groups, lr, strict=True)]


def _early_stop_options(early_stop: int | Mapping[str, object] | None) -> Message:
    if early_stop is None:
        return {}
    options = dict(early_stop) if isinstance(early_stop, Mapping) else {"patience": early_stop}
    if unknown := [key for key in options if key not in EARLY_STOP_KEYS]:
        raise invalid(f"early_stop has the key {unknown[0]!r}, expected {', '.join(EARLY_STOP_KEYS)}")
    return {**options, "patience": _count("early_stop's patience", options.get("patience"))}


class Objective:
    """One kind of step of a job. A `Job` is its own main objective, and `Job.objective` gives others."""

    def __init__(
        self,
        model: Model,
        name: str,
        loss_fn: LossFunction | None = None,
        eval_fn: LossFunction | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        self._model = model
        self._session = model._session
        self._objective = name
        self._graphs = Graphs(model, name, loss_fn, eval_fn)
        self._hooks = hooks or Hooks()
        self._batch_size = EVALUATION_BATCH_SIZE

    @property
    def updates(self) -> int:
        """How many updates its optimizer has made, after the steps so far."""
        count = Tensor(self._session)
        message = {"do": "job_tensor", "job": self._model, "name": f"optimizer/{self._objective}/updates"}
        self._session.send(message | {"out": count._handle}, [count])
        return int(count)

    def step(self, *batch: object, lr: Rate | None = None, number: int | None = None) -> Tensor:
        """Trains on one batch, nested as a program's arguments are. Gives the loss, without waiting.

        `lr` is for every group, or a list with one for each; it lasts. With `number`, a step that the job has
        taken already is ignored, so after a dropped link it is safe to send one again.
        """
        message = self._step_message(batch, number)
        message["changes"] = self._changes(lr, number)
        return self._send_step(message)

    def compute_gradients(self, *batch: object, number: int | None = None) -> Tensor:
        """As `step`, but the gradients only add up until `apply_gradients`."""
        return self._send_step(self._step_message(batch, number) | {"apply": False})

    def apply_gradients(self, *, lr: Rate | None = None) -> None:
        """Updates with the mean of the gradients computed since the last update, without waiting."""
        self._join()
        self._feed({"do": "job_apply", "changes": self._changes(lr, None)}, [])

    def _changes(self, lr: Rate | None, number: int | None) -> Any:
        changes = self._hooks.before_step(self, number)
        return None if changes is None and lr is None else _with_rate(_plain(changes), lr) or None

    def _step_message(self, batch: tuple[object, ...], number: int | None) -> Message:
        structure, columns = columns_of(batch)
        tensors = as_tensors(self._session, columns, self._model.device)
        variant = self._graphs.prepare_parts(structure, tuple(map(Tensor._type, tensors)))
        self._join()
        return {"do": "job_step", "batch": tensors, "variant": variant, "number": number}

    def _join(self) -> None:
        if self._model.others and not self._model.joined:
            self._model.check_open()
            spanning.open_for_training(self._model)
            spanning.meet(self._model)

    def _send_step(self, message: Message) -> Tensor:
        loss = Tensor(self._session)
        message["out"] = loss._handle
        self._feed(message, [loss])
        return loss

    def _feed(self, message: Message, makes: list[Tensor]) -> None:
        connection = self._session.connection
        connection.syncs_at_close = True
        connection.unconfirmed[self._model.name] = message.get("out")
        message["job"], message["objective"] = self._model._handle, self._objective
        self._session.send(message, makes)
        connection.dispatch()
        if self._model.others:
            self._feed_others(message)

    def _feed_others(self, message: Message) -> None:
        """They get the batch from the first daemon."""
        fields = {key: value for key, value in message.items() if key not in ("batch", "out")}
        if "batch" in message:
            fields["types"] = [column._type().fields() for column in message["batch"]]
        for model in self._model.others:
            connection = model._session.connection
            connection.syncs_at_close = True
            with suppress(Error):  # The first daemon finds out, and fails the step.
                model._session.send(fields | {"job": model._handle})
                connection.dispatch()

    def run(
        self,
        dataset: object,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int = 32,
        shuffle: bool = True,
        drop_last: bool = False,
        transform: Transform | None = None,
        validation: object = None,
        validation_transform: Transform | None = None,
        validate_every: int | None = None,
        monitor: str | None = None,
        maximize: bool | None = None,
        early_stop: int | Mapping[str, object] | None = None,
        checkpoint_every: int | None = None,
        flush_every: int | None = None,
        priority: str | None = None,
    ) -> None:
        """Has the daemon train by itself, for one epoch unless told otherwise.

        It returns once the run is on disk, and from then on needs neither this process nor this daemon's.
        A transform takes the parts of a batch and returns them as a tuple. `early_stop` is a patience, or a
        mapping with that and any of min_delta, monitor and maximize. `priority` is "normal" or "background",
        which is the default only on a background connection.
        """
        if epochs is not None and steps is not None:
            raise invalid("got both epochs and steps, expected one of them")
        if steps is None:
            epochs = _count("epochs", 1 if epochs is None else epochs)
        batch_size = _count("batch_size", batch_size)
        options = {
            "epochs": epochs,
            "steps": steps,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "validate_every": validate_every,
            "monitor": monitor,
            "maximize": maximize,
            "checkpoint_every": checkpoint_every,
            "flush_every": flush_every,
            "priority": priority,
            **_early_stop_options(early_stop),
        }
        self._model.check_open()
        datasets = self._datasets(dataset)
        validations = {} if validation is None else self._datasets(validation)
        data, held_out = datasets[self._session], validations.get(self._session)
        per_epoch = len(data) // batch_size if drop_last else -(-len(data) // batch_size)
        total = epochs * per_epoch if epochs else _count("steps", steps)

        front, held_front = front_of(transform, "training"), front_of(validation_transform, "validation")
        for size in data._batch_sizes(batch_size, drop_last):
            self._graphs.prepare_parts(data._structure, data._batch_types(size, self._model.device), front)
        self._prepare_validation(data, held_out, batch_size, held_front)
        request: Message = {"do": "job_run", "objective": self._objective, "options": given(options)}
        request["variant"] = variant_of(data._structure, front and front.role)
        if held_out is not None:
            request["validation_variant"] = variant_of(held_out._structure, held_front and held_front.role)
        if self._model.others:
            spanning.open_for_training(self._model)
        self._hooks.before_run(self, total, per_epoch)
        self._start(
            lambda x: {**request, "dataset": datasets[x._session], "validation": validations.get(x._session)}
        )
        self._batch_size = batch_size

    def _datasets(self, data: object) -> dict[Session, Dataset]:
        if self._model.others and isinstance(data, Dataset):
            raise invalid(
                "each of the job's daemons needs the data: give the arrays, as a tuple, not a dataset"
            )
        return {x._session: as_dataset(x._session, data) for x in (self._model, *self._model.others)}

    def _start(self, request: Callable[[Model], Message]) -> None:
        model = self._model
        if not model.others:
            model.ask(timeout=None, **request(model))
            return
        spanning.meet(model)
        model.joined = False  # The run takes the rendezvous.
        try:
            spanning.ask_at_once([model, *model.others], request)
        except BaseException:
            for each in (model, *model.others):
                with suppress(Error):
                    each.ask("job_cancel")
            raise

    def _prepare(self, data: Dataset, sizes: list[int], front: Front | None) -> None:
        for size in sizes:
            self._graphs.prepare("eval", data._structure, data._batch_types(size, self._model.device), front)

    def _prepare_validation(
        self, data: Dataset, held_out: Dataset | None, batch_size: int, front: Front | None
    ) -> None:
        needed = [] if held_out is None else held_out._batch_sizes(batch_size)
        like = data if held_out is None else held_out
        self._prepare(like, needed, front)
        # With these two, a process that lacks the loss function can evaluate any dataset. A function that
        # cannot be recorded for them can still train.
        for size in {batch_size, 1}.difference(needed):
            with suppress(Exception):
                self._prepare(like, [size], front)

    def evaluate(
        self,
        data: object,
        batch_size: int | None = None,
        *,
        transform: Transform | Literal["validation"] | None = None,
        timeout: float | None = None,
    ) -> dict[str, float]:
        """The means of the loss and the metrics over a dataset, in evaluation mode. Nothing changes.

        The transform "validation" is the latest that a run was given as its `validation_transform`.
        """
        dataset = as_dataset(self._session, data)
        if batch_size is not None:
            batch_size = _count("batch_size", batch_size)
        role: str | None = "validation"
        if transform != "validation":
            front = front_of(transform, "evaluation")
            role = front.role if front else None
            if self._graphs.can_record or front:
                batch_size = batch_size or self._batch_size
                self._prepare(dataset, dataset._batch_sizes(batch_size), front)
        fields = {
            "dataset": dataset,
            "batch_size": batch_size,
            "variant": variant_of(dataset._structure, role),
        }
        return dict(self._model.ask("job_evaluate", timeout, objective=self._objective, **fields)["metrics"])

    def tune(
        self,
        groups: Sequence[Mapping[str, float]] | None = None,
        *,
        schedule: Mapping[str, Any] | None = None,
        **changes: float,
    ) -> None:
        """Sets hyper-parameters such as `lr`, for every group or with a mapping for each, or a schedule."""
        if groups is not None and changes:
            raise invalid("got hyper-parameters both for each group and for all, expected one of them")
        fields = {"changes": _plain(changes if groups is None else groups) or None}
        for model in (self._model, *self._model.others):
            if schedule is not None:
                fields["schedule"] = table = dict(schedule)
                values = table.get("values")
                if isinstance(values, Tensor) and values._session is not model._session:
                    values = values.numpy()
                if values is not None and not isinstance(values, Tensor):
                    table["values"] = model._session.upload(
                        np.asarray(values, np.float64), None, model.device
                    )
            model.ask("job_tune", None, objective=self._objective, **fields)
