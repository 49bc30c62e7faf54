"""Names the mistakes in a user's loss function or transform that Python would word badly, or let pass."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from .errors import Error, invalid
from .tensor import Tensor
from .trees import flatten

ADVICE = "a transform gets the daemon's tensors, so write it with operators, td.ops and tensord.transforms"


def check_takes(function: Callable[..., Any], role: str, first: str | None, parts: Sequence[object]) -> None:
    """That it can be called with the parts of a batch, after the argument that `first` describes."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Some builtins have none.
        return
    try:
        signature.bind(*([first] if first else []), *parts)
    except TypeError:
        gets = f"a batch of {len(parts)} part{'s' * (len(parts) != 1)}"
        if len(parts) == 1 and isinstance(parts[0], list | tuple):
            gets += f", a {type(parts[0]).__name__}"
        raise invalid(
            f"the {role} takes ({', '.join(signature.parameters)}), "
            f"but gets {f'{first} and ' if first else ''}{gets}"
        ) from None


def _refuse_torchvision(module: object, arguments: tuple[object, ...]) -> None:
    """Its transforms hand back, unchanged, whatever is not a tensor of PyTorch's."""
    if any(kind.__module__.startswith("torchvision.") for kind in type(module).__mro__):
        leaves: list[object] = []
        flatten(arguments, leaves)
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            raise Error("unsupported", f"torchvision's {type(module).__name__} cannot be used: {ADVICE}")


def call_transform(transform: Callable[..., Any], parts: Sequence[object]) -> Any:
    check_takes(transform, "transform", None, parts)
    with ExitStack() as hooks:
        if sys.modules.get("torchvision"):
            modules = sys.modules["torch"].nn.modules.module
            hooks.enter_context(modules.register_module_forward_pre_hook(_refuse_torchvision))
        try:
            return transform(*parts)
        except (AttributeError, TypeError) as failure:
            # PyTorch's own words are "must be Tensor, not Tensor".
            if "Tensor" not in str(failure):
                raise
            raise invalid(f"{ADVICE}: {failure}") from failure
