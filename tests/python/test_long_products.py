"""Matmuls that are long enough to be cut along k as well as across the result."""

import numpy as np
import pytest

import tensord


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("m", "n", "k"), [(2048, 4096, 1096), (256, 256, 131_208)])
def test_every_part_of_the_sum_counts_once(td: tensord.Client, m: int, n: int, k: int, dtype: str) -> None:
    """Sums of -1, 0 and 1 are exact, so the product must act on any vector as its factors do."""
    random = np.random.default_rng(0)
    x, weight, bias = (random.integers(-1, 2, shape, np.int8) for shape in [(m, k), (n, k), n])
    product = td.ops.linear(*(td.ops.cast(td.tensor(array), dtype) for array in (x, weight, bias))).numpy()
    probe = random.integers(1, 100, n).astype(np.int32)
    expected = np.einsum("mk,k->m", x, np.einsum("nk,n->k", weight, probe)) + bias @ probe
    np.testing.assert_array_equal(product.astype(np.float64) @ probe, expected)
