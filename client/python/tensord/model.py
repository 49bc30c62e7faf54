"""A job's tensors, and the graphs that a loss function makes of them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .batches import as_batch, variant_of
from .connection import Message
from .errors import Error, invalid
from .handle import Handle
from .program import record
from .session import Session
from .tensor import Tensor, Type
from .trees import Structure, unflatten

LossFunction = Callable[..., Tensor | tuple[Tensor, Mapping[str, Tensor]]]
Transform = Callable[..., Any]

# What a row of `Job.metrics` has beside the metrics.
RESERVED_METRICS = frozenset({"loss", "mode", "objective", "step", "epoch", "time"})


class Model(Handle):
    """The handle of a job, which its objectives share."""

    def __init__(self, session: Session, request: Message) -> None:
        super().__init__(session)
        reply = session.make(self, request)
        self.name: str = reply["name"]
        self.device: str = reply["device"]
        self.resumed: bool = reply.get("resumed", False)

    def ask(self, do: str, timeout: float | None = None, **fields: object) -> Message:
        return self._session.ask({"do": do, "job": self, **fields}, timeout).body

    @functools.cached_property
    def layout(self) -> Message:
        """For the parts of its description that never change. A resumed job has its own order of tensors."""
        return self.ask("job_describe")

    def type_of(self, entry: Message) -> Type:
        return Type(entry["dtype"], tuple(entry["shape"]), self.device)


def names_of(entry: Message) -> list[str]:
    return [entry["name"], *entry.get("aliases", ())]


def _loss_and_metrics(result: object) -> tuple[Tensor, Mapping[str, Tensor]]:
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(loss, Tensor):
        raise invalid(f"the loss function returned {type(loss).__name__}, expected a tensor")
    if not isinstance(metrics, Mapping):
        raise invalid(f"the loss function returned {type(metrics).__name__}, expected a mapping of metrics")
    for name, value in metrics.items():
        if not isinstance(name, str) or name in RESERVED_METRICS:
            raise invalid(f"a metric cannot have the name {name!r}")
        if not isinstance(value, Tensor):
            raise invalid(f"the metric {name!r} is {type(value).__name__}, expected a tensor")
    return loss, metrics


class Graphs:
    """Those of one objective. Without a loss function it relies on what other handles have sent."""

    def __init__(
        self, model: Model, objective: str, loss_fn: LossFunction | None, eval_fn: LossFunction | None
    ) -> None:
        self._model = model
        self._objective = objective
        self._functions = {"train": loss_fn, "eval": eval_fn or loss_fn} if loss_fn else {}
        self._sent: set[tuple[str, str | None, tuple[Type, ...]]] = set()

    @property
    def can_record(self) -> bool:
        return bool(self._functions)

    def prepare(
        self,
        mode: str,
        structure: Structure,
        batch: tuple[Type, ...],
        transform: Transform | None = None,
        role: str | None = None,
    ) -> None:
        """Sends a graph for such batches. One with a transform is sent each time: that may have changed."""
        if self._model._session.recording:
            raise Error("failed_precondition", "a job cannot train or evaluate while a function is recorded")
        if transform and not self._functions:
            raise Error(
                "failed_precondition",
                'a transform needs the loss function: open the job with create_job(if_exists="resume")',
            )
        key = mode, variant_of(structure, role if transform else None), batch
        if self._functions and (transform or key not in self._sent):
            program, metrics = self._record(mode, structure, batch, transform)
            fields = {"mode": mode, "objective": self._objective, "variant": key[1]}
            self._model.ask("job_graph", None, program=program, metrics=metrics, **fields)
            self._sent.add(key)

    def _record(
        self, mode: str, structure: Structure, batch: tuple[Type, ...], transform: Transform | None
    ) -> tuple[Handle, list[str]]:
        model, entries = self._model, self._model.layout["tensors"]
        names: list[str] = []

        def forward(inputs: list[Tensor]) -> list[Tensor]:
            weights = {name: x for entry, x in zip(entries, inputs, strict=False) for name in names_of(entry)}
            parts = unflatten(structure, iter(inputs[len(entries) :]))
            if transform:
                parts = as_batch(transform(*parts))
            loss, metrics = _loss_and_metrics(self._functions[mode](weights, *parts))
            names.extend(metrics)
            return [loss, *metrics.values()]

        types = [*map(model.type_of, entries), *(column._replace(device=model.device) for column in batch)]
        buffers = {i for i, entry in enumerate(entries) if entry.get("buffer")}
        program, _ = record(model._session, types, forward, model.layout["precision"], buffers)
        return program, names
