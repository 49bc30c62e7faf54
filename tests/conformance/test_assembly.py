"""Concatenations among other work, where the order of launches matters."""

import random
from collections.abc import Callable
from typing import Any

import pytest
import torch

import tensord

Call = Callable[..., list[Any]]


def torch_call(name: str, args: list[Any], results: int) -> list[torch.Tensor]:
    result = (getattr(torch, name, None) or getattr(torch.nn.functional, name))(*args)
    return list(result) if isinstance(result, tuple) else [result]


def tangle(call: Call, seed: int, x: Any) -> Any:
    """Cuts and joins [12, 12] tensors whose parts are ready at different times."""
    choices = random.Random(seed)

    def op(name: str, *args: object) -> Any:
        return call(name, list(args), results=1)[0]

    def part(dim: int, length: int) -> Any:
        y = choices.choice(known)
        y = choices.choice(
            [
                lambda: y,
                lambda: op("matmul", y, x) * 0.1,
                lambda: op("transpose", y, 0, 1),
                lambda: y - op("mean", y, [1], True),
                lambda: op("roll", y, [3, 1], [0, 1]),
                lambda: op("pad", y, [2, -2, -1, 1]),
            ]
        )()
        return choices.choice(call("split", [y, length, dim], results=12 // length))

    known = [x]
    for _ in range(8):
        dim = choices.randrange(2)
        lengths = choices.choice([[6, 6], [2, 4, 6], [3, 3, 3, 3], [1, 4, 1, 6]])
        known.append(op("tanh", op("cat", [part(dim, length) for length in lengths], dim)))
    return op("sum", op("stack", known, 2) * op("stack", known[::-1], 2))


@pytest.mark.parametrize("seed", range(6))
def test_tangled_parts(td: tensord.Client, seed: int) -> None:
    x = torch.randn(12, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    ours = td.tensor(x)
    total = tangle(torch_call, seed, x.requires_grad_())
    assert tangle(td.call, seed, ours).item() == pytest.approx(total.item())
    (gradient,) = td.grad(lambda y: tangle(td.call, seed, y))(ours)
    torch.testing.assert_close(torch.from_numpy(gradient.numpy()), torch.autograd.grad(total, x)[0])


def test_a_thousand_parts(td: tensord.Client) -> None:
    def reversed_rows(x: tensord.Tensor) -> tensord.Tensor:
        return td.call("stack", [td.call("unbind", [x], results=1000)[::-1]], results=1)[0]

    x = torch.arange(8000.0).reshape(1000, 8)
    ours = td.tensor(x)
    assert torch.equal(torch.from_numpy(reversed_rows(ours).numpy()), x.flip(0))
    (gradient,) = td.grad(lambda y: td.call("sum", [reversed_rows(y) * ours], results=1)[0])(ours)
    assert torch.equal(torch.from_numpy(gradient.numpy()), x.flip(0))
