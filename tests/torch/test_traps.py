"""What a plain trace would get wrong without a word is honoured, or refused by name."""

import logging
import random
import types

import numpy as np
import pytest
import torch
import transformers
from eager import assert_trains_alike, perceptron, random_batches, squared_error
from torch import nn

import tensord
import tensord.torch


@pytest.fixture
def model():
    return perceptron()


@pytest.fixture
def start(td, model):
    """Makes a job and takes one step."""

    def start(loss_fn=squared_error):
        job = tensord.torch.create_job(td, model, loss_fn, torch.optim.SGD(model.parameters(), 0.1))
        float(job.step(*random_batches(1)[0]))
        return job

    return start


@pytest.fixture
def honoured(td, model):
    def honoured(loss_fn, batches=None):
        optimizer = torch.optim.AdamW(model.parameters(), 0.05, weight_decay=0.5)
        assert_trains_alike(td, model, loss_fn, optimizer, batches or random_batches(3))

    return honoured


def refusal(words):
    return pytest.raises(tensord.Error, match=words)


def test_one_tensor_as_two_inputs(honoured):
    x, y = torch.randn(2, 5, 3)
    honoured(lambda model, x, y: squared_error(model, x, y[:, :2]), [(x, x), (x, y), (y, x)])


def test_numbers_as_arguments(honoured):
    batches = [(x, y, 0.5 * n, np.float32(n), n) for n, (x, y) in enumerate(random_batches(3))]
    honoured(lambda model, x, y, a, b, row: a * squared_error(model, x, y) + b + model(x)[row].sum(), batches)


def test_a_no_grad_region_and_a_teacher_in_it(honoured):
    teacher = perceptron()

    def loss_fn(model, x, y):
        hidden = model[:2](x)
        with torch.no_grad():
            target = teacher(x) + model[2](hidden)
        return (hidden[:, :2] - target).square().mean()

    honoured(loss_fn)


def test_the_models_own_parameters_in_a_closure(honoured, model):
    parameters = list(model.parameters())
    honoured(lambda _, x, y: squared_error(model, x, y) + sum(p.square().sum() for p in parameters))


def test_a_frozen_teacher_that_the_function_updates(honoured, model):
    model.append(perceptron().requires_grad_(False))

    def loss_fn(model, x, y):
        with torch.no_grad():
            for follower, leader in zip(model[3].parameters(), model[:3].parameters(), strict=True):
                follower.lerp_(leader, 0.1)
        return squared_error(model[:3], x, model[3](x))

    honoured(loss_fn)


def test_freezing_the_model_after_the_job_is_made_does_not_reach_it(td, model):
    job = tensord.torch.create_job(td, model, squared_error, torch.optim.SGD(model.parameters(), 0.1))
    model.requires_grad_(False)
    (batch,) = random_batches(1)
    assert float(job.step(*batch)) > float(job.step(*batch))
    assert not model[0].weight.requires_grad


def test_forward_hooks_and_a_lazily_made_constant(honoured, model):
    def scale(module, _, y):
        if not hasattr(module, "factors"):
            module.factors = torch.arange(4)
        return y * module.factors

    model[0].register_forward_hook(scale)
    nn.utils.spectral_norm(model[2])
    honoured(squared_error)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_a_custom_backward_is_refused_where_a_gradient_needs_it(td, start, model):
    with refusal(r"autograd\.Function Reversal"):
        start(lambda model, x, y: Reversal.apply(model(x)).sum())
    start(lambda model, x, y: model(Reversal.apply(x)).sum())
    predict = tensord.torch.program(td, model, lambda model, x: Reversal.apply(model(x)).sum())
    assert predict(torch.ones(3)).shape == []
    with refusal("Reversal"):
        td.grad(predict)(torch.ones(3))
    with refusal("Reversal"):
        td.grad(tensord.torch.program(td, model, lambda _, x: Reversal.apply(x).sum()))(torch.ones(3))


@pytest.mark.parametrize(
    ("register", "words"),
    [
        (lambda model: model[2].register_full_backward_hook(print), r"backward hook of model\.2"),
        (lambda model: model[2].register_full_backward_pre_hook(print), r"backward hook of model\.2"),
        (lambda model: model[0].bias.register_hook(print), r"gradient hook of model\.0\.bias"),
        (lambda model: model[0].bias.register_post_accumulate_grad_hook(print), "gradient hook"),
        (
            lambda model: model[0].register_forward_hook(lambda _, x, y: y.register_hook(print) and y),
            "register_hook",
        ),
    ],
)
def test_backward_hooks(start, model, register, words):
    register(model)
    with refusal(words):
        start()


def test_a_trainable_module_in_a_closure(start):
    head = nn.Linear(2, 2)

    def loss_fn(model, x, y):
        return squared_error(head, model(x), y)

    with refusal(r"head\.weight gets a gradient"):
        start(loss_fn)
    head.requires_grad_(False)
    job = start(loss_fn)
    head.load_state_dict(nn.Linear(2, 2).state_dict())
    with refusal(r"head\.weight has changed"):
        job.step(*random_batches(1)[0])


