"""Arrays as users have them go in, and come out the same."""

import math
import pickle
from typing import Any

import numpy as np
import pytest
import torch

import tensord

NUMPY_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_an_array_keeps_its_dtype(td: tensord.Client, dtype: str) -> None:
    x = td.tensor(BLOCK.astype(dtype))
    assert (x.dtype, x.shape, x.device) == (dtype, [2, 3, 4], td.device)
    np.testing.assert_array_equal(x.numpy(), BLOCK.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "data",
    [
        BLOCK.T,
        BLOCK[::-1, :, ::2],
        BLOCK.astype(">f4"),
        np.broadcast_to(BLOCK[0, 0], (5, 4)),
        BLOCK[:, :0],
        np.array(3, np.float32),
        np.float32(3),
        3.0,
        BLOCK.tolist(),
        [],
        torch.from_numpy(BLOCK).permute(2, 0, 1),
    ],
)
def test_any_layout_works(td: tensord.Client, data: Any) -> None:
    expected = np.asarray(data).astype(np.float32)
    for x in (td.tensor(data), +td.tensor(data)):
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)
        assert x.numpy().flags.writeable


def test_python_numbers_get_pytorchs_dtypes(td: tensord.Client) -> None:
    assert [td.tensor(x).dtype for x in (True, [1], [1, 2.5])] == ["bool", "int64", "float32"]
    assert td.tensor(0.1, dtype=np.float64).item() == 0.1
    assert td.tensor(torch.ones(1, requires_grad=True), dtype=torch.int8).dtype == "int8"


def test_bfloat16_rounds_as_pytorch_does(td: tensord.Client) -> None:
    values = torch.tensor(
        [1.00390625, 1.01171875, -3.4e38, math.nan, math.inf, 1e-40, *np.linspace(-9, 9, 99)]
    )
    expected = values.float().bfloat16()
    for x in (td.tensor(values.float().numpy(), dtype="bfloat16"), td.tensor(expected)):
        assert x.dtype == "bfloat16"
        np.testing.assert_array_equal(x.numpy(), expected.float().numpy(), strict=True)
    assert td.tensor(1.5, dtype="bfloat16").item() == 1.5


@pytest.mark.parametrize("count", [4, 3_000_000])
def test_the_array_is_copied_when_the_call_returns(td: tensord.Client, count: int) -> None:
    array = np.arange(count, dtype=np.int32)
    x = td.tensor(array)
    array[:] = 0
    for y in (x, x + 0):
        np.testing.assert_array_equal(y.numpy(), np.arange(count))


@pytest.mark.parametrize("count", [0, 5, 3_000_000])
def test_a_tensor_moves_between_devices(td: tensord.Client, count: int) -> None:
    (other,) = set(td.devices) - {td.device}
    source = td.tensor(np.arange(count, dtype=np.int32)) + 1
    moved = source.to(other)
    source[...] = 0
    assert (moved.device, (moved * 2).device) == (other, other)
    np.testing.assert_array_equal((moved * 2).to(td.device).numpy(), 2 * np.arange(1, count + 1))
    assert (moved + np.ones(1)).device == td.tensor(source, "int8", other).device == other
    with pytest.raises(tensord.Error, match="expected all on"):
        (moved + source).numpy()


def test_the_copy_of_a_failed_tensor_has_its_cause(td: tensord.Client) -> None:
    (other,) = set(td.devices) - {td.device}
    moved = td.ops.index_select(td.tensor([1.0]), 0, td.tensor([7])).to(other)
    for _ in range(2):
        with pytest.raises(tensord.Error, match="index_select"):
            moved.numpy()
    assert td.tensor(1).to(other).item() == 1


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([[1, 2], [3]], "ragged"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.empty(1, device="meta"), "on the CPU"),
        (np.ma.array([1]), "masked"),
        (np.zeros(2, np.uint32), "uint32"),
        ([1j], "real numbers"),
        (["a"], "real numbers"),
        ([torch.ones(1, requires_grad=True)], "cannot convert"),
        (None, "real numbers"),
        (np.zeros([1] * 9), "at most 8"),
    ],
)
def test_the_rest_is_refused_clearly(td: tensord.Client, data: Any, words: str) -> None:
    with pytest.raises(tensord.Error, match=words) as caught:
        td.tensor(data)
    assert caught.value.code == "invalid_argument"
    td.sync()


@pytest.mark.parametrize(
    ("data", "dtype"), [([1, 256], "uint8"), (-129, "int8"), ([math.nan], "int64"), (2.0**63, "int64")]
)
def test_a_python_number_must_fit(td: tensord.Client, data: Any, dtype: str) -> None:
    with pytest.raises(tensord.Error, match=f"fits {dtype}"):
        td.tensor(data, dtype)
    assert td.tensor([-(2**63), 2**63 - 1], "int64").tolist() == [-(2**63), 2**63 - 1]
    assert td.tensor(np.array([257]), "uint8").item() == 1


def test_conversions(td: tensord.Client) -> None:
    x = td.tensor([2.5])
    assert (float(x), int(x), bool(x), f"{x:.2f}", x.tolist(), len(x)) == (2.5, 2, True, "2.50", [2.5], 1)
    assert repr(x) == f"Tensor(float32[1] on {td.device})"
    assert np.asarray(x, np.float64).tolist() == [2.5]
    with pytest.raises(tensord.Error, match=r"shape \[2\]"):
        bool(td.tensor([1, 2]))
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(x)
