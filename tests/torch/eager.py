"""Comparisons with eager PyTorch, which always runs on the CPU."""

import copy

import numpy as np
import torch

import tensord.torch


def assert_close(actual, expected, tolerance=1e-5, label=""):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    actual = np.asarray(actual)
    assert actual.shape == expected.shape, label
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=label)


def assert_same_function(td, function, *inputs, model=None):
    """The results of `function(model, *inputs)`, and the gradients of a random mixture of them."""
    model = model or torch.nn.Identity()
    program = tensord.torch.program(td, model, function)
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    expected = function(copy.deepcopy(model), *leaves)
    for index, (ours, theirs) in enumerate(zip(program(*inputs), expected, strict=True)):
        assert ours.dtype == str(theirs.dtype).removeprefix("torch."), f"result {index}"
        assert_close(ours, theirs, label=f"result {index}")
    weights = [torch.randn(y.shape) for y in expected]
    sum((y * weight).sum() for y, weight in zip(expected, weights, strict=True)).backward()

    def mixture(*inputs):
        return sum(
            td.ops.sum(y * weight.numpy()) for y, weight in zip(program(*inputs), weights, strict=True)
        )

    for index, (slope, leaf) in enumerate(zip(td.grad(mixture)(*inputs), leaves, strict=True)):
        if leaf.requires_grad:
            assert_close(
                slope, torch.zeros_like(leaf) if leaf.grad is None else leaf.grad, 1e-4, f"input {index}"
            )
