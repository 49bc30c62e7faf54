"""Optimizers, groups, clipping, schedules and loss scaling, against torch.optim."""

import math

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import tensord

KINDS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "rmsprop": torch.optim.RMSprop,
    "lbfgs": torch.optim.LBFGS,
}
SHAPES = {"a.weight": (3, 5), "a.bias": (5,), "b.weight": (5, 2), "gain": (), "unused": (2,)}
TOLERANCES = {"float32": 2e-5, "float64": 1e-9}


def network(ops, weights, x, y):
    """For both `td.ops` and `torch`."""
    error = ops.tanh(x @ weights["a.weight"] + weights["a.bias"]) @ weights["b.weight"] * weights["gain"] - y
    return ops.mean(error * error)


def torch_settings(settings):
    settings = dict(settings)
    if "beta1" in settings:
        settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
    return settings


class Twins:
    """A job, and the same weights in PyTorch."""

    def __init__(self, td, optimizer, dtype="float64", loss=network, start=None, **options):
        self.random, self.dtype, self.loss = np.random.default_rng(0), dtype, loss
        start = start or {name: self.draw(*shape) for name, shape in SHAPES.items()}
        self.weights = {name: torch.tensor(value, requires_grad=True) for name, value in start.items()}
        self.job = td.create_job(lambda *inputs: loss(td.ops, *inputs), start, optimizer, **options)

    def draw(self, *shape):
        return np.array(self.random.normal(size=shape), self.dtype)

    def batch(self, size=8):
        return self.draw(size, 3), self.draw(size, 2)

    def optimizer(self, kind, **settings):
        return KINDS[kind](self.weights.values(), **torch_settings(settings))

    def backward(self, batch, factor=1):
        loss = self.loss(torch, self.weights, *map(torch.tensor, batch))
        (loss * factor).backward()
        return loss

    def step(self, optimizer, batch=None, clip=lambda: None, **options):
        batch = batch or self.batch()

        def closure():
            optimizer.zero_grad()
            loss = self.backward(batch)
            clip()
            return loss

        self.check(float(self.job.step(*batch, **options)), optimizer.step(closure))

    def check(self, got, expected, tolerance=None):
        tolerance = tolerance or TOLERANCES[self.dtype]
        np.testing.assert_allclose(got, expected.detach().numpy(), rtol=tolerance, atol=tolerance)

    def check_weights(self, tolerance=None):
        for name, value in self.job.arrays().items():
            self.check(value, self.weights[name], tolerance)