def test_a_python_number_that_changes_between_steps(start):
    beta, settings = 0.5, types.SimpleNamespace(gain=np.float32(2), steps=0)
    job = start(lambda model, x, y: beta * settings.gain * squared_error(model, x, y))
    (batch,) = random_batches(1)
    settings.steps += 1
    job.step(*batch)
    settings.gain = np.float32(3)
    with refusal(r"settings\.gain has changed"):
        job.step(*batch)
    beta = 0.6
    with refusal("beta has changed"):
        job.step(*batch)


def test_an_array_or_a_string_that_changes_between_steps(start):
    scales, reduction = np.ones(2, "float32"), "sum"
    job = start(
        lambda model, x, y: nn.functional.l1_loss(model(x) * torch.from_numpy(scales), y, reduction=reduction)
    )
    scales[0] = 2
    with refusal("scales has changed"):
        job.step(*random_batches(1)[0])
    reduction = "mean"
    with refusal("reduction has changed"):
        job.step(*random_batches(1)[0])


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (random.random, "random"),
        (np.random.rand, r"numpy\.random"),
        (lambda: 1 + GENERATOR.random(), "GENERATOR"),
    ],
)
def test_host_randomness(start, draw, words):
    with refusal(f"draws from {words}"):
        start(lambda model, x, y: squared_error(model, x * draw(), y))


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x / self.calls


class Recurrent(nn.Module):
    hidden = None

    def forward(self, x):
        y = x if self.hidden is None else x + self.hidden
        self.hidden = y.detach()
        return y


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(2)

    def forward(self, x):
        self.total += x.detach().sum(0)
        return x + self.total


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Counting, r"number model\.3\.calls"),
        (Recurrent, r"tensor model\.3\.hidden"),
        (Summing, r"changes model\.3\.total"),
    ],
)
def test_state_that_is_no_buffer(start, model, layer, words):
    model.append(layer())
    with refusal(words):
        start()
    assert vars(model[3]).keys() == vars(layer()).keys()


@pytest.mark.parametrize("static", [False, True])
def test_a_cache_that_is_made_during_the_call(td, static):
    config = transformers.GPT2Config(n_layer=1)
    cache = transformers.StaticCache(config, max_cache_len=4) if static else transformers.DynamicCache()
    with refusal("from one call to the next"):
        tensord.torch.program(td, nn.Identity(), lambda _, x: cache.update(x, x, 0)[0])(
            torch.ones(1, 1, 1, 2)
        )


def in_autocast(model, x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return squared_error(model, x, y)


def with_backward(model, x, y):
    return squared_error(model, x, y).backward()


def branching(model, x, y):
    return model(x).sum() if x.sum() > 0 else y.sum()


def clipping_weights(model, x, y):
    model[0].weight.data.clamp_(-0.1, 0.1)
    return squared_error(model, x, y)


def freezing(model, x, y):
    model[0].requires_grad_(False)
    return squared_error(model, x, y)


def renormalising(model, x, y):
    return nn.functional.embedding((x > 0).long(), model[0].weight, max_norm=1).sum()


@pytest.mark.parametrize(
    ("loss_fn", "words"),
    [
        (in_autocast, r'autocast.*precision="bf16"'),
        (with_backward, "calls backward"),
        (branching, r"test_traps\.py:\d+ \(return model"),
        (clipping_weights, r"changes the parameter 0\.weight"),
        (freezing, "requires_grad"),
        (lambda model, x, y: model(x).sum().item(), "no gradient"),
        (renormalising, r"aten\.embedding_renorm_"),
    ],
)
def test_a_loss_function_that_cannot_be_followed(start, loss_fn, words):
    with refusal(words):
        start(loss_fn)
    assert torch.is_grad_enabled()
    start()


def test_tensors_that_only_share_memory(start, model):
    alias = model[2].bias.detach()
    with refusal(r"alias shares its memory with 2\.bias"):
        start(lambda model, x, y: squared_error(model, x, y + alias))
    model.twin = nn.Parameter(alias)
    with refusal("shares its memory"):
        start()


def test_a_wrong_shape_is_raised_and_not_also_logged(start, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch._subclasses.fake_tensor"), "handlers", [caplog.handler])
    with pytest.raises(RuntimeError, match="reduction dim"):
        start(lambda model, x, y: squared_error(model, x[:, 1:], y))
    assert not [record for record in caplog.records if record.exc_info]


def test_pytorchs_optimizer_is_sent_to_the_right_call(td, model):
    with pytest.raises(tensord.Error, match=r"SGD.*tensord\.torch\.create_job"):
        td.create_job(squared_error, dict(model.named_parameters()), torch.optim.SGD(model.parameters()))


def test_a_lazy_module(start, model):
    model.append(nn.LazyLinear(2))
    with refusal("lazy module"):
        start()
