"""ATen ops that are not simply one of ours.

A rule takes the tape, an example of the result, and all of the op's arguments in order. Its key is the op's
name, with or without an overload. One that returns None leaves the op to PyTorch's decomposition.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from . import indexing
from .tape import Tape, Value

Rule = Callable[..., Any]

# Ops that keep the order of the elements.
RESHAPES = (
    "view view_as reshape reshape_as _unsafe_view _reshape_alias view_copy flatten unflatten ravel squeeze "
    "unsqueeze"
)
IDENTITIES = (
    "alias contiguous lift_fresh lift_fresh_copy requires_grad resolve_conj resolve_neg positive "
    "_assert_tensor_metadata"
)
CASTS = "to _to_copy type_as convert_element_type"


def _filled(tape: Tape, out: Any, value: Any) -> Value:
    if isinstance(value, Value):
        return tape.expand(tape.cast(value, out.dtype), out.shape)
    return tape.full(out.shape, value, out.dtype)


def _uniform(tape: Tape, out: Any, low: float, high: float) -> Value:
    return tape.add(tape.mul(tape.rand(out.shape, out.dtype), high - low), low)


def _normal(tape: Tape, out: Any, mean: Any, deviation: Any) -> Value:
    return tape.add(tape.mul(tape.randn(out.shape, out.dtype), deviation), mean)


def _bernoulli(tape: Tape, out: Any, chance: Any) -> Value:
    return tape.cast(tape.lt(tape.rand(out.shape), chance), out.dtype)


def _exponential(tape: Tape, out: Any, _: Value, rate: float, *rest: Any) -> Value:
    # A draw of 0 would be an infinite logit in gumbel_softmax.
    draw = tape.clamp(tape.rand(out.shape), min=2.0**-25)
    return tape.cast(tape.div(tape.log(draw), -rate), out.dtype)


def _extreme(op: str) -> Rule:
    return lambda tape, out, x: tape.call(op, 1, x)[0]


def _embedding(
    tape: Tape, out: Any, weight: Value, ids: Value, padding: int, by_frequency: bool, _: bool
) -> Any:
    rows = tape.embedding(ids, weight, None if padding < 0 else padding)
    if not by_frequency:
        return rows
    counts = tape.index_put(tape.zeros(weight.shape[:1], "int64"), [ids], tape.ones([], "int64"), True)
    shares = tape.unsqueeze(tape.index(counts, [ids]), -1)
    return tape.add(tape.detach(rows), tape.div(tape.sub(rows, tape.detach(rows)), shares))


def _convolution(tape: Tape, out: Any, x: Value, weight: Value, bias: Any, *options: Any) -> Value:
    stride, padding, dilation, transposed, extra, groups = options[:6]
    rank = len(weight.shape) - 2
    if transposed:
        return tape.call(
            f"conv_transpose{rank}d", 1, x, weight, bias, stride, padding, extra, groups, dilation
        )[0]
    return tape.call(f"conv{rank}d", 1, x, weight, bias, stride, padding, dilation, groups)[0]


def _matmul(tape: Tape, out: Any, left: Value, right: Value) -> Value:
    """An outer product stays in float32 under mixed precision, which rotary embeddings' angles need."""
    outer = min(len(left.shape), len(right.shape)) > 1 and left.shape[-1] == 1
    return tape.mul(left, right) if outer else tape.matmul(left, right)


def _like(tape: Tape, out: Any, x: Value, *_: Any) -> Value:
    """A move, or a match of another tensor's dtype: under mixed precision neither asks for float32."""
    return x if x.dtype == out.dtype else tape.cast(x, out.dtype)


def _swap_last(tape: Tape, out: Any, x: Value) -> Value:
    return tape.transpose(x, -2, -1) if len(x.shape) > 1 else x


