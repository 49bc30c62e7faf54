"""A job's tensors, and the graphs that a loss function makes of them."""

import functools
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .batches import as_batch, variant_of
from .calling import call_transform, check_takes
from .connection import Message, Reply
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
# The replies to these come after the steps that were sent before, or make them moot.
AFTER_STEPS = frozenset(
    {"job_run", "job_evaluate", "job_checkpoint", "job_pause", "job_cancel", "job_delete"}
)


class Model(Handle):
    """The handle of a job, which its objectives share."""

    def __init__(self, session: Session, request: Message) -> None:
        super().__init__(session)
        reply = session.make(self, request)
        self.name: str = reply["name"]
        self.note_devices(reply)
        self.others: list[Model] = []  # The same job on the daemons of the later ranks.
        self.joined = False  # Whether they have a team, or a rendezvous for one.
        self.level = False  # Whether those that are at the same step are known to be the same.
        self.resumed: bool = reply.get("resumed", False)
        self._watches: dict[int | None, Reply] = {}  # Those whose callers stopped waiting.

    def note_devices(self, status: Message) -> None:
        self.device: str = status["device"]
        self.devices: list[str] = status["devices"]
        self.ranks: int = status["ranks"]

    def ask(self, do: str, timeout: float | None = None, **fields: object) -> Message:
        reply = self._session.ask({"do": do, "job": self, **fields}, timeout).body
        self.device = reply.get("device", self.device)  # One that is "auto" may have moved.
        if do in AFTER_STEPS:
            self.confirm_steps()
        return reply

    def confirm_steps(self) -> None:
        """Notes that the user has seen what became of the steps so far."""
        self._session.connection.unconfirmed.pop(self.name, None)

    def watch(self, after: int | None, timeout: float | None) -> Message:
        """The daemon keeps few watches waiting, so one that timed out is taken up again before the next."""
        session = self._session
        if reply := self._watches.pop(after, None):
            self._await_watch(after, reply, timeout)
        reply = Reply()
        session.send({"do": "job_watch", "job": self, "after": after}, (), reply)
        self._await_watch(after, reply, timeout)
        self.device = reply.body["device"]
        if after is None or reply.body["state"] != "running":
            self.confirm_steps()
        return reply.body

    def _await_watch(self, after: int | None, reply: Reply, timeout: float | None) -> None:
        try:
            self._session.connection.wait(reply, self._session.timeout if timeout is None else timeout)
        except Error as error:
            if error.code == "deadline_exceeded":
                self._watches[after] = reply
            raise

    def check_open(self) -> None:
        """Fails where the daemon would refuse a run, before anything has been changed for that run."""
        status = self.ask("job_status")
        state, cause = status["state"], status.get("cause") or {}
        if state == "failed":
            raise Error("failed_precondition", f"job {self.name} has failed: {cause['message']}")
        if state == "paused" and cause.get("code") not in ("unavailable", "data_loss"):
            raise Error("failed_precondition", f"job {self.name} is paused: resume it, or cancel it")
        if status["last_step"] and state not in ("finished", "cancelled"):
            raise Error("failed_precondition", f"job {self.name} is in a run: wait for it, or cancel it")

    @functools.cached_property
    def layout(self) -> Message:
        """For the parts of its description that never change. A resumed job has its own order of tensors."""
        return self.ask("job_describe")

    def compute(self, entry: Message, tensors: Mapping[str, Tensor]) -> Tensor:
        """A computed weight, by the daemon's formula for it."""
        session, formula = self._session, Handle(self._session)
        session.send(
            {"do": "job_formula", "job": self, "name": entry["name"], "out": formula._handle}, [formula]
        )
        # With mixed precision, the recording may give it another dtype.
        parts = [tensors[name] for name in entry["parts"]]
        known = None if session.recording else Type.of(entry, parts[0].device)
        weight = Tensor(session, known, session.recording)
        session.send({"do": "call", "program": formula, "args": parts, "out": [weight._handle]}, [weight])
        return weight

    def type_of(self, entry: Message) -> Type | None:
        """None if only the daemon knows where the job is."""
        return None if self.layout["auto_device"] else Type.of(entry, self.device)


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


def _new_edition() -> int:
    return secrets.randbits(63)


@dataclass(frozen=True)
class Front:
    """A transform in front of the loss, for one call: by the next it may have changed."""

    transform: Transform
    role: str
    edition: int = field(default_factory=_new_edition)


