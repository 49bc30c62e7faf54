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
    pairs = [(td.tensor(a), td.tensor(b)), (a, td.tensor(b)), (td.tensor(a), b), (td.tensor(a), b.tolist())]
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
    assert (1 in x, 2 in x, "abc"[td.tensor(2)]) == (True, False, "c")
    assert (td.tensor([0.1], "float64") == [0.1]).tolist() == [True]
    assert [x.to(dtype).dtype for dtype in ("float16", np.int8)] == ["float16", "int8"]
    assert np.arange(5)[td.tensor([3, 1])].tolist() == [3, 1]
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


@pytest.mark.parametrize("key", [..., 0, np.s_[:, 1:], [1, 0]])
def test_an_assigned_value_may_have_spare_dimensions(td: tensord.Client, key: Any) -> None:
    x, expected = td.tensor(BLOCK), BLOCK.copy()
    x[key] = expected[key] = np.arange(5).reshape(1, 1, 1, 1, 1, 5)
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize(
    ("key", "value"), [(0, [1, 2]), (..., [1, 2]), ([9], 1), (0, 300), (0, float("nan")), (0, "a")]
)
def test_a_wrong_assignment_changes_nothing(td: tensord.Client, key: Any, value: Any) -> None:
    x = td.tensor(BLOCK, "uint8")
    with pytest.raises(tensord.Error) as caught:
        x[key] = value
        td.sync()
    assert caught.value.code == "invalid_argument"
    np.testing.assert_array_equal(x.numpy(), BLOCK)


def test_a_program_assigns_to_what_it_computed(td: tensord.Client) -> None:
    def edit(a: Any) -> Any:
        b = a * a
        b[0, 1:] = a[1, :2]
        b[b > 30] = -1
        return b

    x = td.tensor([[1.0, 2, 3], [4, 5, 6]])
    assert td.program(edit)(x).tolist() == edit(x).tolist() == [[1, 4, 5], [16, 25, -1]]
    assert td.grad(lambda a: td.ops.sum(edit(a)))(x)[0].tolist() == [[2, 0, 0], [9, 11, 0]]
    for wrapper in (td.program, td.grad):
        with pytest.raises(tensord.Error, match="its argument"):
            wrapper(lambda a: a.__setitem__(0, 1))(x)


def test_a_mask_chooses_whole_slices_for_a_number(td: tensord.Client) -> None:
    x, expected, mask = td.tensor(BLOCK), BLOCK.copy(), BLOCK[:, :, 0, 0] % 40 == 0
    x[td.tensor(mask)] = expected[mask] = -1
    np.testing.assert_array_equal(x.numpy(), expected)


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
    assert [op(x).item() for op in (td.ops.max, td.ops.min, td.ops.median)] == [5, 1, 2]
    assert td.ops.unique(x).tolist() == [1, 2, 5]
    assert td.ops.unique(x, return_counts=True)._fields == ("values", "counts")
    assert td.ops.unique(x, True, True, True).inverse.tolist() == [[0, 2, 1]]
    assert td.ops.einsum("ij,kj", x, x).item() == td.ops.einsum("ij,kj", [x, x]).item() == 30
    assert td.program(td.ops.cast)(x, np.float16).dtype == "float16"
    assert [part.shape for part in td.ops.chunk(x, 2, dim=1)] == [[1, 2], [1, 1]]
    assert [part.item() for part in td.program(lambda a: td.ops.unbind(a, 1))(x)] == [1, 5, 2]
    assert td.ops.zeros((2, np.int64(3)), dtype=np.int8, device=td.devices[1]).device == td.devices[1]
