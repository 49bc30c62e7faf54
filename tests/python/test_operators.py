"""Operators and indexing give what NumPy's do, and td.ops mirrors the op table."""

import inspect
import operator
from typing import Any

import numpy as np
import pytest

import tensord

BLOCK = np.arange(120).reshape(2, 3, 4, 5)
BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le gt ge eq ne"
KEYS = [
    np.s_[1],
    np.s_[-1, 2, -3, 4],
    np.s_[()],
    np.s_[:],
    np.s_[:, 1:, :-1, ::2],
    np.s_[::-1, 2:0:-1, ::-3, -2::-2],
    np.s_[5:, 2:1, 0:3:-1, -9:9],
    np.s_[:, :: 10**30],
    np.s_[None, ..., None, 2],
    np.s_[..., np.int32(1), :],
    np.s_[[1, 0, -1]],
    np.s_[[]],
    np.s_[:, [[0], [2]], [1, 3]],
    np.s_[:, [0, 2], :, [1, 3]],
    np.s_[:, 1, :, [1, 3]],
    np.s_[:, 1, [0, 3]],
    np.s_[:, [0, 1], None, [1, 3]],
    np.s_[..., np.array([4, 0], np.uint8)],
    np.s_[BLOCK % 7 == 0],
    np.s_[BLOCK < 0],
    np.s_[:, BLOCK[0, :, :, 0] > 20, ::-1],
    np.s_[[True, False], :, [2]],
    np.s_[True],
    np.s_[0, False],
]


@pytest.mark.parametrize("name", BINARY.split())
def test_a_binary_operator(td: tensord.Client, name: str) -> None:
    function, a, b = getattr(operator, name), np.array([[7, 2], [3, 4]]), np.array([[1, 2], [5, 3]])
    pairs = [(td.tensor(a), td.tensor(b)), (a, td.tensor(b)), (td.tensor(a), b)]
    for left, right in pairs:
        np.testing.assert_allclose(function(left, right).numpy(), function(a, b), rtol=1e-6)
    if name != "matmul":
        np.testing.assert_allclose(function(3, td.tensor(b)).numpy(), function(3, b), rtol=1e-6)
        np.testing.assert_allclose(function(td.tensor(a), np.int64(3)).numpy(), function(a, 3), rtol=1e-6)


def test_the_other_operators(td: tensord.Client) -> None:
    x = td.tensor([[1, -2]])
    assert [y.tolist() for y in (-x, +x, abs(x), ~x)] == [[[-1, 2]], [[1, -2]], [[1, 2]], [[-2, 1]]]
    assert x.T.shape == x.reshape(2, 1).shape == x.reshape([-1, 1]).shape == [2, 1]
    assert [row.tolist() for row in x.T] == [[1], [-2]]
    assert x != "text"
    with pytest.raises(TypeError):
        x + None


@pytest.mark.parametrize("key", KEYS)
def test_indexing(td: tensord.Client, key: Any) -> None:
    np.testing.assert_array_equal(td.tensor(BLOCK)[key].numpy(), BLOCK[key], strict=True)


@pytest.mark.parametrize("key", KEYS)
def test_assigning_to_an_index(td: tensord.Client, key: Any) -> None:
    x, expected = td.tensor(BLOCK), BLOCK.copy()
    earlier = x[:]
    x[key] = expected[key] = -BLOCK[key] - 1
    np.testing.assert_array_equal(x.numpy(), expected)
    x[key] = expected[key] = 7
    np.testing.assert_array_equal(x.numpy(), expected)
    np.testing.assert_array_equal(earlier.numpy(), BLOCK)


def test_tensors_index_and_gradients_flow(td: tensord.Client) -> None:
    x = td.tensor([1.0, -2.0, 3.0])
    assert x[x > 0].tolist() == [1, 3]
    (dx,) = td.grad(lambda a: td.ops.sum(a[::-1][td.tensor([0, 0, 2])]))(x)
    assert dx.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "key", [2, -3, (0, 0, 0, 0, 0), (..., ...), 0.5, "a", np.s_[::0], np.s_[0.5:], [True], [9]]
)
def test_a_wrong_index_is_refused(td: tensord.Client, key: Any) -> None:
    with pytest.raises(tensord.Error) as caught:
        td.tensor(BLOCK)[key].numpy()
    assert caught.value.code == "invalid_argument"
    td.sync()


def test_each_op_has_its_signature_and_help(td: tensord.Client, op_table: dict[str, Any]) -> None:
    for name, entry in op_table.items():
        method = getattr(td.ops, name)
        ours = [key.removesuffix("_") for key in inspect.signature(method).parameters if key != "device"]
        assert ours == [parameter["name"] for parameter in entry["parameters"]]
        assert method.__doc__.split() == entry["summary"].split()


def test_results_come_as_pytorchs_do(td: tensord.Client) -> None:
    x = td.tensor([[1.0, 5.0, 2.0]])
    values, indices = best = td.ops.max(x, dim=1)
    assert (values.item(), indices.item(), best.indices.item()) == (5, 1, 1)
    assert [part.shape for part in td.ops.chunk(x, 2, dim=1)] == [[1, 2], [1, 1]]
    assert [part.item() for part in td.program(lambda a: td.ops.unbind(a, 1))(x)] == [1, 5, 2]
    assert td.ops.zeros((2, np.int64(3)), dtype=np.int8, device=td.devices[1]).device == td.devices[1]
