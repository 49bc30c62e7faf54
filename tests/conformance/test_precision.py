"""Mixed precision, against the casts that PyTorch's autocast makes on a GPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensord

HALVES = [("bf16", "bfloat16"), ("fp16", "float16")]


@pytest.mark.parametrize(("precision", "half"), HALVES)
def test_each_class_of_op_gives_its_dtype(td, precision, half):
    def dtypes(x, wide, ids):
        low = x @ x
        return {
            half: [low, td.ops.relu(low), low * 2, td.ops.einsum("ij,jk", [x, low])],
            "float32": [td.ops.exp(low), td.ops.softmax(low, 1), low + x, td.ops.add_n([low, x])],
            "float64": [wide @ wide, td.ops.sum(wide)],
            "int64": [ids @ ids, td.ops.sum(ids)],
        }

    ones = np.ones((2, 2))
    results = td.program(dtypes, precision=precision)(ones.astype("float32"), ones, ones.astype("int64"))
    for dtype, tensors in results.items():
        assert [tensor.dtype for tensor in tensors] == [dtype] * len(tensors)


def test_the_gradients_of_a_shared_weight_add_up_in_float32(td):
    def loss(weight):
        return td.ops.sum(td.tensor([[1.0]]) @ weight) + td.ops.sum(td.tensor([[2.0**-12]]) @ weight)

    (gradient,) = td.grad(loss, precision="bf16")(td.tensor([[3.0]]))
    assert (gradient.dtype, gradient.item()) == ("float32", 1 + 2.0**-12)


def test_running_statistics_stay_float32(td):
    mean, variance = td.tensor([1 + 2.0**-12]), td.tensor([1.0])
    normalize = td.program(
        lambda x: td.ops.batch_norm(x @ td.tensor([[1.0]]), mean, variance, training=True, momentum=0.5),
        precision="bf16",
    )
    assert normalize(td.tensor([[0.0], [2.0]])).dtype == "bfloat16"
    assert mean.item() == 1 + 2.0**-13


@pytest.mark.parametrize(("precision", "half"), HALVES)
def test_a_transformer_block_is_as_accurate_as_pytorchs(td, precision, half):
    def loss(ops, x, qkv, bias, gain, head, labels):
        moves = torch if ops is F else ops
        packed = ops.linear(ops.layer_norm(x, [32], gain), qkv, bias)
        q, k, v = moves.unbind(moves.permute(packed.reshape([2, 16, 3, 2, 16]), [2, 0, 3, 1, 4]))
        mixed = ops.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + ops.gelu(moves.permute(mixed, [0, 2, 1, 3]).reshape([2, 16, 32]), approximate="tanh")
        return ops.cross_entropy(ops.linear(x, head).reshape([32, 40]), labels)

    generator = torch.Generator().manual_seed(0)
    shapes = [(2, 16, 32), (96, 32), (96,), (32,), (40, 32)]
    inputs = [(torch.randn(shape, generator=generator) / 2).requires_grad_() for shape in shapes]
    labels = torch.randint(40, (32,), generator=generator)
    exact = torch.autograd.grad(loss(F, *inputs, labels), inputs)
    with torch.autocast("cpu", getattr(torch, half)):
        theirs = torch.autograd.grad(loss(F, *inputs, labels), inputs)
    arrays = [x.detach().numpy() for x in (*inputs, labels)]
    ours = td.grad(lambda *xs: loss(td.ops, *xs), precision=precision)(*arrays)
    for found, peer, right in zip(ours, theirs, exact, strict=False):
        error = (torch.tensor(found.numpy()) - right).norm()
        assert 0.1 * (peer - right).norm() < error < 1.5 * (peer - right).norm()


def test_an_unknown_precision_is_refused(td):
    with pytest.raises(tensord.Error, match='precision is "half", expected'):
        td.program(lambda x: x, precision="half")(1.0)
