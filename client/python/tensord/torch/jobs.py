"""A module, a loss function and a torch.optim optimizer as a job."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from ..arrays import Packed
from ..calling import check_takes
from ..client import Client
from ..computed import Formula
from ..errors import Error, invalid
from ..jobs import Checkpoint, Job
from ..named import NamedSet
from ..objective import Hooks, Objective
from ..splitting import Rules
from ..tensor import Tensor
from . import nesting
from .adapters import replacements, replacements_in, split_parameters
from .model import Traced, Weights, adopt, refuse_lost_backward, upload
from .optimizers import Optimizer, Replacements
from .schedules import Every, Schedule
from .tracing import Trace


def _check_loss_function(function: object) -> None:
    """PyTorch's criteria take the model's output, and not the model."""
    is_criterion = getattr(function, "__module__", None) in ("torch.nn.modules.loss", "torch.nn.functional")
    if is_criterion or not callable(function):
        raise invalid(
            f"got {getattr(function, '__name__', type(function).__name__)} as loss_fn, expected a function "
            "of the model and the batch, such as lambda model, x, y: criterion(model(x), y)"
        )


def _check_writes(
    trace: Trace, weights: Weights, trainable: Collection[str], shared: Collection[str]
) -> None:
    """A job holds the model's parameters and buffers. Any other tensor is a constant in it."""
    for number in sorted(trace.tape.assigned):
        name = weights.name_of(trace.held[number])
        if name in trainable:
            raise Error("unsupported", f"the function changes the parameter {name}, which is not frozen")
        if name in shared:
            raise Error(
                "failed_precondition", f"the function changes {name}, which is read-only in a named set"
            )
        if not name:
            raise Error(
                "unsupported", f"the function changes {trace.names[number]}: make it a buffer of the model"
            )


def _check_gradients(trace: Trace, weights: Weights) -> None:
    refuse_lost_backward(trace)
    if not trace.reached:
        raise invalid("the loss has no gradient: it depends on no parameter, or is detached")
    for number in trace.reached:
        if number in trace.held and not weights.name_of(trace.held[number]):
            raise Error(
                "unsupported",
                f"{trace.names[number]} gets a gradient, but is not in the model and would never "
                "change: add it to the model, or freeze it with requires_grad_(False)",
            )


class _Loss(Hooks):
    """Gives the daemon's job its loss functions, and checks that their traces still hold."""

    def __init__(
        self,
        client: Client,
        weights: Weights,
        trainable: Collection[str],
        shared: Collection[str],
        replaced: Replacements,
        function: Callable[..., Any],
        precision: str | None,
        schedule: Hooks,
    ) -> None:
        sloped = {name for name, trained in replaced.items() if trained}
        self._client, self._weights, self._precision, self._schedule = client, weights, precision, schedule
        self._trainable, self._shared = {*trainable, *sloped}, shared
        self._computed = {name for name in sloped if name not in replaced[name]}
        self._function = function
        self._traced = Traced(weights, function, sloped)

    def training(self, state: Mapping[str, Tensor], *batch: Any) -> Any:
        return self._record(False, state, *batch)

    def evaluation(self, state: Mapping[str, Tensor], *batch: Any) -> Any:
        return self._record(True, state, *batch)

    def _record(self, evaluating: bool, state: Mapping[str, Tensor], *batch: Any) -> Any:
        self._traced.guard.check()
        check_takes(self._function, "loss function", "the model", batch)
        trace, arguments = self._traced.trace(batch, {}, evaluating)
        if trace.outline is None:
            raise invalid("the loss function returned no tensor, expected the loss")
        _check_writes(trace, self._weights, self._trainable, self._shared)
        if not evaluating:
            _check_gradients(trace, self._weights)

        def source(number: int) -> Tensor:
            if number not in trace.held:
                return arguments[number]
            name = self._weights.name_of(trace.held[number])
            return state[name] if name else upload(self._client, trace.held[number])

        computed = [number for number, x in trace.held.items() if self._weights.name_of(x) in self._computed]
        results = trace.tape.play(
            self._client, source, self._precision, computed, self._weights.parameters_in(trace)
        )
        # PyTorch takes a loss of one element, whatever its rank.
        pairs = zip(results, trace.tape.results, strict=True)
        result = nesting.fill(trace.outline, [x.reshape([]) if set(v.shape) == {1} else x for x, v in pairs])
        return nesting.rebuild(
            result, lambda x: self._client.ops.full([], x) if isinstance(x, int | float) else x
        )

    def before_step(self, objective: Objective, number: int | None) -> Any:
        self._traced.guard.check()
        return self._schedule.before_step(objective, number)

    def before_run(self, objective: Objective, steps: int, steps_per_epoch: int) -> None:
        self._traced.guard.check()
        self._schedule.before_run(objective, steps, steps_per_epoch)


