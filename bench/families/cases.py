"""Large inputs for some ops of each family. The arguments go to tensord and to PyTorch as they are."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

functional = torch.nn.functional


@dataclass(frozen=True)
class Input:
    """Standard normal floats; with `below`, integers from 0; with dtype "bool", a fair coin."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    below: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Case:
    family: str
    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # In place of PyTorch's function of the op's name. Where that gives a view, the peer makes the copy too.
    peer: Callable[..., Any] | None = None
    # False where the two may differ and both be right: random values, ties, signs.
    compared: bool = True


def floats(*shape: int, dtype: str = "float32", seed: int = 0) -> Input:
    return Input(shape, dtype, seed=seed)


def indices(below: int, *shape: int) -> Input:
    return Input(shape, "int64", below)


def add_rows(table: torch.Tensor, index: list[torch.Tensor], rows: torch.Tensor, _: bool) -> torch.Tensor:
    return table.index_add(0, index[0], rows)


@functools.cache
def lstm_layer(weight_ih: torch.Tensor, weight_hh: torch.Tensor) -> torch.nn.LSTM:
    layer = torch.nn.LSTM(weight_ih.shape[1], weight_hh.shape[1], bias=False).eval().requires_grad_(False)
    layer.load_state_dict({"weight_ih_l0": weight_ih, "weight_hh_l0": weight_hh})
    layer.flatten_parameters()
    return layer


def run_lstm(sequence: torch.Tensor, state: list[torch.Tensor], weights: list[torch.Tensor], *_: Any) -> Any:
    """Through a module, whose weights lie in one block: given them apart, cuDNN copies them at each call."""
    return lstm_layer(*weights)(sequence, tuple(state))


