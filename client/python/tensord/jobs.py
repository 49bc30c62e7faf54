"""Datasets, and jobs that the daemon trains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import Error, invalid
from .handle import Handle
from .program import as_tensors, record
from .session import Session
from .tensor import Tensor, Type
from .trees import Structure, flatten, unflatten

LossFunction = Callable[..., Tensor | tuple[Tensor, Mapping[str, Tensor]]]


class Dataset(Handle):
    """Made by `Client.dataset`. Its length is the number of samples."""

    def __init__(self, session: Session, columns: Sequence[object]) -> None:
        super().__init__(session)
        leaves: list[object] = []
        self._structure = flatten(tuple(columns), leaves)
        tensors = as_tensors(session, leaves)
        self._samples: int = session.make(self, {"do": "dataset", "columns": tensors})["samples"]
        self._types = [tensor._type() for tensor in tensors]

    def __len__(self) -> int:
        return self._samples

    def _batch_types(self, batch_size: int, drop_last: bool) -> Iterator[tuple[Type, ...]]:
        if batch_size < 1:
            raise invalid(f"a batch size is at least 1, got {batch_size}")
        whole, rest = divmod(self._samples, batch_size)
        for size in (batch_size if whole else 0, 0 if drop_last else rest):
            if size:
                yield tuple(column._replace(shape=(size, *column.shape[1:])) for column in self._types)


@dataclass(frozen=True)
class Progress:
    state: str  # "idle" or "running".
    step: int  # The steps applied.
    last_step: int  # Where the latest run ends.
    epoch: int  # Whole passes over a dataset.
    metrics: dict[str, float]  # "loss" and each metric: means over the steps since the previous report.
    device_seconds: float


class Job(Handle):
    """Made by `Client.create_job`. It lasts for as long as this object and its connection do."""

    def __init__(
        self,
        session: Session,
        loss_fn: LossFunction,
        parameters: Mapping[str, object],
        optimizer: Mapping[str, object],
        options: Mapping[str, Any],
        eval_fn: LossFunction | None,
    ) -> None:
        super().__init__(session)
        if not isinstance(parameters, Mapping) or not parameters:
            raise invalid("a job's parameters are a mapping from names to tensors, with at least one")
        tensors = dict(zip(parameters, as_tensors(session, list(parameters.values())), strict=True))
        listed = [{"name": name, "tensor": tensor} for name, tensor in tensors.items()]
        message = {"do": "job", "parameters": listed, "optimizer": dict(optimizer), "options": options}
        self.name: str = session.make(self, message)["name"]
        self._types = {name: tensor._type() for name, tensor in tensors.items()}
        self._device = next(iter(self._types.values())).device
        self._functions = {"train": loss_fn, "eval": eval_fn or loss_fn}
        self._metrics: list[str] = options["metrics"]
        self._graphs: dict[tuple[str, tuple[Type, ...]], Structure] = {}

    def _forward(self, mode: str, structure: Structure, inputs: list[Tensor]) -> list[Tensor]:
        parameters = dict(zip(self._types, inputs, strict=False))
        result = self._functions[mode](parameters, *unflatten(structure, iter(inputs[len(parameters) :])))
        loss, metrics = result if isinstance(result, tuple) else (result, {})
        if not isinstance(loss, Tensor):
            raise invalid(f"the loss function returned {type(loss).__name__}, expected a tensor")
        if set(metrics) != set(self._metrics):
            raise invalid(f"the loss function gave the metrics {list(metrics)}, expected {self._metrics}")
        return [loss, *(metrics[name] for name in self._metrics)]

    def _prepare(self, mode: str, structure: Structure, batch: tuple[Type, ...]) -> None:
        """Gives the daemon a graph for such batches, unless it has one."""
        if self._session.recording:
            raise Error("failed_precondition", "a job cannot train or evaluate while a function is recorded")
        if (mode, batch) not in self._graphs:
            types = [*self._types.values(), *batch]
            program, _ = record(self._session, types, lambda inputs: self._forward(mode, structure, inputs))
            self._session.ask({"do": "job_graph", "job": self, "mode": mode, "program": program})
            self._graphs[mode, batch] = structure
        # The daemon picks a graph by the types alone.
        if self._graphs[mode, batch] != structure:
            raise invalid("the batch has the types of an earlier one, but other keys, nesting or constants")

    def step(self, *batch: object) -> Tensor:
        """Trains on one batch, nested as a program's arguments are. Gives the loss, without waiting."""
        leaves: list[object] = []
        structure = flatten(batch, leaves)
        tensors = as_tensors(self._session, leaves, self._device)
        self._prepare("train", structure, tuple(tensor._type() for tensor in tensors))
        loss = Tensor(self._session)
        self._session.send({"do": "job_step", "job": self, "batch": tensors, "out": loss._handle}, [loss])
        self._session.connection.flush()
        return loss

    def run(
        self,
        dataset: Dataset,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int = 32,
        shuffle: bool = True,
        drop_last: bool = False,
        flush_every: int | None = None,
    ) -> None:
        """Has the daemon train by itself, for one epoch unless told otherwise. Returns once it has begun."""
        for batch in dataset._batch_types(batch_size, drop_last):
            self._prepare("train", dataset._structure, batch)
        options = {
            "epochs": 1 if epochs is None and steps is None else epochs,
            "steps": steps,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "flush_every": flush_every,
        }
        given = {key: value for key, value in options.items() if value is not None}
        self._session.ask({"do": "job_run", "job": self, "dataset": dataset, "options": given})

    def _progress(self, after: int | None, timeout: float | None) -> Progress:
        status = self._session.ask({"do": "job_watch", "job": self, "after": after}, timeout).body
        if status["state"] == "failed":
            raise Error(status["cause"]["code"], status["cause"]["message"])
        return Progress(**{key: status[key] for key in Progress.__dataclass_fields__})

    def wait(self, timeout: float | None = None) -> Progress:
        """Waits until the job is not running. If it has failed, raises the cause."""
        return self._progress(None, timeout)

    def watch(self, timeout: float | None = None) -> Iterator[Progress]:
        """Yields each report until the job is not running. The timeout is for each one."""
        progress = self._progress(0, timeout)
        yield progress
        while progress.state == "running":
            progress = self._progress(progress.step, timeout)
            yield progress

    def evaluate(
        self, dataset: Dataset, batch_size: int = 256, timeout: float | None = None
    ) -> dict[str, float]:
        """The means of the loss and the metrics over a dataset. Nothing changes."""
        for batch in dataset._batch_types(batch_size, drop_last=False):
            self._prepare("eval", dataset._structure, batch)
        message = {
            "do": "job_evaluate",
            "job": self,
            "dataset": dataset,
            "options": {"batch_size": batch_size},
        }
        return dict(self._session.ask(message, timeout).body["metrics"])

    def tune(self, **hyperparameters: float) -> None:
        """Sets the optimizer's numbers, such as `lr`, for the steps to come."""
        self._session.ask({"do": "job_tune", "job": self, "optimizer": hyperparameters})

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Copies of their values after the steps so far."""
        tensors = {name: Tensor(self._session, known) for name, known in self._types.items()}
        for name, tensor in tensors.items():
            self._session.send(
                {"do": "job_parameter", "job": self, "name": name, "out": tensor._handle}, [tensor]
            )
        return tensors
