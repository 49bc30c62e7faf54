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


def train(model, loss_fn, optimizer, batches, scheduler=None, every=1, clip_norm=None):
    """The usual loop. Gives each step's loss."""
    losses = []
    for step, batch in enumerate(batches, 1):

        def closure(batch=batch):
            optimizer.zero_grad()
            result = loss_fn(model, *batch)
            loss = result[0] if isinstance(result, tuple) else result
            loss.backward()
            if clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
            return loss

        losses.append(optimizer.step(closure).item())
        if scheduler and step % every == 0:
            scheduler.step()
    return losses


def assert_same_weights(job, model, tolerance=1e-5):
    ours, theirs = tensord.torch.state_dict(job), model.state_dict()
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].dtype == tensor.dtype, name
        assert_close(ours[name], tensor, tolerance, name)


def assert_trains_alike(td, model, loss_fn, optimizer, batches, tolerance=1e-5, **options):
    """The job goes first, so PyTorch would start from elsewhere if the job had touched its objects."""
    job = tensord.torch.create_job(td, model, loss_fn, optimizer, **options)
    losses = [job.step(*batch) for batch in batches]
    assert_close(list(map(float, losses)), train(model, loss_fn, optimizer, batches, **options), tolerance)
    assert_same_weights(job, model, tolerance)
    return job


def squared_error(model, x, y):
    return torch.nn.functional.mse_loss(model(x), y)


def perceptron():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


def random_batches(count, rows=5):
    return [(torch.randn(rows, 3), torch.randn(rows, 2)) for _ in range(count)]