def _schedule(
    scheduler: Any, optimizer: Optimizer, every: Every, accumulate: int | None, state: Mapping[str, Any]
) -> Hooks:
    if scheduler is None:
        return Hooks()
    return Schedule(scheduler, optimizer, every, accumulate or 1, int(state.get("updates", 0)))


def _tf32() -> list[str]:
    """The newer settings follow allow_tf32 too, which cannot be read once they have been used."""
    backends = {"matmul": torch.backends.cuda.matmul, "convolution": torch.backends.cudnn.conv}
    return [name for name, backend in backends.items() if backend.fp32_precision == "tf32"]


def _initial(td: Client, own: Weights, given: Mapping[str, object] | None) -> dict[str, Any]:
    """What the given weights lack, such as new adapters, starts as it is in the model."""
    adopted = {} if given is None else adopt(td, own, given, partial=True)
    found = {name: x.compute() if isinstance(x, Formula) else x for name, x in adopted.items()}
    if given is not None and not found:
        raise invalid("the weights have none of the model's names")
    for name, tensor in found.items():
        if tensor.dtype != (dtype := str(own.tensors[name].dtype).removeprefix("torch.")):
            raise invalid(f"the weight {name} is {tensor.dtype}, and the model's is {dtype}")
    own.refuse_empty(found)
    return {name: found[name] if name in found else x.detach().cpu() for name, x in own.tensors.items()}


def _check_lacking(own: Weights, tensors: Mapping[str, object], replaced: Replacements) -> None:
    """The model's own value is no stand-in for a given one that stays as it is, or that is a base."""
    lacking = [
        name
        for name, x in own.parameters.items()
        if not isinstance(tensors[name], Tensor) and name not in replaced.get(name, [name] * x.requires_grad)
    ]
    if lacking:
        raise invalid(f"the weights lack {', '.join(lacking)}, which the job would never train")