def on_tensors(side: int) -> list[Case]:
    """Ops on side * side elements."""
    count = side * side
    x, y, row = floats(side, side), floats(side, side, seed=1), floats(side)
    line, short = floats(count), floats(count // 10, 10)
    narrow, features = floats(count // 100, 100), floats(100)
    mask, rows, places = Input((side, side), "bool"), indices(side, side), indices(side, side, side)
    return [
        Case("Create", "full", ([side, side], 2.0)),
        Case("Create", "arange", (0, count)),
        Case("Create", "rand", ([side, side],), compared=False),
        Case("Create", "randn", ([side, side],), compared=False),
        Case("Arithmetic", "add", (x, y)),
        Case("Arithmetic", "mul", (x, row)),
        Case("Arithmetic", "pow", (x, 2)),
        Case("Arithmetic", "remainder", (x, 0.75)),
        Case("Maths", "exp", (x,)),
        Case("Maths", "erf", (x,)),
        Case("Maths", "sin", (x,)),
        Case("Logic", "lt", (x, y)),
        Case("Logic", "where", (mask, x, y)),
        Case("Activations", "relu", (x,)),
        Case("Activations", "gelu", (x,)),
        Case("Activations", "softmax", (x, 1)),
        Case("Activations", "dropout", (x, 0.1), compared=False),
        Case("Reduce, scan", "sum", (line,)),
        Case("Reduce, scan", "sum", (x, 0)),
        Case("Reduce, scan", "sum", (short, 1)),
        Case("Reduce, scan", "var", (x, 1)),
        Case("Reduce, scan", "max", (x, 1)),
        Case("Reduce, scan", "argmax", (line,)),
        Case("Reduce, scan", "cumsum", (x, 1)),
        Case("Reduce, scan", "cumsum", (line, 0), compared=False),
        Case("Reduce, scan", "cumsum", (floats(20, count // 20), 1)),
        Case("Reduce, scan", "cummax", (x, 1)),
        Case("Move", "triu", (x,)),
        Case("Move", "transpose", (x, 0, 1), peer=lambda x, *dims: x.transpose(*dims).contiguous()),
        Case("Move", "cat", ([x, y], 1)),
        Case("Move", "flip", (x, [1])),
        Case("Move", "pad", (x, [1, 1, 1, 1])),
        Case("Index", "gather", (x, 1, places)),
        Case("Index", "index_select", (x, 0, rows)),
        Case("Index", "scatter_add", (x, 1, places, y)),
        Case("Index", "scatter", (x, 1, places, y), compared=False),
        Case("Index", "scatter", (line, 0, indices(count, count), line), compared=False),
        Case("Index", "scatter_add", (line, 0, indices(count, count), line)),
        Case("Index", "scatter_add", (row, 0, indices(side, count), line)),
        Case("Index", "scatter_add", (floats(10), 0, indices(10, count), line)),
        Case("Index", "scatter_reduce", (x, 0, places, y, "amax")),
        Case("Index", "scatter_reduce", (x, 1, places, y, "prod")),
        Case("Index", "index_copy", (x, 0, rows, y), compared=False),
        Case("Index", "index_put", (x, [rows], y, True)),
        # As in an embedding's gradient: many rows are added to a few.
        Case("Index", "index_put", (floats(50, side), [indices(50, side)], y, True), peer=add_rows),
        Case("Index", "sort", (line,), compared=False),
        Case("Index", "sort", (x, 1), compared=False),
        Case("Index", "topk", (x, 10, 1), compared=False),
        Case("Sized by data", "masked_select", (x, mask)),
        Case("Sized by data", "nonzero", (mask,)),
        Case("Sized by data", "unique", (indices(side, count),)),
        Case("Sized by data", "unique", (indices(2**62, count),)),
        Case("Sized by data", "unique", (line,), {"return_inverse": True, "return_counts": True}),
        Case("Norms", "layer_norm", (x, [side], row, row)),
        Case("Norms", "layer_norm", (narrow, [100], features, features)),
        Case("Norms", "batch_norm", (narrow, None, None, features, features, True)),
        Case("Norms", "batch_norm", (x, None, None, row, row, True)),
        Case("Norms", "rms_norm", (x, [side], row)),
        Case("Losses", "cross_entropy", (x, rows)),
        Case("Losses", "mse_loss", (x, y)),
    ]


def on_layers(batch: int, width: int, half: str) -> list[Case]:
    """Layers of a model. `half` is the dtype that the device is fastest in."""
    images, channels = floats(batch, 64, 56, 56), floats(64)
    square, heads = floats(width, width), floats(batch // 8, 12, 1024, 64, dtype=half)
    state, weights = floats(1, batch, 512), [floats(2048, 512, seed=1), floats(2048, 512, seed=2)]
    return [
        Case("Linear algebra", "matmul", (square, square)),
        Case("Linear algebra", "matmul", (floats(width, width, dtype=half),) * 2),
        Case("Linear algebra", "einsum", ("bik,bjk->bij", [floats(batch, 256, 256)] * 2)),
        Case("Linear algebra", "qr", (floats(width // 4, width // 4),), compared=False),
        Case("Spatial", "conv2d", (images, floats(64, 64, 3, 3)), {"padding": 1}),
        Case(
            "Spatial",
            "conv2d",
            (floats(batch, 960, 7, 7), floats(960, 1, 3, 3)),
            {"padding": 1, "groups": 960},
        ),
        Case("Spatial", "conv2d", (images, floats(64, 1, 3, 3)), {"padding": 1, "stride": 2, "groups": 64}),
        Case("Spatial", "max_pool2d", (images, [3, 3], [2, 2], [1, 1])),
        Case("Spatial", "avg_pool2d", (images, [2, 2])),
        Case("Spatial", "interpolate", (images, [112, 112]), {"mode": "bilinear"}),
        Case("Norms", "batch_norm", (images, None, None, channels, channels, True)),
        Case("Attention", "scaled_dot_product_attention", (heads, heads, heads), {"is_causal": True}),
        Case(
            "Recurrent",
            "lstm",
            (floats(64, batch, 512), [state, state], weights, False, 1, 0.0, False, False, False),
            peer=run_lstm,
            compared=False,
        ),
    ]


def cases_for(device: str) -> list[Case]:
    if device.startswith("cuda"):
        return on_tensors(10_000) + on_layers(128, 8192, "bfloat16")
    return on_tensors(3_000) + on_layers(16, 2048, "float32")


def peer_of(case: Case) -> Callable[..., Any]:
    modules = (functional, torch, torch.linalg) if case.op != "qr" else (torch.linalg,)
    return case.peer or next(getattr(module, case.op) for module in modules if hasattr(module, case.op))
