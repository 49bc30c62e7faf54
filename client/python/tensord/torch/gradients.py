"""What PyTorch's backward pass would do, beyond differentiating the ops of the forward pass."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch


def walk(outputs: Iterable[Any]) -> tuple[list[Any], list[str]]:
    """The leaves that get a gradient, and the custom backward functions on the way to them."""
    leaves = [output for output in outputs if output.requires_grad and not output.grad_fn]
    pending = [output.grad_fn for output in outputs]
    seen = set()
    customs: dict[str, None] = {}
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            name = node._forward_cls.__name__
            hook = name == "BackwardHookFunction"
            customs["a module's backward hook" if hook else f"the autograd.Function {name}"] = None
        elif hasattr(node, "variable"):
            leaves.append(node.variable)
    return leaves, list(customs)


def hooks(model: Any) -> Iterator[str]:
    if torch.nn.modules.module._global_backward_hooks:
        yield "a global backward hook"
    for name, module in model.named_modules(prefix="model"):
        if module._backward_hooks or module._backward_pre_hooks:
            yield f"the backward hook of {name}"
    for name, parameter in model.named_parameters(prefix="model"):
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"the gradient hook of {name}"
