"""ATen ops, views and in-place writes give eager PyTorch's values and gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager import assert_close, assert_same_function
from torch import nn

import tensord
import tensord.torch


def shapes(x):
    return [
        *(x.view(2, -1), x.flatten(), x.unflatten(1, (2, 3)), x.t(), x.T, x.mT, x[None].movedim(0, 2)),
        *(x[:1].expand_as(x), x.repeat(2, 1), x.repeat_interleave(2, 0), x.roll(1), x.flip(0), x.diag()),
        *(*x.split([2, 4], 1), *x.chunk(3, 1), *x.unbind(), torch.hstack([x, x]), x.unfold(1, 3, 2)),
        *(x.double(), x.to("cpu"), x.type_as(x.double()), (x * 9).long(), x.contiguous(), x.tril(1)),
    ]


def arithmetic(x):
    return [
        *(
            1 - x,
            2 / (x.abs() + 1),
            2**x,
            x.exp2(),
            x.detach() // 0.3,
            x.clamp(-0.2),
            x.clamp_max(0.1),
            x.sgn(),
        ),
        *(
            x.max(),
            x.min(1).values,
            x.median(),
            x.var(0, unbiased=False),
            *torch.std_mean(x, 1),
            x.norm(dim=1),
        ),
        *(x @ x.T, x[:, :1] @ x[:1], x.mv(x[0]), torch.einsum("ij,kj", x, x), x.addcmul(x, x, value=2)),
        *(
            x.cumsum(1),
            x.logcumsumexp(1),
            *x.topk(2),
            *x.kthvalue(2),
            torch.cdist(x, x[:2] + 1),
            x.fmax(x[0] + 1),
        ),
        *((x > 0) & (x < 1) | ~(x > -1), x.copysign(-x[0]), torch.isin(x.argmax(1), torch.tensor([0, 2]))),
        *(torch.searchsorted(x[0].sort().values, x), x.nan_to_num(), x * x.sum().item()),
    ]


def creation(x):
    made = [x.new_zeros(6), x.new_full((6,), 2), torch.full_like(x, 3), torch.ones(6), torch.arange(6)]
    return [
        x + y
        for y in [
            *made,
            torch.linspace(0, 1, 6),
            torch.eye(4, 6),
            torch.from_numpy(np.ones(6)),
            torch.Tensor([2]),
            torch.tensor([[1.5]] * 4),
        ]
    ]


def indexing(x):
    rows = torch.tensor([3, 0])
    return [
        F.embedding(torch.tensor([[1, 2], [1, 1]]), x, scale_grad_by_freq=True),
        *(x[rows], x[:, rows], x[rows, rows], x[-1, 1::2], x[x[:, 0].argmax()], x.take(rows)),
        *(x.gather(1, x.argsort(1)), x.index_add(0, rows, x[:2], alpha=2), x.index_fill(1, rows, 0.5)),
        *(x.scatter(1, rows[None], 1.0), x.masked_scatter(x > 0, x * 2), x.select_scatter(x[0], 0, -1)),
        *(F.embedding(rows, x, padding_idx=0), F.one_hot(rows, 5), x.diagonal_scatter(x[:, 0])),
        *(
            F.embedding_bag(torch.tensor([1, 2, 0, 3]), x, torch.tensor([0, 3, 3]), mode=mode)
            for mode in ("mean", "max")
        ),
    ]


def images(x):
    image, kernel = x.view(1, 1, 4, 6), x[:2, :2].reshape(1, 1, 2, 2)
    return [
        *(
            F.conv2d(image, kernel, padding=1),
            F.conv_transpose2d(image, kernel, stride=2),
            F.avg_pool2d(image, 2),
        ),
        *(F.adaptive_max_pool2d(image, size) for size in (2, 3)),
        F.max_unpool2d(*F.max_pool2d(image, 2, 1, return_indices=True), 2, 1),
        *(F.interpolate(image, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.pad(image, (1, 2, 0, 1), mode) for mode in ("constant", "reflect", "circular")),
        *(F.unfold(image, 2), F.pixel_unshuffle(image, 2), F.group_norm(image, 1), F.instance_norm(image)),
        F.grid_sample(image, x.view(1, 3, 4, 2).tanh(), align_corners=False),
    ]


def losses(x):
    labels, y = torch.tensor([1, 0, -100, 5]), x.flip(0).detach()
    return [
        *(
            F.cross_entropy(x, labels, label_smoothing=0.1),
            F.nll_loss(x.log_softmax(1), labels, reduction="sum"),
        ),
        *(
            F.mse_loss(x, y, reduction="none"),
            F.smooth_l1_loss(x, y),
            F.cosine_similarity(x, y),
            F.normalize(x),
        ),
        *(
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.triplet_margin_loss(x, y, -y),
            F.softshrink(x),
        ),
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
        torch.distributions.Categorical(logits=x).log_prob(labels.clamp(0)),
        torch.distributions.Normal(x, y.exp()).log_prob(y),
    ]


def writes_through_views(x):
    y = x * 2
    row, turned, left, right = y[1], y.t(), y.narrow(1, 0, 3), y[:, 3:]
    before = row + 0
    y[1:, ::2] = x[:3, :3]
    turned[0] += 1
    right.add_(x[:, :3])
    y.view(-1)[5] = 7
    y.diagonal().zero_()
    y[None].movedim(0, 2)[2] -= 3
    y[x > 1] = -1
    y[x[:, 0] > 0, 1:3] = x[0, :2]
    y[torch.tensor([0, 2]), 4] = x[0, 0]
    y[x[:, 0].argmax()] = x[1]
    y[1:, x[0].argmin()] = 0.5
    return [before, row, turned, left, y]


def writes_to_copies(x):
    y = x + 1
    y.t().reshape(-1).zero_()
    y.t().contiguous().zero_()
    y.double().zero_()
    F.dropout(y, training=False).add_(1)
    y.float().add_(1)
    counts, out = torch.ones(6, dtype=torch.int32), torch.empty(4, 6)
    counts += torch.arange(6)
    torch.add(x.detach(), 1, out=out)
    out.chunk(2, 1)[1].neg_()
    return [y, (x + 0).unsqueeze_(0).relu_(), counts, out, x.detach().clone().gt_(0)]


class Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        y = x * 2
        context.mark_non_differentiable(y)
        return y


def stopped_gradients(x):
    y, z = x * 2, x * 3
    with torch.no_grad():
        scale = x.abs().sum()
        y.clamp_(-1, 1)
        with torch.enable_grad():
            inner = x.sin()
    with torch.inference_mode():
        shift = x.cos()
    z.data = z.data.sign()
    z.detach()[0] += 1
    return [x / scale, y, z, inner, x + shift, x * x.detach(), x * x.data, x * Opaque.apply(x)]


def gradient_penalty(x):
    y = (x * x.detach()).sin()
    (slope,) = torch.autograd.grad(y.tanh(), y, torch.ones_like(y), create_graph=True)
    (fixed,) = torch.autograd.grad(y.square().sum(), y, retain_graph=True)
    return [slope.norm(dim=1), fixed * x]


def checkpointed(x):
    return [torch.utils.checkpoint.checkpoint(lambda y: y.sin() * y, x, use_reentrant=False)]


def layer_drop_at_a_rate_of_zero(x):
    return [x if torch.rand([]) < 0.0 else x.sin()]


def attention_masks(x):
    q, places = x.view(1, 1, 4, 6), torch.arange(4)
    changed = places[:, None] >= places
    changed[3, 0] = False
    masks = [
        places[:, None] >= places,
        places[:, None] <= places,
        places[None] < 1,
        places[None] < 9,
        changed,
    ]
    return [F.scaled_dot_product_attention(q, q, q, mask) for mask in masks]


@pytest.mark.parametrize(
    "function",
    [
        *(shapes, arithmetic, creation, indexing, images, losses, writes_through_views, writes_to_copies),
        *(stopped_gradients, gradient_penalty, checkpointed, layer_drop_at_a_rate_of_zero, attention_masks),
    ],
)
def test_a_function_matches(td, function):
    assert_same_function(td, lambda _, x: function(x), torch.randn(4, 6))


def test_layers_match(td):
    layers = nn.ModuleList(
        [
            nn.GRU(6, 3, bidirectional=True),
            nn.RNN(6, 3),
            nn.LSTMCell(6, 3),
            nn.GRUCell(6, 3),
            nn.TransformerEncoderLayer(6, 2, 8, dropout=0),
            nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)),
            nn.Sequential(nn.RMSNorm(6), nn.PReLU(), nn.GLU(), nn.Hardswish(inplace=True)),
        ]
    )

    def function(layers, x):
        return torch.utils._pytree.tree_leaves([layer(x) for layer in layers])

    assert_same_function(td, function, torch.randn(4, 6), model=layers)


def test_random_ops_have_their_distributions_and_draw_afresh(td):
    def function(_, x):
        return [
            *(
                F.dropout(x, 0.25),
                F.dropout1d(x[:, None], 0.5),
                torch.randint_like(x, 4),
                x.clone().bernoulli_(0.1),
            ),
            *(
                torch.normal(x, 2),
                x.clone().uniform_(1, 3),
                x.clone().exponential_(2),
                x.clone().normal_(3, 0.5),
            ),
        ]

    draw = tensord.torch.program(td, nn.Identity(), function)
    ones = torch.ones(40000)
    for ours, again, theirs in zip(draw(ones), draw(ones), function(None, ones), strict=True):
        assert_close([ours.numpy().mean(), ours.numpy().std()], [theirs.mean(), theirs.std()], 0.03)
        assert (ours.numpy() != again.numpy()).any()


def test_one_error_lists_every_missing_op(td):
    def function(_, x):
        return torch.linalg.det(x).lgamma(), torch.fft.rfft(x).abs(), x[x > 0].sum(), x.view(torch.int32)

    with pytest.raises(tensord.Error) as failure:
        tensord.torch.program(td, nn.Identity(), function)(torch.eye(2))
    assert failure.value.code == "unsupported"
    assert failure.value.message.partition(": ")[2].split(", ") == [
        "aten.linalg_det",
        "aten.lgamma",
        "aten.fft_rfft of torch.complex64",
        "aten.index with a shape that depends on data",
        "aten.view",
    ]