def create_job(
    td: Client,
    model: Any,
    loss_fn: Callable[..., Any],
    optimizer: Any,
    *,
    weights: Mapping[str, object] | None = None,
    reparameterize: Rules = (),
    also_train: str | Sequence[str] = (),
    scheduler: Any = None,
    scheduler_every: Every = 1,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    accumulate: int | None = None,
    **options: Any,
) -> Job:
    """Trains a copy of the model. The model, the optimizer and the scheduler stay as they are.

    `loss_fn(model, *batch)` returns the loss, or the loss and a dict of metrics. The scheduler steps after
    every `scheduler_every` updates, or after each "epoch" of a run. The other options are those of
    `Client.create_job`, such as name, if_exists, seed and precision. With `device_map`, each op runs where
    its parameters are, and its other operands are copied there.

    The job starts from `weights` where those have the model's names. If they are a named set, its frozen
    parameters are shared with the set, and not copied.

    `reparameterize` is a rule such as `tensord.LoRA`, or a list of them. The parts of a parameter that one
    matches take its place in the optimizer. LoRA freezes all others but those that match `also_train`.
    """
    own = Weights(model)
    _check_loss_function(loss_fn)
    tensors = _initial(td, own, weights)
    splits = split_parameters(td, own, reparameterize, tensors, options.get("seed"))
    replaced = replacements(own, splits, also_train)
    translated = Optimizer(optimizer, own, replaced)
    state = translated.state()
    schedule = _schedule(scheduler, translated, scheduler_every, accumulate, state)
    if weights:
        _check_lacking(own, tensors, replaced)
    # Frozen parameters are buffers, which the function may update, as it does a momentum encoder's.
    trainable = own.parameters.keys() if translated.has_groups else translated.trained.keys()
    parameters = {
        name: tensors[name]
        for name, x in own.parameters.items()
        if name in trainable and name in replaced.get(name, [name] * x.requires_grad)
    }
    shared = own.parameters.keys() - parameters.keys() if isinstance(weights, NamedSet) else set()
    frozen = {
        key: tensors[name]
        for key, name in own.keys.items()
        if name in shared and isinstance(tensors[name], Tensor)
    }
    loss = _Loss(td, own, set(parameters), set(frozen), replaced, loss_fn, options.get("precision"), schedule)
    return td.create_job(
        loss.training,
        parameters,
        translated.settings({"clip_norm": clip_norm, "clip_value": clip_value, "accumulate": accumulate}),
        buffers={
            name: tensor for name, tensor in tensors.items() if name not in parameters and name not in frozen
        },
        frozen=frozen,
        reparameterize=splits,
        eval_fn=loss.evaluation,
        aliases={key: name for key, name in own.keys.items() if key != name and key not in frozen},
        unsaved=tensors.keys() - own.keys.values(),
        optimizer_state=state,
        hooks=loss,
        **{"tf32": _tf32(), **options},
    )


def add_objective(
    td: Client,
    job: Job,
    name: str,
    model: Any,
    loss_fn: Callable[..., Any],
    optimizer: Any,
    *,
    scheduler: Any = None,
    scheduler_every: Every = 1,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    accumulate: int | None = None,
) -> Objective:
    """Another kind of step, with its own loss and optimizer, over the model that the job was made from.

    If the job has the objective already, as a resumed one does, its optimizer's state stands.
    """
    weights, description = Weights(model), job.describe()
    _check_loss_function(loss_fn)
    shared = {entry["name"] for entry in description["frozen"]}
    computed = {entry["name"] for entry in description["computed"]}
    if unknown := sorted(
        weights.tensors.keys() - shared - computed - {entry["name"] for entry in description["tensors"]}
    ):
        raise invalid(f"the job was made from another model: it lacks {', '.join(unknown)}")
    replaced = replacements_in(description, weights)
    translated = Optimizer(optimizer, weights, replaced)
    if not translated.has_groups:
        raise Error("unsupported", "LBFGS can only be a job's first optimizer")
    trainable = {entry["name"] for entry in description["tensors"] if not entry.get("buffer")}
    if frozen := sorted(translated.trained.keys() - trainable):
        raise invalid(f"{', '.join(frozen)} did not require a gradient when the job was made")
    state = translated.state()
    schedule = _schedule(scheduler, translated, scheduler_every, accumulate, state)
    loss = _Loss(td, weights, trainable, shared, replaced, loss_fn, description["precision"], schedule)
    settings = translated.settings(
        {"clip_norm": clip_norm, "clip_value": clip_value, "accumulate": accumulate}
    )
    objective = job.objective(name, loss.training, settings, eval_fn=loss.evaluation, hooks=loss)
    if state and name not in [known["name"] for known in description["objectives"]]:
        job.load({f"optimizer/{name}/{slot}": value for slot, value in state.items()}, allow_missing=True)
    return objective


def state_dict(job: Job, checkpoint: Checkpoint = None) -> dict[str, Any]:
    """For `load_state_dict`: the weights after the steps so far, or at a checkpoint: a step or "best"."""
    description = job.describe()
    dtypes = {
        name: getattr(torch, entry["dtype"])
        for entry in description["tensors"] + description["frozen"] + description["computed"]
        for name in (entry["name"], *entry.get("aliases", ()))
    }
    plain = {
        name: job._session.upload(x).numpy() if isinstance(x, Packed) else x
        for name, x in job.arrays(checkpoint).items()
    }
    return {name: torch.tensor(array, dtype=dtypes[name]) for name, array in plain.items()}