SETTINGS = [
    *[(kind, {}) for kind in KINDS if kind != "lbfgs"],
    ("sgd", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "maximize": True, "weight_decay": 0.1}),
    ("adam", {"lr": 0.1, "beta1": 0.3, "beta2": 0.5, "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    (
        "adamw",
        {"lr": 0.02, "beta1": 0.8, "beta2": 0.5, "weight_decay": 0.5, "amsgrad": True, "maximize": True},
    ),
    (
        "adagrad",
        {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 2, "eps": 0.1},
    ),
    ("adadelta", {"lr": 0.5, "rho": 0.6, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("rmsprop", {"alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "centered": True}),
    ("rmsprop", {"momentum": 0.7, "maximize": True}),
    ("rmsprop", {"momentum": 0.7, "centered": True}),
]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("kind", "settings"), SETTINGS)
def test_the_weights_and_the_state_are_torchs(td, kind, settings, dtype):
    twins = Twins(td, {"kind": kind, **settings}, dtype)
    optimizer = twins.optimizer(kind, **settings)
    for _ in range(6):
        twins.step(optimizer)
    twins.check_weights()
    state = twins.job.arrays(whole=True)
    assert state["optimizer/main/updates"] == 6
    for slot, value in optimizer.state[twins.weights["a.weight"]].items():
        if slot != "step":
            twins.check(state[f"optimizer/main/{slot}/a.weight"], value)


def test_torchs_state_can_be_carried_over(td):
    settings = {"lr": 0.05, "amsgrad": True}
    twins = Twins(td, {"kind": "adam", **settings})
    optimizer = twins.optimizer("adam", **settings)
    for _ in range(3):
        optimizer.zero_grad()
        twins.backward(twins.batch())
        optimizer.step()
    state = {"optimizer/main/updates": np.array(3)}
    for name, weight in twins.weights.items():
        slots = {slot: x for slot, x in optimizer.state[weight].items() if slot != "step"}
        state |= {f"optimizer/main/{slot}/{name}": x.numpy() for slot, x in slots.items()}
        state[name] = weight.detach().numpy()
    twins.job.load(state)
    twins.step(optimizer)
    twins.check_weights()


def test_groups_have_their_own_settings_and_tuning(td):
    groups = [
        {"match": ["gain"], "frozen": True},
        {"match": ["*.bias", "g*"], "lr": 0.2, "momentum": 0},
        {"match": ["a.*"], "nesterov": True, "weight_decay": 0.3},
    ]
    twins = Twins(td, {"kind": "sgd", "lr": 0.05, "momentum": 0.5, "groups": groups})
    optimizer = torch.optim.SGD(
        [
            {"params": [twins.weights["a.bias"]], "lr": 0.2, "momentum": 0},
            {"params": [twins.weights["a.weight"]], "nesterov": True, "weight_decay": 0.3},
            {"params": [twins.weights["b.weight"]]},
        ],
        lr=0.05,
        momentum=0.5,
    )
    for changes in [{}, {}, {}], [{"lr": 0.1}, {"momentum": 0}, {"momentum": 0}], [{}, {}, {"momentum": 0.9}]:
        twins.job.tune([{}, *changes])
        for group, change in zip(optimizer.param_groups, changes, strict=True):
            group.update(change)
        for _ in range(2):
            twins.step(optimizer)
    twins.check_weights()
    with pytest.raises(tensord.Error, match="began without momentum"):
        twins.job.tune(momentum=0.1)


@pytest.mark.parametrize(
    "bounds", [{"clip_norm": 2}, {"clip_value": 0.3}, {"clip_norm": 2, "clip_value": 0.3}]
)
def test_clipping(td, bounds):
    twins = Twins(td, {"kind": "sgd", "lr": 0.1, **bounds})
    optimizer = twins.optimizer("sgd", lr=0.1)
    norms = []

    def clip():
        norms.append(
            torch.nn.utils.clip_grad_norm_(twins.weights.values(), bounds.get("clip_norm", math.inf))
        )
        torch.nn.utils.clip_grad_value_(twins.weights.values(), bounds.get("clip_value", math.inf))

    for _ in range(12):
        twins.step(optimizer, clip=clip)
    twins.check_weights()
    assert min(norms) < 2 < max(norms)


@pytest.mark.parametrize("how", ["steps", "run", "by hand"])
def test_accumulation_clips_and_schedules_each_update(td, how):
    settings = {
        "kind": "adam",
        "lr": 0.1,
        "clip_norm": 0.5,
        "schedule": {"kind": "exponential", "gamma": 0.5},
    }
    twins = Twins(td, settings | ({} if how == "by hand" else {"accumulate": 3}))
    optimizer = twins.optimizer("adam", lr=0.1)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    x, y = twins.batch(36)
    if how == "run":
        twins.job.run((x, y), batch_size=4, shuffle=False)
    for step in range(9):
        batch = x[4 * step : 4 * step + 4], y[4 * step : 4 * step + 4]
        twins.backward(batch, 1 / 3)
        if how != "run":
            (twins.job.step if how == "steps" else twins.job.compute_gradients)(*batch)
        if step % 3 == 2:
            torch.nn.utils.clip_grad_norm_(twins.weights.values(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            if how == "by hand":
                twins.job.apply_gradients()
    twins.job.wait()
    twins.check_weights()


def warmed_up(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 1 / 3, 1, 2),
        lr_scheduler.CosineAnnealingLR(optimizer, 4, 0.01),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [3])


SCHEDULES = [
    ({"kind": "linear", "steps": 5, "final": 0.25}, lambda o: lr_scheduler.LinearLR(o, 1, 0.25, 5)),
    ({"kind": "cosine", "steps": 4, "final": 0.1, "warmup": 3}, warmed_up),
    ({"kind": "step", "every": 3, "gamma": 0.3}, lambda o: lr_scheduler.StepLR(o, 3, 0.3)),
    ({"kind": "exponential", "gamma": 0.7}, lambda o: lr_scheduler.ExponentialLR(o, 0.7)),
]


@pytest.mark.parametrize(("schedule", "make_scheduler"), SCHEDULES)
def test_schedules(td, schedule, make_scheduler):
    twins = Twins(td, {"kind": "sgd", "lr": 0.1, "schedule": schedule})
    optimizer = twins.optimizer("sgd", lr=0.1)
    scheduler = make_scheduler(optimizer)
    for _ in range(8):
        twins.step(optimizer)
        scheduler.step()
    twins.check_weights()


def test_a_table_follows_one_cycle_through_a_long_run(td):
    twins = Twins(td, {"kind": "adam"})
    optimizer = twins.optimizer("adam")
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=300)
    batch, rows = twins.batch(), []
    for _ in range(300):
        rows.append([[group["lr"], group["betas"][0]] for group in optimizer.param_groups])
        optimizer.zero_grad()
        twins.backward(batch)
        optimizer.step()
        scheduler.step()
    twins.job.tune(schedule={"kind": "table", "names": ["lr", "beta1"], "values": rows})
    twins.job.run(batch, batch_size=8, steps=300)
    twins.job.wait()
    twins.check_weights()


def product(ops, weights, x):
    return ops.sum(x @ weights["w"])


def scale_of(job):
    return 65536 * 2.0 ** int(job.arrays(whole=True)["optimizer/main/scale_doublings"])


@pytest.mark.parametrize("bounds", [{}, {"clip_norm": 3}])
def test_loss_scaling_skips_and_scales_as_torch_does(td, bounds):
    start = {"w": np.ones((2, 2), np.float32)}
    twins = Twins(td, {"kind": "adam", "lr": 0.1, **bounds}, "float32", product, start, precision="fp16")
    optimizer, scaler = twins.optimizer("adam", lr=0.1), torch.amp.GradScaler("cpu")
    for size in [1, 1, 1, 0.25, 8, 8, 8, 8, 2, math.nan, 1]:
        x = np.array([[size, -size / 2]], np.float32)
        twins.job.step(x)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = product(torch, twins.weights, torch.tensor(x))
        scaler.scale(loss.float()).backward()
        scaler.unscale_(optimizer)
        if bounds:
            torch.nn.utils.clip_grad_norm_(twins.weights.values(), bounds["clip_norm"])
        scaler.step(optimizer)
        scaler.update()
        assert scale_of(twins.job) == scaler.get_scale()
    twins.check_weights()
    updates = twins.job.arrays(whole=True)["optimizer/main/updates"]
    assert updates == optimizer.state[twins.weights["w"]]["step"] == 6


def test_the_scale_doubles_in_calm_and_fails_below_one(td):
    job = Twins(
        td, {"kind": "sgd"}, "float32", product, {"w": np.ones((2, 2), np.float32)}, precision="fp16"
    ).job
    calm = np.full((1, 2), 2**-10, np.float32)
    for steps, scale in (1, 32768), (1999, 32768), (1, 65536):
        job.run(calm, steps=steps)
        job.wait()
        assert scale_of(job) == scale
    job.run(calm * np.nan, steps=100)
    with pytest.raises(tensord.Error, match="even without loss scaling") as caught:
        job.wait()
    assert (caught.value.code, job.status().step, scale_of(job)) == ("not_finite", 2001 + 16, 1)


WOLFE = {"line_search_fn": "strong_wolfe"}


def rosenbrock(ops, weights, steepness):
    x = weights["x"]
    return ops.sum(steepness * (x[1:] - x[:-1] * x[:-1]) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.1, "max_iter": 4},
        {"lr": 0.1, "max_iter": 1},
        {"lr": 0.1, "max_iter": 6, "max_eval": 3, "history_size": 2},
        {**WOLFE, "max_iter": 6},
        {**WOLFE, "max_iter": 1},
        {**WOLFE, "max_iter": 3, "max_eval": 12, "lr": 30, "history_size": 1},
        {**WOLFE, "max_iter": 4, "max_eval": 14, "lr": 1e-3, "history_size": 3},
        {**WOLFE, "max_iter": 8, "max_eval": 3, "lr": 1e-3},
        {**WOLFE, "tolerance_change": 0.03, "max_iter": 8},
        {**WOLFE, "tolerance_grad": 0.7, "max_iter": 8},
    ],
)
@pytest.mark.parametrize("problem", ["network", "rosenbrock"])
def test_lbfgs_takes_torchs_decisions(td, settings, problem):
    options = (
        {} if problem == "network" else {"loss": rosenbrock, "start": {"x": np.array([-1.2, 1, 0.5, -1])}}
    )
    twins = Twins(td, {"kind": "lbfgs", **settings}, **options)
    optimizer = twins.optimizer("lbfgs", **settings)
    batch = twins.batch() if problem == "network" else (np.array(10.0),)
    for _ in range(4):
        twins.step(optimizer, batch)
    twins.check_weights(1e-7)
    iterations = twins.job.arrays(whole=True)["optimizer/main/settled/iterations"]
    assert iterations == next(iter(optimizer.state.values()))["n_iter"]


def test_lbfgs_converges_in_float32_and_stays_there(td):
    start = {"x": np.array([-1.2, 1], np.float32)}
    job = Twins(td, {"kind": "lbfgs", **WOLFE}, "float32", rosenbrock, start).job
    job.run(np.array([100], np.float32), steps=8)
    job.wait()
    np.testing.assert_allclose(job.arrays()["x"], 1, atol=1e-3)


def test_lbfgs_runs_with_frozen_parameters_from_checkpoints(td):
    settings = {**WOLFE, "max_iter": 3, "history_size": 4}
    twins = Twins(td, {"kind": "lbfgs", **settings, "groups": [{"match": ["a.bias"], "frozen": True}]})
    optimizer = torch.optim.LBFGS([x for name, x in twins.weights.items() if name != "a.bias"], **settings)
    batch = twins.batch()
    for _ in range(2):
        twins.job.run(batch, steps=2)
        twins.job.wait()
    losses = [optimizer.step(lambda: optimizer.zero_grad() or twins.backward(batch)) for _ in range(4)]
    twins.check([row["loss"] for row in twins.job.metrics()], torch.stack(losses))
    twins.check_weights(1e-7)


def test_a_step_of_lbfgs_applies_wholly_or_not_at_all(td):
    def loss(weights, bound):
        td.ops.assign(weights["passes"], weights["passes"] + 1)
        return td.ops.sum(td.ops.cosh(weights["x"] - 3)) + 0 * td.ops.sqrt(bound - weights["x"][0])

    def make_job():
        settings = {"kind": "lbfgs", "lr": 0.5, "max_iter": 4, "history_size": 2}
        return td.create_job(loss, {"x": np.array([0.0, 1.0])}, settings, buffers={"passes": np.array(0)})

    job, untroubled = make_job(), make_job()
    for each in job, untroubled:
        each.step(np.array(9.0))
    before = job.arrays()
    assert before["passes"] == 4
    with pytest.raises(tensord.Error, match="NaN"):
        float(job.step(before["x"][0] + 0.4))  # It passes that bound after a few iterations.
    np.testing.assert_equal(job.arrays(), before)
    job.resume()
    for each in job, untroubled:
        each.step(np.array(9.0))
    np.testing.assert_equal(job.arrays(), untroubled.arrays())


def test_the_search_backs_away_from_a_loss_that_is_not_finite(td):
    def loss(ops, weights, _):
        return ops.sum(weights["x"] - ops.log(weights["x"]))

    job = Twins(td, {"kind": "lbfgs", **WOLFE, "lr": 20}, loss=loss, start={"x": np.array([5.0])}).job
    for _ in range(3):
        job.step(np.zeros(1))
    np.testing.assert_allclose(job.arrays()["x"], 1, atol=1e-3)


def test_lbfgs_refuses_what_it_cannot_do(td):
    with pytest.raises(tensord.Error, match="fp16"):
        Twins(td, {"kind": "lbfgs"}, precision="fp16")
    with pytest.raises(tensord.Error, match="one group"):
        Twins(td, {"kind": "lbfgs", "groups": [{"match": ["gain"]}]})
    twins = Twins(td, {"kind": "lbfgs"})
    with pytest.raises(tensord.Error, match="without applying"):
        float(twins.job.compute_gradients(*twins.batch()))