def front_of(transform: Transform | None, role: str) -> Front | None:
    if transform is not None and not callable(transform):
        raise invalid(f"got the transform {transform!r}, expected a function")
    return None if transform is None else Front(transform, role)


class Graphs:
    """Those of one objective. Without a loss function it relies on what other handles have sent."""

    def __init__(
        self, model: Model, objective: str, loss_fn: LossFunction | None, eval_fn: LossFunction | None
    ) -> None:
        self._model = model
        self._objective = objective
        self._functions = {"train": loss_fn, "eval": eval_fn or loss_fn} if loss_fn else {}
        self._edition = _new_edition()
        self._sent: set[tuple[int, int, str, str | None, tuple[Type, ...]]] = set()

    @property
    def can_record(self) -> bool:
        return bool(self._functions)

    def prepare(
        self, mode: str, structure: Structure, batch: tuple[Type, ...], front: Front | None = None
    ) -> str | None:
        """Sends a graph for such batches, unless it has sent the same. Gives the name of its variant."""
        if self._model._session.recording:
            raise Error("failed_precondition", "a job cannot train or evaluate while a function is recorded")
        if front and not self._functions:
            raise Error(
                "failed_precondition",
                'a transform needs the loss function: open the job with create_job(if_exists="resume")',
            )
        first, variant = self._model, variant_of(structure, front and front.role)
        for model in (first, *first.others) if self._functions else ():
            key = id(model._session), model._handle, mode, variant, batch
            if front or key not in self._sent:
                with first._session.recording_on(model._session):
                    program, metrics = self._record(model, mode, structure, batch, front)
                fields = {"mode": mode, "objective": self._objective, "variant": variant, "metrics": metrics}
                edition = front.edition if front else self._edition
                model.ask("job_graph", None, program=program, edition=edition, **fields)
                self._sent.add(key)
        return variant

    def prepare_parts(
        self, structure: Structure, batch: tuple[Type, ...], front: Front | None = None
    ) -> str | None:
        """As `prepare`, to train: each of the job's ranks takes a part of the batch."""
        if self._model.ranks == 1:
            return self.prepare("train", structure, batch, front)
        samples = batch[0].shape[0] if batch and batch[0].shape else 0
        if not samples or any(column.shape[:1] not in ((), (samples,)) for column in batch):
            raise invalid(
                f"a batch for several devices has the shapes {[list(column.shape) for column in batch]}, "
                "expected a row for each sample in the first, and in all others that are not numbers"
            )
        for size in {-(-samples // self._model.ranks), samples // self._model.ranks} - {0}:
            part = tuple(x._replace(shape=(size, *x.shape[1:])) if x.shape else x for x in batch)
            variant = self.prepare("train", structure, part, front)
        return variant

    def _record(
        self, model: Model, mode: str, structure: Structure, batch: tuple[Type, ...], front: Front | None
    ) -> tuple[Handle, list[str]]:
        entries = model.layout["tensors"]
        frozen = model.layout["frozen"]
        names: list[str] = []

        def forward(inputs: list[Tensor]) -> list[Tensor]:
            weights = {name: x for entry, x in zip(entries, inputs, strict=False) for name in names_of(entry)}
            end = len(entries) + len(batch)
            weights |= {entry["name"]: x for entry, x in zip(frozen, inputs[end:], strict=True)}
            for entry in model.layout["computed"]:
                weights |= dict.fromkeys(names_of(entry), model.compute(entry, weights))
            parts = unflatten(structure, iter(inputs[len(entries) : end]))
            if front:
                parts = as_batch(call_transform(front.transform, parts))
            check_takes(self._functions[mode], "loss function", "the weights", parts)
            loss, metrics = _loss_and_metrics(self._functions[mode](weights, *parts))
            names.extend(metrics)
            return [loss, *metrics.values()]

        # A graph that may move names no device, so it is recorded where the function's own tensors are.
        home = model._session.device if model.layout["auto_device"] else model.device
        types = [*(Type.of(entry, home) for entry in entries), *(x._replace(device=home) for x in batch)]
        types += [Type.of(entry, home) for entry in frozen]
        buffers = {i for i, entry in enumerate(entries) if entry.get("buffer")}
        program, _ = record(model._session, types, forward, model.layout["precision"], buffers, home)
        return program, names
