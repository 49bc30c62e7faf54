"""What a row cannot show: running statistics, check_numerics, and when one_hot may be in a program."""

import math
from collections.abc import Callable

import pytest
import torch
from oracle import compare, download

import tensord

NORMS = pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])


def batches(count: int, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [(2 * torch.randn(4, 3, 5, generator=generator) + 1).to(dtype) for _ in range(count)]


def apply(td: tensord.Client, name: str, *args: object, **kwargs: object) -> tensord.Tensor:
    return td.call(name, args, kwargs, results=1)[0]


def statistics(td: tensord.Client) -> list[tensord.Tensor]:
    return [td.tensor(torch.zeros(3)), td.tensor(torch.ones(3))]


def assert_untouched(running: list[tensord.Tensor]) -> None:
    assert [x.numpy().tolist() for x in running] == [[0] * 3, [1] * 3]


@NORMS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("depth", [0, 1, 2], ids=["eager", "program", "nested"])
def test_training_updates_the_statistics(
    td: tensord.Client, name: str, dtype: torch.dtype, depth: int
) -> None:
    ours, theirs = statistics(td), [torch.zeros(3), torch.ones(3)]
    before = ours[0] + 0

    def twice(x: tensord.Tensor) -> tuple[tensord.Tensor, tensord.Tensor]:
        apply(td, name, x + x, *ours, None, None, True, 0.3)
        return apply(td, name, x, *ours, None, None, True, 0.3), apply(td, name, x, *ours, None, None, False)

    step: Callable[..., tuple[tensord.Tensor, ...]] = twice
    for _ in range(depth):
        step = td.program(step)
    reference = getattr(torch.nn.functional, name)
    for x in batches(3, dtype):
        results = step(td.tensor(x))
        reference(2 * x.float(), *theirs, None, None, True, 0.3)
        for result, training in zip(results, [True, False], strict=True):
            compare(download(result), reference(x.float(), *theirs, None, None, training, 0.3).to(dtype))
        for our, their in zip(ours, theirs, strict=True):
            compare(download(our), their)
    assert before.numpy().tolist() == [0] * 3


def test_a_gradient_updates_the_statistics_once(td: tensord.Client) -> None:
    (x,), running = batches(1), statistics(td)
    td.grad(lambda a: apply(td, "sum", apply(td, "batch_norm", a, *running, training=True)))(td.tensor(x))
    compare(download(running[0]), 0.1 * x.mean([0, 2]))


def test_statistics_are_named_or_by_default_updated(td: tensord.Client) -> None:
    (x,), (mean, variance) = batches(1), statistics(td)
    apply(
        td, "instance_norm", td.tensor(x), running_var=variance, running_mean=mean
    )  # Its result is dropped.
    compare(download(mean), 0.1 * x.mean([0, 2]))


@NORMS
def test_only_training_needs_statistics_that_can_change(td: tensord.Client, name: str) -> None:
    x, running = td.tensor(batches(1)[0]), statistics(td)
    td.program(lambda *args: apply(td, name, *args, None, None, False))(x, *running).numpy()
    with pytest.raises(tensord.Error, match="running_mean"):
        td.program(lambda *args: apply(td, name, *args, None, None, True))(x, *running).numpy()
    assert_untouched(running)


def test_a_refused_or_empty_batch_changes_nothing(td: tensord.Client) -> None:
    running = statistics(td)
    assert apply(td, "batch_norm", td.tensor(torch.zeros(0, 3)), *running, training=True).numpy().size == 0
    with pytest.raises(tensord.Error, match="weight"):
        apply(td, "batch_norm", td.tensor(batches(1)[0]), *running, td.tensor([1.0]), training=True).numpy()
    assert_untouched(running)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_check_numerics_names_the_element(td: tensord.Client, dtype: torch.dtype, bad: float) -> None:
    x = td.tensor(torch.tensor([[1, 2, 3], [4, bad, 6]], dtype=dtype))
    with pytest.raises(tensord.Error, match=r"check_numerics: element 4 of .*: 100%s of \{\}") as caught:
        apply(td, "check_numerics", x, "100%s of {}").numpy()
    assert caught.value.code == "not_finite"
    assert apply(td, "check_numerics", td.tensor(2.0)).item() == 2


def test_a_failed_check_holds_back_a_programs_updates(td: tensord.Client) -> None:
    running = statistics(td)

    def step(x: tensord.Tensor, loss: tensord.Tensor) -> tensord.Tensor:
        y = apply(td, "batch_norm", x, *running, training=True)
        apply(td, "check_numerics", loss)  # Nothing uses its result.
        return y

    with pytest.raises(tensord.Error, match="check_numerics"):
        td.program(step)(td.tensor(batches(1)[0]), td.tensor(math.nan)).numpy()
    assert_untouched(running)


def test_one_hot_in_a_program_needs_its_number_of_classes(td: tensord.Client) -> None:
    labels = td.tensor([1, 0])
    assert td.program(lambda x: apply(td, "one_hot", x, 2))(labels).numpy().tolist() == [[0, 1], [1, 0]]
    with pytest.raises(tensord.Error, match="sized by data"):
        td.program(lambda x: apply(td, "one_hot", x))(labels).numpy()
