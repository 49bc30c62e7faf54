"""ATen ops that are ops of ours, which have PyTorch's names and arguments. Their schemas are the table."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from ..ops import Ops
from .tape import Value, find_nested

# Where ATen's name is not the one that PyTorch shows its users.
_OPS = {
    **dict.fromkeys(["mv", "dot"], "matmul"),
    **dict.fromkeys(["clamp_min", "clamp_max", "clip"], "clamp"),
    **dict.fromkeys(["split_with_sizes", "unsafe_split"], "split"),
    **{f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_log_softmax": "log_softmax",
    "_softmax": "softmax",
    "col2im": "fold",
    "cross_entropy_loss": "cross_entropy",
    "im2col": "unfold",
    "linalg_qr": "qr",
    "linalg_vector_norm": "vector_norm",
    "log_sigmoid": "logsigmoid",
    "nll_loss_nd": "nll_loss",
    "repeat": "tile",
    "sgn": "sign",
}
_PARAMETERS = {
    "self": ("input", "x"),
    "mat2": ("other",),
    "vec": ("other",),
    "tensor": ("other",),
    "value": ("src",),
    "train": ("training",),
    "tensors": ("operands",),
    "repeats": ("dims",),
    "split_size": ("split_size_or_sections",),
    "split_sizes": ("split_size_or_sections",),
}
# These say where or how PyTorch computes, not what.
_IGNORED = {
    *("layout", "device", "pin_memory", "memory_format", "generator", "implicit", "path"),
    *("cudnn_enable", "cudnn_enabled", "half_to_float", "sparse_grad"),
}
_REDUCTIONS = ("none", "mean", "sum")


@functools.cache
def _parameters(op: str) -> Mapping[str, inspect.Parameter]:
    method = None if op.startswith("_") else getattr(Ops, op, None)
    parameters = dict(inspect.signature(method).parameters) if method else {}
    parameters.pop("self", None)
    return parameters


def _convert(name: str, value: Any) -> Any:
    if name == "reduction":
        return _REDUCTIONS[value]
    return None if name in ("stride", "dim", "dims") and value == [] else value


def match(name: str, schema: Any, args: list[Any]) -> tuple[str, dict[str, Any]] | None:
    """Our op and its arguments, if it takes each argument that is not at its default."""
    op = _OPS.get(name, name)
    parameters = _parameters(op)
    kwargs = {}
    for argument, given in zip(schema.arguments, args, strict=True):
        if argument.name in _IGNORED:
            continue
        names = (argument.name, *_PARAMETERS.get(argument.name, ()))
        ours = next((parameters[name] for name in names if name in parameters), None)
        value = _convert(argument.name, given)
        if not ours:
            if not argument.has_default_value() or given != argument.default_value:
                return None
        elif find_nested(Value, value) and "Tensor" not in str(ours.annotation):
            return None
        elif ours.default is ours.empty:
            kwargs[ours.name] = given if value is None else value
        elif value is not None:
            kwargs[ours.name] = value
    complete = all(name in kwargs or ours.default is not ours.empty for name, ours in parameters.items())
    return (op, kwargs) if parameters and complete else None
