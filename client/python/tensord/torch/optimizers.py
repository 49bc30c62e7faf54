"""A torch.optim optimizer as the daemon's settings and state. The optimizer is only read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..errors import Error, invalid
from .model import Weights

# For some of a model's parameters: the job's that are trained in its place, which may be none.
Replacements = Mapping[str, Sequence[str]]


class Kind(NamedTuple):
    name: str
    hyperparameters: tuple[str, ...]
    switches: tuple[str, ...] = ("maximize",)


_ADAM = ("lr", "beta1", "beta2", "eps", "weight_decay"), ("maximize", "amsgrad")
_KINDS = {
    torch.optim.SGD: Kind("sgd", ("lr", "momentum", "dampening", "weight_decay"), ("maximize", "nesterov")),
    torch.optim.Adam: Kind("adam", *_ADAM),
    torch.optim.AdamW: Kind("adamw", *_ADAM),
    torch.optim.Adagrad: Kind(
        "adagrad", ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
    ),
    torch.optim.Adadelta: Kind("adadelta", ("lr", "rho", "eps", "weight_decay")),
    torch.optim.RMSprop: Kind(
        "rmsprop", ("lr", "alpha", "eps", "weight_decay", "momentum"), ("maximize", "centered")
    ),
    torch.optim.LBFGS: Kind(
        "lbfgs",
        ("lr", "tolerance_grad", "tolerance_change"),
        ("max_iter", "max_eval", "history_size", "line_search_fn"),
    ),
}


def _kind_of(optimizer: Any) -> Kind:
    if isinstance(optimizer, type):
        name = optimizer.__name__
        raise invalid(f"got the class {name}, expected an optimizer such as {name}(model.parameters())")
    # A subclass may step in any way.
    if type(optimizer) not in _KINDS:
        known = ", ".join(kind.__name__ for kind in _KINDS)
        raise Error("unsupported", f"got the optimizer {type(optimizer).__name__}, expected one of {known}")
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise Error("unsupported", "the optimizer has a step hook, which the daemon would not run")
    decoupled = {group.get("decoupled_weight_decay", False) for group in optimizer.param_groups}
    if len(decoupled) > 1:
        raise Error("unsupported", "the optimizer's groups differ in decoupled_weight_decay")
    return _KINDS[torch.optim.AdamW if decoupled.pop() else type(optimizer)]


def hyperparameters(kind: Kind, group: Mapping[str, Any]) -> dict[str, float]:
    betas = dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
    return {name: float(betas[name] if name in betas else group[name]) for name in kind.hyperparameters}


class Optimizer:
    """The daemon's groups are the optimizer's, in order, and then a frozen one for all other parameters."""

    def __init__(self, optimizer: Any, weights: Weights, replaced: Replacements) -> None:
        self.kind = _kind_of(optimizer)
        self.original = optimizer
        self._groups = [dict(self._trained(group, weights, replaced)) for group in optimizer.param_groups]
        self.trained = {name: parameter for group in self._groups for name, parameter in group.items()}
        if not self.trained:
            cause = "is reparameterized or in also_train" if replaced else "requires a gradient"
            raise invalid(f"none of the optimizer's parameters {cause}")

    @staticmethod
    def _trained(
        group: Mapping[str, Any], weights: Weights, replaced: Replacements
    ) -> Iterator[tuple[str, Any]]:
        """A part has no tensor in PyTorch, and so no state."""
        for parameter in group["params"]:
            name = weights.name_of(parameter)
            if name not in weights.parameters:
                raise invalid(
                    f"the optimizer has a tensor of shape {list(parameter.shape)} that is no parameter of "
                    "the model: put all that is trained in one module, such as an nn.ModuleDict"
                )
            for trained in replaced.get(name, [name] if parameter.requires_grad else []):
                yield trained, parameter if trained == name else None

    @property
    def has_groups(self) -> bool:
        return self.kind.name != "lbfgs"

    def settings(self, extra: Mapping[str, object]) -> dict[str, object]:
        given = [
            hyperparameters(self.kind, group) | {name: group[name] for name in self.kind.switches}
            for group in self.original.param_groups
        ]
        settings = {"kind": self.kind.name, **given[0], **extra}
        if self.has_groups:
            groups = [{"match": list(names), **own} for names, own in zip(self._groups, given, strict=True)]
            settings["groups"] = [*groups, {"match": ["*"], "frozen": True}]
        return {key: value for key, value in settings.items() if value is not None}

    def state(self) -> dict[str, Any]:
        """As `Client.create_job` takes it. Empty before the optimizer's first step."""
        states = {name: self.original.state.get(parameter) for name, parameter in self.trained.items()}
        # SGD keeps no count, and its first step differs only by having no buffer.
        counts = {name: int(state.get("step", 1)) for name, state in states.items() if state}
        counts = {name: count for name, count in counts.items() if count}
        if not counts:
            return {}
        if new := [name for name, parameter in self.trained.items() if parameter is None]:
            raise Error(
                "unsupported", f"the optimizer has taken steps, but none for the new {new[0]}: make a new one"
            )
        if not self.has_groups:
            raise Error("unsupported", "an LBFGS optimizer's history cannot be carried over: make a new one")
        fewest, most = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        if counts[fewest] != counts[most]:
            raise Error(
                "unsupported",
                f"the optimizer has taken {counts[fewest]} steps for {fewest} and {counts[most]} for {most}, "
                "and the daemon keeps one count for all",
            )
        slots = {
            f"{slot}/{name}": value.detach().cpu()
            for name, state in states.items()
            for slot, value in (state or {}).items()
            if slot != "step" and isinstance(value, torch.Tensor)
        }
        return {**slots, "updates": torch.tensor(counts[most])}
