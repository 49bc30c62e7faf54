"""Rules that recognise spelled-out layers keep the results and gradients, and decline look-alikes."""

import math
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import tensord

SLOPE = math.sqrt(2 / math.pi)


def attention(ops: Any, *tensors: Any, **options: Any) -> Any:
    home = torch.nn.functional if ops is torch else ops
    return home.scaled_dot_product_attention(*tensors, **options)


def repeat(ops: Any, x: Any, dim: int = 2, times: int = 2) -> Any:
    batch, heads, tokens, width = x.shape
    shape = [*x.shape[:dim], times, *x.shape[dim:]]
    x = ops.unsqueeze(x, dim)
    x = x.expand(shape) if ops is torch else ops.expand(x, shape)
    return ops.reshape(x, [batch, heads * times, tokens, width])


def rotate(ops: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    return ops.cat([-x[..., half:], x[..., :half]], -1)


def gelu(ops: Any, x: Any, y: Any = None, bend: float = 0.044715) -> Any:
    return 0.5 * x * (1.0 + ops.tanh(SLOPE * ((x if y is None else y) + bend * ops.pow(x, 3.0))))


CASES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "gelu_new": lambda ops, x, _: gelu(ops, x),
    "gelu of a product": lambda ops, x, y: gelu(ops, x * y),
    "gelu_fast": lambda ops, x, _: 0.5 * x * (1.0 + ops.tanh(x * SLOPE * (1.0 + 0.044715 * x * x))),
    "gelu_python": lambda ops, x, _: x * 0.5 * (1.0 + ops.erf(x / math.sqrt(2))),
    "gelu with another number": lambda ops, x, _: gelu(ops, x, bend=0.0447150001),
    "gelu with two variables": gelu,
    "gelu with a detached part": lambda ops, x, _: gelu(ops, x, ops.detach(x)),
    "rotate_half": lambda ops, x, y: rotate(ops, x) * y,
    "rotate_half of a transpose": lambda ops, x, _: rotate(ops, ops.transpose(x, 1, 3)),
    "rotate_half of an odd width": lambda ops, x, _: rotate(ops, x[..., :7]),
    "halves of two tensors": lambda ops, x, y: ops.cat([-x[..., 4:], y[..., :4]], -1),
    "halves in order": lambda ops, x, _: ops.cat([-x[..., :4], x[..., 4:]], -1),
    "halves along another dimension": lambda ops, x, _: ops.cat([-x[..., 4:], x[..., :4]], 2),
    "repeat_kv": lambda ops, x, y: attention(
        ops, x, repeat(ops, y[:, :2]), repeat(ops, y[:, 2:]), is_causal=True
    ),
    "one head of keys": lambda ops, x, y: attention(ops, x, *[repeat(ops, y[:, :1], times=4)] * 2),
    "tiled heads": lambda ops, x, y: attention(ops, x, *[repeat(ops, y[:, :2], dim=1)] * 2),
    "repeated tokens": lambda ops, x, y: attention(ops, x, *[repeat(ops, y[:, :2], dim=3)] * 2),
    "one head of queries": lambda ops, x, y: attention(ops, x[:, :1], *[repeat(ops, y[:, :2])] * 2),
    "only the keys repeated": lambda ops, x, y: attention(ops, x, repeat(ops, y[:, :2]), y),
}


def draw(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1), dtype=torch.float64)


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_pytorchs(td: tensord.Client, name: str) -> None:
    def results(*inputs: Any) -> list[Any]:
        output = CASES[name](td.ops, *inputs)
        return [output, *td.ops.grad(td.ops.sum(td.ops.sin(output)), inputs)]

    inputs = list(draw(2, 2, 4, 6, 8))
    ours = td.program(results)(*inputs)
    output = CASES[name](torch, *(x.requires_grad_() for x in inputs))
    theirs = [output, *torch.autograd.grad(output.sin().sum(), inputs, materialize_grads=True)]
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got.numpy(), expected.detach(), rtol=0, atol=1e-12)


def test_a_value_that_a_rule_bypasses_has_its_gradient(td: tensord.Client) -> None:
    def gradient(x: Any) -> Any:
        negated = -x[..., 4:]
        return td.ops.grad(td.ops.sum(td.ops.cat([negated, x[..., :4]], -1) * x), [negated])[0]

    x = draw(3, 8)
    np.testing.assert_array_equal(td.program(gradient)(x).numpy(), x[..., :4])


def layer(client: tensord.Client) -> list[np.ndarray]:
    """Work for the rules that need a half type, or random numbers."""
    ops = client.ops

    def results(x: Any, weight: Any, bias: Any, table: Any) -> list[Any]:
        packed = ops.reshape(gelu(ops, ops.linear(x, weight, bias)), [8, 64, 8, 8])
        query, key, value = (ops.transpose(packed[:, :, a:b], 1, 2) for a, b in [(0, 4), (4, 6), (6, 8)])
        tensors = rotate(ops, query), repeat(ops, key), repeat(ops, value)
        mixed = attention(ops, *tensors) + attention(ops, *tensors, dropout_p=0.5)
        logits = ops.linear(ops.reshape(mixed, [512, 32]), table)
        loss = ops.cross_entropy(logits, ops.arange(512))
        return [ops.cast(logits, "float32"), *ops.grad(loss, [x, weight, bias, table])]

    client.seed(1)
    inputs = [draw(*shape).float() / 3 for shape in [(512, 16), (64, 16), (64,), (513, 32)]]
    return [result.numpy() for result in client.program(results, precision="bf16")(*inputs)]


def test_mixed_precision_agrees_with_every_rule_off(td: tensord.Client, build: Path, device: str) -> None:
    binary = build / "bin/tensord"
    listed = subprocess.run([binary, "--list-fusions"], capture_output=True, text=True, check=True).stdout
    flags = [f"--disable-fusion={line.split()[0]}" for line in listed.splitlines()]
    flags += [f"--cache-dir={build / 'test-cache'}", "--cpu-threads=2"]
    with tensord.local(binary=binary, device=device, flags=flags) as plain:
        for got, expected in zip(layer(td), layer(plain), strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=0.03 * np.abs(expected).max())
