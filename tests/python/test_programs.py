"""Programs, gradients and jobs."""

from typing import Any

import numpy as np
import pytest

import tensord


def test_a_function_is_recorded_once_for_each_type(td: tensord.Client) -> None:
    recorded = []

    @td.program
    def scale(x: tensord.Tensor, by: tensord.Tensor, negate: bool = False) -> tensord.Tensor:
        recorded.append(x.shape)
        return -x * by if negate else x * by

    results = [scale(1.0, 2.0), scale(3.0, 4.0), scale(np.ones(2), 0.1), scale(3.0, 4.0, negate=True)]
    assert [x.tolist() for x in results] == [2, 12, [0.1, 0.1], -12]
    assert recorded == [[], [2], []]


def test_containers_nest(td: tensord.Client) -> None:
    f = td.program(lambda tree: {"best": td.ops.max(tree["xs"][0], 0), "rest": [tree["xs"][1], None, "a"]})
    result = f({"xs": (td.tensor([1, 9]), 5)})
    assert (result["best"].indices.item(), result["rest"][0].item(), result["rest"][1:]) == (
        1,
        5,
        [None, "a"],
    )


def test_a_capture_is_kept_alive_and_assigned_to(td: tensord.Client) -> None:
    total = td.tensor(0.0)
    add = td.program(lambda x: td.ops.assign(total, total + x * td.tensor(2.0)))
    assert [add(1.0), add(2.0), total.item()] == [None, None, 6]


def test_gradients_nest(td: tensord.Client) -> None:
    first = td.grad(lambda x: x * x * x)
    second = td.grad(lambda x: first(x)[0])
    assert (first(2.0)[0].item(), second(2.0)[0].item()) == (12, 12)
    assert td.program(lambda x: second(x + 1)[0] + 1)(2.0).item() == 19


def test_a_gradient_is_for_the_argument_alone(td: tensord.Client) -> None:
    x = td.tensor(3.0)
    assert [g.item() for g in td.grad(lambda a, b: a * a * b)(x, x)] == [18, 9]
    assert td.program(lambda y: td.grad(lambda a: a * y)(y))(x)[0].item() == 3
    tree, count = td.grad(lambda p, n: p["w"] * n)({"w": x, "unused": x}, 4)
    assert (tree["w"].item(), tree["unused"].item(), count) == (4, 0, None)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x @ x, tensord.Error, "matmul.*test_programs.py"),
        (lambda x: x if x > 0 else -x, tensord.Error, "symbolic"),
        (lambda x: x.to("cpu:0"), tensord.Error, "one device"),
        (lambda x: (x + 1, 1 / 0), ZeroDivisionError, ""),
        (lambda x: object(), tensord.Error, "real numbers"),
    ],
)
def test_a_failed_recording_leaves_nothing_behind(
    td: tensord.Client, function: Any, kind: Any, words: str
) -> None:
    with pytest.raises(kind, match=words or None):
        td.program(function)(1.0)
    assert td.program(lambda x: x + 1)(1.0).item() == 2


def test_a_symbolic_tensor_cannot_leave_its_recording(td: tensord.Client) -> None:
    leaked = []
    td.program(leaked.append)(1.0)
    with pytest.raises(tensord.Error, match="outside its recording"):
        leaked.pop() + 1
    td.sync()


def line_job(td: tensord.Client, **options: Any) -> tensord.Job:
    def loss(p: dict[str, tensord.Tensor], batch: dict[str, tensord.Tensor]) -> Any:
        miss = batch["x"] * p["w"] - batch["y"]
        return td.ops.mean(miss * miss), {"miss": td.ops.mean(abs(miss))}

    return td.create_job(loss, {"w": 0.0}, {"kind": "sgd", "lr": 0.25}, metrics=["miss"], **options)


def test_a_job_steps(td: tensord.Client) -> None:
    job = line_job(td, name="line")
    batch = {"x": np.ones(2, np.float32), "y": np.full(2, 4, np.float32)}
    assert (job.name, float(job.step(batch)), job.parameters["w"].item()) == ("line", 16, 2)
    job.tune(lr=0.5)
    assert (float(job.step(batch)), job.parameters["w"].item(), job.wait().step) == (4, 4, 2)
    with pytest.raises(tensord.Error, match="other keys"):
        job.step(dict(reversed(batch.items())))


def test_a_job_runs_and_evaluates(td: tensord.Client) -> None:
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    job, data = line_job(td), td.dataset({"x": x, "y": 3 * x})
    assert job.evaluate(data)["miss"] == pytest.approx(np.abs(3 * x).mean())
    job.run(data, epochs=20, batch_size=16, flush_every=10)
    last = list(job.watch())[-1]
    assert (len(data), last.state, last.step, last.epoch) == (50, "idle", 80, 20)
    assert job.parameters["w"].item() == pytest.approx(3, abs=1e-3)


def test_a_failed_job_raises_its_cause(td: tensord.Client) -> None:
    job, bad = line_job(td), np.full(4, np.nan, np.float32)
    job.run(td.dataset({"x": bad, "y": bad}), steps=3)
    with pytest.raises(tensord.Error) as caught:
        job.wait()
    assert caught.value.code == "not_finite"
