"""Stands between the traced function and PyTorch, and gives it a placeholder for each real tensor.

So the user's tensors are never swapped out or written to, and a tensor is the same one however it is reached:
under a tied name, through a closure, or in a list.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import Error
from . import export

_SWITCHES = (torch.Tensor.requires_grad_, torch.Tensor.requires_grad.__set__)
_HOOKS = (torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook)


def _as_list(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


def _grad(
    outputs: Any, inputs: Any, grad_outputs: Any = None, create_graph: bool = False, **options: Any
) -> Any:
    """torch.autograd.grad, as in a gradient penalty, is the daemon's op."""
    outputs = _as_list(outputs)
    weights = [None] * len(outputs) if grad_outputs is None else _as_list(grad_outputs)
    if options.get("is_grads_batched") or any(x is not None and x.requires_grad for x in weights):
        raise Error(
            "unsupported", "torch.autograd.grad cannot take grad_outputs that are batched or need a gradient"
        )
    with torch.enable_grad():
        total = sum(
            (y if weight is None else y * weight).sum() for y, weight in zip(outputs, weights, strict=True)
        )
        slopes = export.gradients(total, _as_list(inputs))
    return tuple(slope if create_graph else slope.detach() for slope in slopes)


def _on_cpu(argument: Any) -> Any:
    is_gpu = isinstance(argument, torch.device | str) and str(argument).startswith("cuda")
    return "cpu" if is_gpu else argument


def _is_integer(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and not part.ndim and part.dtype in (torch.int32, torch.int64)


def _get_item(x: Any, key: Any) -> Any:
    """Export can index by a symbolic integer, but not by the tensor that holds it."""
    return x[tree_map_only(torch.Tensor, lambda part: part.item() if _is_integer(part) else part, key)]


def _set_item(x: Any, key: Any, value: Any) -> None:
    """Nor can it follow a gradient through a write at a symbolic place."""
    if any(map(_is_integer, tree_leaves(key))):
        positions = _get_item(torch.arange(x.numel()).view(x.shape), key)
        x.copy_(x.flatten().index_put([positions], torch.as_tensor(value, dtype=x.dtype)).view(x.shape))
    else:
        x[key] = value


def _is_zero(number: Any) -> bool:
    return isinstance(number, int | float) and number == 0


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.autograd.grad: _grad,
    torch.Tensor.data.__get__: torch.Tensor.detach,  # Export loses track of what it gives.
    torch.Tensor.data.__set__: lambda x, value: x.detach().copy_(value),
    torch.Tensor.cuda: lambda x, *args, **kwargs: x,
    torch.Tensor.to: lambda *args, **kwargs: torch.Tensor.to(*map(_on_cpu, args), **kwargs),
    torch.Tensor.__getitem__: _get_item,
    torch.Tensor.__setitem__: _set_item,
}


class Interception(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, arguments: Sequence[Any]) -> None:
        """The arguments are placeholders already, with the first numbers."""
        super().__init__()
        self.held: dict[int, Any] = {}  # Real tensors, by the number of their placeholder.
        self.placeholders: dict[int, Any] = {}  # By the id of the real tensor.
        self.hooked = False
        self._draw: Any = None  # The latest result, if that was one random number.
        self._count = len(arguments)
        # Both hold their tensors, so that no id is used again.
        self.made: dict[int, Any] = {}
        self.variable = {id(x): x for x in arguments}  # What depends on an argument or a parameter.
        self.stale: dict[int, Any] = {}  # What an earlier call made.
        self.carried: list[Any] = []  # Those of them that this call used.

    def stand_in(self, tensor: Any) -> Any:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self.placeholders:
            number = self._count + len(self.held)
            fake = export.placeholder(number, tensor.shape, tensor.dtype)
            fake.requires_grad = tensor.requires_grad
            self.held[number], self.placeholders[id(tensor)] = tensor, fake
            if tensor.requires_grad:
                self.variable[id(fake)] = fake
        return self.placeholders[id(tensor)]

    def begin_second_call(self, arguments: Sequence[Any]) -> None:
        lasting = {id(x) for x in (*arguments, *self.placeholders.values())}
        self.stale = {key: x for key, x in self.made.items() if key not in lasting}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (
            not get_proxy_mode()
        ):  # Export's own calls, as it records one that passed us by, such as from_numpy.
            return function(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(torch.Tensor, self.stand_in, (args, kwargs or {}))
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        self.carried += [x for x in operands if id(x) in self.stale]
        self._check(function, args, kwargs)
        result = self._call(function, args, kwargs)
        written = args[0] if function is torch.Tensor.__setitem__ else result
        results = {id(x): x for x in _as_list(written) if isinstance(x, torch.Tensor)}
        self.made |= results
        if any(id(x) in self.variable for x in operands):
            self.variable |= results
        return result

    def _check(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Error(
                "unsupported", 'torch.autocast is not traced: remove it, and ask for precision="bf16"'
            )
        if function in (torch.Tensor.backward, torch.autograd.backward):
            raise Error(
                "unsupported", "the function calls backward(), as only the daemon may: return the loss"
            )
        if function in _SWITCHES and any(args[0] is x for x in self.placeholders.values()):
            wanted = args[1] if len(args) > 1 else kwargs.get("requires_grad", True)
            if wanted != args[0].requires_grad:
                raise Error("unsupported", "the function sets a parameter's requires_grad: use detach()")
        self.hooked |= function in _HOOKS

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        # LayerDrop, as in BART and OPT, branches on `torch.rand([]) < rate` even when the rate is 0.
        if function is torch.Tensor.lt and args[0] is self._draw and _is_zero(args[-1]):
            return torch.tensor(False)
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        result = _SUBSTITUTES.get(function, function)(*args, **kwargs)
        self._draw = result if function is torch.rand and not result.ndim else None
        if torch._C._is_fwd_grad_enabled():
            return result
        # In inference mode or an autograd.Function, which the graph does not show as it does no_grad.
        return tree_map_only(torch.Tensor, lambda x: x if any(x is y for y in args) else x.detach(), result)
