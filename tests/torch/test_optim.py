"""torch.optim's optimizers and schedulers, as jobs follow them."""

import functools

import pytest
import torch
from eager import (
    assert_close,
    assert_same_weights,
    assert_trains_alike,
    perceptron,
    random_batches,
    squared_error,
    train,
)
from torch import optim
from torch.optim import lr_scheduler

import tensord
import tensord.torch

OPTIMIZERS = [
    (optim.SGD, {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
    (optim.SGD, {"lr": torch.tensor(0.1), "momentum": 0.8, "nesterov": True, "foreach": False}),
    (optim.Adam, {"lr": 0.02, "betas": (0.7, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    (optim.Adam, {"lr": 0.02, "weight_decay": 0.5, "decoupled_weight_decay": True}),
    (optim.AdamW, {"lr": 0.02, "fused": True}),
    (optim.Adagrad, {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    (optim.Adadelta, {"rho": 0.7, "eps": 1e-3, "weight_decay": 0.1}),
    (optim.RMSprop, {"alpha": 0.8, "momentum": 0.5, "centered": True, "eps": 1e-4}),
]


@pytest.mark.parametrize("earlier_steps", [0, 3])
@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_an_optimizer_goes_on_from_its_state(td, kind, options, earlier_steps):
    model = perceptron()
    optimizer = kind(model.parameters(), **options)
    train(model, squared_error, optimizer, random_batches(earlier_steps))
    assert_trains_alike(td, model, squared_error, optimizer, random_batches(5))


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs(td, search):
    model = perceptron().double()
    model[0].bias.requires_grad_(False)
    optimizer = optim.LBFGS(model.parameters(), lr=0.5, max_iter=4, history_size=3, line_search_fn=search)
    batch = [x.double() for x in random_batches(1, 16)[0]]
    assert_trains_alike(td, model, squared_error, optimizer, [batch] * 3)


def test_groups_frozen_and_unused_parameters_and_clipping(td):
    model = torch.nn.ModuleDict({"used": perceptron(), "unused": perceptron()})
    first, _, last = model["used"]
    first.bias.requires_grad_(False)
    groups = [
        {"params": [*first.parameters(), *model["unused"].parameters()], "weight_decay": 0.5, "name": "body"},
        {"params": []},
        {"params": last.parameters(), "lr": 0.1, "betas": (0.5, 0.9), "amsgrad": True},
    ]

    def loss_fn(model, x, y):
        return squared_error(model["used"], x, y).reshape(1)

    assert_trains_alike(td, model, loss_fn, optim.AdamW(groups, lr=0.01), random_batches(5), clip_norm=0.1)


def warm_then_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3),
        lr_scheduler.CosineAnnealingLR(optimizer, 9),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [3])


SCHEDULERS = [
    warm_then_cosine,
    functools.partial(lr_scheduler.OneCycleLR, max_lr=[0.1, 0.3], total_steps=14),
    functools.partial(lr_scheduler.LambdaLR, lr_lambda=[lambda t: 1 / (1 + t), lambda t: t % 3]),
]


def scheduled(make):
    model = perceptron()
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.05}]
    optimizer = optim.Adam(groups, lr=0.02)
    return model, optimizer, make(optimizer)


def as_dataset(td, batches):
    return td.dataset(*map(torch.cat, zip(*batches, strict=True)))


@pytest.mark.parametrize("make", SCHEDULERS)
def test_a_scheduler_goes_on_through_steps_runs_and_a_new_client(td, daemon, make, job_name):
    model, optimizer, scheduler = scheduled(make)
    train(model, squared_error, optimizer, random_batches(2), scheduler)
    batches = random_batches(11)
    options = {"scheduler": scheduler, "name": job_name, "if_exists": "resume"}
    with daemon.connect() as first:
        job = tensord.torch.create_job(first, model, squared_error, optimizer, **options)
        for batch in batches[:2]:
            job.step(*batch)
        job.run(as_dataset(first, batches[2:6]), batch_size=5, shuffle=False)
        job.wait()
        float(job.step(*batches[6]))
    job = tensord.torch.create_job(td, model, squared_error, optimizer, **options)
    for number in (5, 6, 7, 8, 7, 8, 9, 10):
        job.step(*batches[number], number=number)
    train(model, squared_error, optimizer, batches, scheduler)
    assert_same_weights(job, model)


def test_a_run_keeps_its_schedule_until_it_is_cancelled(td):
    model, optimizer, scheduler = scheduled(functools.partial(lr_scheduler.StepLR, step_size=1))
    batches = random_batches(2)
    data = as_dataset(td, batches)
    job = tensord.torch.create_job(
        td, model, squared_error, optimizer, scheduler=scheduler, scheduler_every=10**6
    )
    job.run(data, steps=10**6, batch_size=5)
    with pytest.raises(tensord.Error, match="has a run"):
        job.step(*batches[0])
    steps = job.cancel().step
    job.step(*batches[0])
    job.run(data, steps=2, batch_size=5)
    assert job.wait().step == job.updates == steps + 3


@pytest.mark.parametrize("every", ["epoch", 3])
def test_a_scheduler_may_step_once_an_epoch(td, every):
    model, optimizer, scheduler = scheduled(functools.partial(lr_scheduler.ExponentialLR, gamma=0.5))
    batches = random_batches(3)
    job = tensord.torch.create_job(
        td, model, squared_error, optimizer, scheduler=scheduler, scheduler_every=every
    )
    for steps in (4, 8):
        job.run(as_dataset(td, batches), steps=steps, batch_size=5, shuffle=False)
        job.wait()
    train(model, squared_error, optimizer, batches * 4, scheduler, every=3)
    assert_same_weights(job, model)


def test_a_scheduler_counts_updates_when_gradients_accumulate(td):
    model, optimizer, scheduler = scheduled(warm_then_cosine)
    batches = random_batches(4, rows=10)
    job = tensord.torch.create_job(td, model, squared_error, optimizer, scheduler=scheduler, accumulate=2)
    losses = [job.step(x[half], y[half]) for x, y in batches for half in (slice(5), slice(5, 10))]
    job.run(as_dataset(td, batches), batch_size=5, shuffle=False)
    job.wait()
    expected = train(model, squared_error, optimizer, batches * 2, scheduler)
    assert_close(float(losses[6] + losses[7]) / 2, expected[3])
    assert_same_weights(job, model)


def test_what_the_daemon_cannot_follow_is_refused_by_name(td):
    def refused(words, optimizer, **options):
        with pytest.raises(tensord.Error, match=words):
            tensord.torch.create_job(td, model, squared_error, optimizer, **options)

    class Lookahead(optim.SGD):
        pass

    model = perceptron()
    plain, hooked, uneven = (optim.Adam(model.parameters()) for _ in range(3))
    hooked.register_step_post_hook(print)
    train(model, squared_error, uneven, random_batches(2))
    uneven.state[model[2].bias]["step"] -= 1
    refused("RAdam", optim.RAdam(model.parameters()))
    refused("Lookahead", Lookahead(model.parameters()))
    refused("step hook", hooked)
    refused("1 steps for 2.bias and 2 for 0.weight", uneven)
    refused(r"shape \[7\] that is no parameter", optim.SGD([*model.parameters(), torch.ones(7)]))
    refused("ReduceLROnPlateau", plain, scheduler=lr_scheduler.ReduceLROnPlateau(plain))
    refused("not one for this optimizer", plain, scheduler=lr_scheduler.StepLR(uneven, 1))
    refused("scheduler_every", plain, scheduler=lr_scheduler.StepLR(plain, 1), scheduler_every=0)
