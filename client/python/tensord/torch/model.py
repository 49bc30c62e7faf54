"""A module and a function of it, as they were when the user handed them over."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch

from ..client import Client
from ..errors import Error, invalid
from ..tensor import Tensor
from ..trees import flatten, unflatten
from . import export, gradients, nesting
from .host import NUMBERS, Snapshot, same
from .tracing import Trace, trace


def upload(client: Client, tensor: Any) -> Tensor:
    return client.tensor(tensor.detach().cpu())


def _place(tensor: Any) -> Hashable:
    if torch.nn.parameter.is_lazy(tensor):
        raise Error("failed_precondition", "the model has a lazy module: call it once in PyTorch first")
    return tensor.data_ptr() if tensor.layout == torch.strided and not tensor.is_meta else id(tensor)


class Weights:
    """A module's parameters and buffers. A tied tensor goes by the first of its names."""

    def __init__(self, module: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise invalid(f"got a model of type {type(module).__name__}, expected a torch.nn.Module")
        self.module = module
        self.parameters: dict[str, Any] = dict(module.named_parameters())
        self.buffers: dict[str, Any] = dict(module.named_buffers())
        self.tensors = self.parameters | self.buffers
        self._places = {_place(tensor): name for name, tensor in self.tensors.items()}
        for name, tensor in self.tensors.items():
            self.refuse_alias(name, tensor)
        self._names = {id(tensor): name for name, tensor in self.tensors.items()}
        # The keys of the module's state_dict, and the name that each goes by here.
        entries = module.state_dict(keep_vars=True).items()
        self.keys = {key: self._names[id(tensor)] for key, tensor in entries if id(tensor) in self._names}

    def refuse_alias(self, name: str, tensor: Any) -> None:
        """Two tensors in the daemon share nothing, so one would miss the other's updates."""
        other = self._places.get(_place(tensor))
        if tensor.numel() and other and self.tensors[other] is not tensor:
            raise Error(
                "unsupported", f"{name} shares its memory with {other}: use that very tensor, or a clone"
            )

    def name_of(self, tensor: Any) -> str | None:
        return self._names.get(id(tensor))


class Traced:
    """`function(module, *args, **kwargs)`, traced once for each mode and set of argument types."""

    def __init__(self, weights: Weights, function: Callable[..., Any]) -> None:
        self.weights = weights
        self._function = function
        self._training = [(module, module.training) for module in weights.module.modules()]
        self._traces: dict[Hashable, Trace] = {}
        slots = [x for x in Snapshot(function, weights.module).slots if x.mentioned and x.key != "training"]
        self._frozen = [slot for slot in slots if isinstance(slot.value, NUMBERS)]
        self._tensor_slots = [slot for slot in slots if isinstance(slot.value, torch.Tensor)]
        self._versions: dict[int, tuple[str, Any, int]] = {}

    def check_unchanged(self) -> None:
        """The traces hold the values that the function's variables had."""
        changed = [slot.name for slot in self._frozen if not same(slot.value, slot.current())]
        changed += [name for name, tensor, version in self._versions.values() if tensor._version != version]
        if changed:
            raise Error(
                "failed_precondition",
                f"{changed[0]} has changed, but the daemon has the value that it had at first: "
                "pass it as an argument instead",
            )

    @contextlib.contextmanager
    def _mode(self, evaluating: bool) -> Iterator[None]:
        now = [(module, module.training) for module, _ in self._training]
        try:
            for module, training in self._training:
                module.training = training
            if evaluating:
                self.weights.module.eval()
            yield
        finally:
            for module, training in now:
                module.training = training

    def trace(
        self, args: Any, kwargs: Mapping[str, Any], evaluating: bool = False, sloped: bool = False
    ) -> tuple[Trace, list[Tensor]]:
        """The trace for such arguments, and their tensors in its order. If `sloped`, they need gradients."""
        leaves: list[Tensor] = []
        structure = flatten((args, kwargs), leaves)
        types = tuple(leaf._type() for leaf in leaves)
        module = self.weights.module

        def call(placeholders: list[Any]) -> Any:
            if sloped:  # A leaf could not be changed in place.
                placeholders = [x.clone().requires_grad_(x.is_floating_point()).clone() for x in placeholders]
            args, kwargs = nesting.rebuild(
                unflatten(structure, iter(placeholders)), lambda x: x, nesting.Fields
            )
            return self._function(module, *args, **kwargs)

        key = (evaluating, sloped, structure, types)
        with export.LOCK:
            if key not in self._traces:
                with self._mode(evaluating):
                    made = trace(call, (self._function, module), types)
                made.backward = [*gradients.hooks(module)] or made.backward
                self._watch(made)
                self._traces[key] = made
        return self._traces[key], leaves

    def _watch(self, made: Trace) -> None:
        for number, tensor in made.held.items():
            if self.weights.name_of(tensor) or id(tensor) in self._versions or tensor.is_inference():
                continue
            self.weights.refuse_alias(made.names[number], tensor)
            self._versions[id(tensor)] = made.names[number], tensor, tensor._version
            self._frozen += [slot for slot in self._tensor_slots if slot.value is tensor]


def refuse_lost_backward(made: Trace) -> None:
    if made.backward:
        raise Error(
            "unsupported",
            f"the daemon makes its own backward pass, which would not run {', '.join(made.backward)}",
        )