def _upsample(mode: str) -> Rule:
    def rule(tape: Tape, out: Any, x: Value, size: Any, *rest: Any) -> Value:
        *corners, factors = rest
        return tape.interpolate(x, size, factors, mode, *corners)

    return rule


def _pad(mode: str) -> Rule:
    return lambda tape, out, x, widths, *value: tape.pad(x, widths, mode, *value)


def _adaptive_max_pool(tape: Tape, out: Any, x: Value, size: list[int]) -> Any:
    sizes = list(zip(x.shape[-len(size) :], size, strict=True))
    if any(given % wanted for given, wanted in sizes):
        return None
    return tape.call(f"max_pool{len(size)}d_with_indices", 2, x, [given // wanted for given, wanted in sizes])


def _broadcast_in_dim(tape: Tape, out: Any, x: Value, shape: list[int], dims: list[int]) -> Value:
    sizes = dict(zip(dims, x.shape, strict=True))
    return tape.expand(tape.reshape(x, [sizes.get(dim, 1) for dim in range(len(shape))]), shape)


def _with_mean(op: str) -> Rule:
    def rule(tape: Tape, out: Any, x: Value, dim: Any, correction: Any, keepdim: bool) -> list[Value]:
        spread = tape.call(op, 1, x, dim or None, 1 if correction is None else correction, keepdim)
        return [*spread, tape.mean(x, dim or None, keepdim)]

    return rule


def _weight_norm(tape: Tape, out: Any, direction: Value, length: Value, dim: int) -> Value:
    rank = len(direction.shape)
    others = [axis for axis in range(rank) if dim == -1 or axis != dim % rank]
    norm = tape.vector_norm(direction, 2, others, True) if others else tape.abs(direction)
    return tape.mul(direction, tape.div(length, norm))


def _lstm_cell(tape: Tape, out: Any, x: Value, state: list[Value], *weights: Any) -> list[Value]:
    given = [weight for weight in weights if weight]
    states = [tape.unsqueeze(part, 0) for part in state]
    results = tape.call("lstm", 3, tape.unsqueeze(x, 0), states, given, len(given) > 2, 1, 0.0, *[False] * 3)
    return [tape.squeeze(part, 0) for part in results[1:]]


def _gru_cell(tape: Tape, out: Any, x: Value, state: Value, *weights: Any) -> Value:
    given = [weight for weight in weights if weight]
    x, state = tape.unsqueeze(x, 0), tape.unsqueeze(state, 0)
    return tape.squeeze(tape.call("gru", 2, x, state, given, len(given) > 2, 1, 0.0, *[False] * 3)[1], 0)


def _gradients(tape: Tape, out: Any, output: Value, inputs: list[Value]) -> list[Value]:
    return tape.call("grad", len(inputs), output, inputs)


_GROUPS: dict[str, Rule] = {
    RESHAPES: lambda tape, out, x, *_: tape.reshape(x, out.shape),
    IDENTITIES: lambda tape, out, x, *_: x,
    CASTS: lambda tape, out, x, *_: tape.cast(x, out.dtype),
    "to.dtype_layout to.other type_as": _like,
    "t mT": _swap_last,
    "matmul mm bmm": _matmul,
    "expand expand_as broadcast_to": lambda tape, out, x, *_: tape.expand(x, out.shape),
    "broadcast_in_dim": _broadcast_in_dim,
    "item _local_scalar_dense": lambda tape, out, x: tape.detach(tape.reshape(x, [])),
    "gradients": _gradients,
    # Creation.
    "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided empty_permuted": (
        lambda tape, out, *_: _filled(tape, out, 0)
    ),
    "ones ones_like new_ones": lambda tape, out, *_: _filled(tape, out, 1),
    "full full_like fill copy": lambda tape, out, _, value, *rest: _filled(tape, out, value),
    "new_full": lambda tape, out, _, size, value, *rest: _filled(tape, out, value),
    "scalar_tensor": lambda tape, out, value, *_: _filled(tape, out, value),
    "arange.default": lambda tape, out, end, *_: tape.arange(0, end, 1, out.dtype),
    "iota": lambda tape, out, count, start, step, *_: tape.arange(
        start, start + count * step, step, out.dtype
    ),
    # Random numbers.
    "rand": lambda tape, out, *_: tape.rand(out.shape, out.dtype),
    "randn": lambda tape, out, *_: tape.randn(out.shape, out.dtype),
    "randint.default": lambda tape, out, high, *_: tape.randint(0, high, out.shape, out.dtype),
    "randint_like.default": lambda tape, out, _, high, *rest: tape.randint(0, high, out.shape, out.dtype),
    "randint_like.low_dtype": lambda tape, out, _, low, high, *rest: tape.randint(
        low, high, out.shape, out.dtype
    ),
    "uniform": lambda tape, out, _, low, high, *rest: _uniform(tape, out, low, high),
    "normal_functional": lambda tape, out, _, mean, std, *rest: _normal(tape, out, mean, std),
    # PyTorch gives the mean and the deviation no gradient.
    "normal": lambda tape, out, mean, std, *_: tape.detach(_normal(tape, out, mean, std)),
    "bernoulli.p bernoulli.float bernoulli.Tensor": lambda tape, out, _, p, *rest: _bernoulli(tape, out, p),
    "exponential": _exponential,
    # Arithmetic and reductions.
    "rsub": lambda tape, out, x, other, alpha: tape.sub(other, x, alpha),
    "exp2": lambda tape, out, x: tape.exp(tape.mul(x, math.log(2))),
    "max.default": _extreme("amax"),
    "min.default": _extreme("amin"),
    "median.default": lambda tape, out, x: tape.call("median", 2, x)[0],
    "var_mean.correction": _with_mean("var"),
    "std_mean.correction": _with_mean("std"),
    # Layers.
    "embedding": _embedding,
    "convolution _convolution": _convolution,
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": _adaptive_max_pool,
    "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec": _upsample("nearest"),
    " ".join(f"_upsample_nearest_exact{rank}d.vec" for rank in (1, 2, 3)): _upsample("nearest-exact"),
    "upsample_linear1d.vec": _upsample("linear"),
    "upsample_bilinear2d.vec": _upsample("bilinear"),
    "upsample_trilinear3d.vec": _upsample("trilinear"),
    "upsample_bicubic2d.vec": _upsample("bicubic"),
    "constant_pad_nd": _pad("constant"),
    "reflection_pad1d reflection_pad2d reflection_pad3d": _pad("reflect"),
    "replication_pad1d replication_pad2d replication_pad3d": _pad("replicate"),
    "_weight_norm": _weight_norm,
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    # Indexing.
    "index _unsafe_index": indexing.take,
    "index_put _unsafe_index_put": indexing.put,
    "select": indexing.select,
    "index_add": indexing.add,
    "masked_scatter": indexing.masked_scatter,
    "unfold": indexing.windows,
    "select_scatter": lambda tape, out, x, part, dim, index: indexing.with_selected(
        tape, x, part, dim, index
    ),
}
RULES = {key: rule for keys, rule in _GROUPS.items() for key in keys.split()}

# For a write to a view: the whole with a new part, given the view op's other arguments.
RESTORES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(
        f"{RESHAPES} {IDENTITIES} {CASTS} detach".split(),
        lambda tape, whole, part, *_: tape.reshape(part, whole.shape),
    ),
    "slice": lambda tape, whole, part, *where: tape.slice_scatter(whole, part, *where),
    "select": indexing.with_selected,
    "transpose": lambda tape, whole, part, *dims: tape.transpose(part, *dims),
}


def find_rule(name: str, overload: str, args: list[Any]) -> Rule | None:
    if name == "view" and isinstance(args[1], torch.dtype):  # It reinterprets the bits.
        return None
    return RULES.get(f"{name}.{overload}") or RULES.get(name)
