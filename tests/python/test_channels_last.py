"""Images that lie with their channels last, as a GPU's convolutions leave them, give PyTorch's results."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch

import tensord


class TorchOps:
    """PyTorch, with the spelling of `td.ops`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.nn.functional, name, None) or getattr(torch, name)


def residual(ops: Any, x: Any, y: Any) -> Any:
    return ops.relu(ops.batch_norm(x, None, None, training=True) + y)


def with_indices(ops: Any, x: Any, y: Any) -> Any:
    values, indices = ops.max_pool2d_with_indices(x * y, 3, 2, 1)
    return values * indices


def gated(ops: Any, x: Any, y: Any) -> Any:
    return ops.tanh(x) * ops.sigmoid(ops.adaptive_avg_pool2d(x * y, 1))


LAYERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "residual": residual,
    "gated": gated,
    "with_indices": with_indices,
    "max_pool": lambda ops, x, y: ops.max_pool2d(residual(ops, x, y), 3, 2, 1),
    "wide_max_pool": lambda ops, x, y: ops.max_pool2d(x + y, [2, 10], 1, [1, 4]),
    "avg_pool": lambda ops, x, y: ops.avg_pool2d(x * y, 3, 2, 1),
    "interpolate": lambda ops, x, y: ops.interpolate(x * y, [9, 5], mode="bilinear"),
    "group_norm": lambda ops, x, y: ops.group_norm(x * y, 2) * x,
    "layer_norm": lambda ops, x, y: ops.layer_norm(x * y, [4, 6, 7]),
    "cat": lambda ops, x, y: ops.max_pool2d(ops.tanh(ops.cat([x, x * y], 1)), 2),
    "pad": lambda ops, x, y: ops.avg_pool2d(ops.pad(x * y, [1, 2, 0, 1]), 2),
    "slice": lambda ops, x, y: (x * y)[:, 1:3, ::2] * 2,
    "partial_sum": lambda ops, x, y: ops.sum(x * y, [2], True) * y,
    "softmax": lambda ops, x, y: ops.softmax(x * y, 1),
}


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]], ids=["out_first", "out_last"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients(td: tensord.Client, name: str, order: list[int]) -> None:
    def layer(ops: Any, x: Any, y: Any) -> Any:
        moved = [ops.permute(image, [0, 3, 1, 2]) for image in (x, y)]
        return ops.permute(LAYERS[name](ops, *moved), order)

    images = np.random.default_rng(0).normal(size=(2, 3, 6, 7, 4))
    theirs = [torch.tensor(image, requires_grad=True) for image in images]
    expected = layer(TorchOps(), *theirs)
    weights = np.random.default_rng(1).normal(size=expected.shape)
    gradients = torch.autograd.grad(expected, theirs, torch.tensor(weights))

    actual = td.program(lambda x, y: layer(td.ops, x, y))(*images)
    np.testing.assert_allclose(actual.numpy(), expected.detach(), atol=1e-9)
    weighed = td.tensor(weights)
    ours = td.grad(lambda x, y: td.ops.sum(layer(td.ops, x, y) * weighed))(*images)
    np.testing.assert_allclose([gradient.numpy() for gradient in ours], np.stack(gradients), atol=1e-9)


@pytest.mark.parametrize("outlier", [0, 2048, 4096])
def test_batch_statistics_survive_a_large_mean_and_an_outlier(td: tensord.Client, outlier: int) -> None:
    x = np.random.default_rng(0).normal(1e4, 1, size=(4097, 2)).astype(np.float32)
    x[outlier] = 1.1e4
    mean, variance = td.tensor(np.zeros(2, np.float32)), td.tensor(np.zeros(2, np.float32))
    td.ops.batch_norm(td.tensor(x), mean, variance, training=True, momentum=1.0)
    np.testing.assert_allclose(mean.numpy(), x.mean(0, np.float64), rtol=2e-7)
    np.testing.assert_allclose(variance.numpy(), x.var(0, np.float64, ddof=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding"),
    [
        ([8, 3, 64, 65], [7, 7], [2, 2], [3, 3]),
        ([48, 1, 44, 44], [4, 3], [3, 3], [0, 1]),
        ([9, 2, 32, 64], [3, 2], [1, 2], [1, 0]),
        ([4, 3, 8, 34, 34], [3, 4, 4], [1, 2, 2], [1, 1, 1]),
    ],
)
def test_a_strided_convolution_of_few_channels(
    td: tensord.Client, image: list[int], kernel: list[int], stride: list[int], padding: list[int]
) -> None:
    """A GPU folds its strides into its channels. Sparse whole numbers keep every sum exact in float16."""
    name, random = f"conv{len(kernel)}d", np.random.default_rng(0)

    def sparse(shape: Any) -> torch.Tensor:
        return torch.tensor(random.choice([-1, 0, 1], shape, p=[0.1, 0.8, 0.1]), dtype=torch.float32)

    x, weight = sparse(image).requires_grad_(), sparse([8, image[1], *kernel]).requires_grad_()
    expected = getattr(TorchOps(), name)(x, weight, None, stride, padding)
    g = sparse(expected.shape)
    ours = [td.tensor(tensor.detach().half()) for tensor in (x, weight, g)]

    def convolve(x: tensord.Tensor, weight: tensord.Tensor) -> Any:
        return getattr(td.ops, name)(x, weight, None, stride, padding)

    actual = [convolve(*ours[:2]), *td.grad(lambda x, w: td.ops.sum(convolve(x, w) * ours[2]))(*ours[:2])]
    for mine, theirs in zip(actual, [expected, *torch.autograd.grad(expected, [x, weight], g)], strict=True):
        np.testing.assert_array_equal(mine.numpy(), theirs.detach())
