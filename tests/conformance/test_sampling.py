"""The distributions of random ops, and that they draw alike on every device."""

import numpy as np
import pytest
import torch

import tensord

WEIGHTS = np.array([1, 0, 5, 2, 0, 2], np.float32)
CHANCES = WEIGHTS / WEIGHTS.sum()
DRAWS = 100_000


def assert_frequencies(draws: np.ndarray, chances: np.ndarray) -> None:
    """Within five standard deviations, so an impossible outcome never occurs."""
    seen = np.bincount(draws, minlength=len(chances)) / len(draws)
    assert (abs(seen - chances) <= 5 * np.sqrt(chances * (1 - chances) / len(draws))).all(), seen


def test_draws_with_replacement_follow_the_weights(td: tensord.Client) -> None:
    (draws,) = td.call("multinomial", [td.tensor(WEIGHTS), DRAWS, True], results=1)
    assert_frequencies(draws.numpy(), CHANCES)


def test_a_second_draw_follows_the_weights_that_are_left(td: tensord.Client) -> None:
    (draws,) = td.call("multinomial", [td.tensor(np.tile(WEIGHTS, (DRAWS, 1))), 2], results=1)
    pairs = np.outer(CHANCES / (1 - CHANCES), CHANCES) * (1 - np.eye(len(WEIGHTS)))
    assert_frequencies(draws.numpy() @ [len(WEIGHTS), 1], pairs.flatten())


def test_every_permutation_is_as_likely(td: tensord.Client) -> None:
    orders = [td.call("randperm", [3], results=1)[0] for _ in range(600)]
    _, kinds = np.unique([order.numpy() @ [9, 3, 1] for order in orders], return_inverse=True)
    assert_frequencies(kinds, np.full(6, 1 / 6))


def test_a_normal_number_is_the_quantile_of_its_word(td: tensord.Client) -> None:
    """randint shows the high half of the words that randn is made from."""
    normal = td.ops.randn([10 * DRAWS]).numpy()
    td.seed(0)
    words = td.ops.randint(0, 2**16, [10 * DRAWS]).numpy().astype(np.int16).astype(np.float64)
    ends = [
        np.copysign(torch.special.ndtri(torch.tensor(abs(words + end) / 2**16)).numpy(), words + 0.5)
        for end in (0, 1)
    ]
    assert (normal >= np.minimum(*ends) - 2e-6).all()
    assert (normal <= np.maximum(*ends) + 2e-6).all()


@pytest.mark.parametrize("op", ["rand", "randn"])
def test_a_draw_has_the_same_bits_on_every_device_and_in_every_shape(td: tensord.Client, op: str) -> None:
    draws = []
    for device, size in zip(td.devices, ([DRAWS + 3], [100, DRAWS // 100]), strict=True):
        td.seed(5)
        draws.append(getattr(td.ops, op)(size, device=device).numpy().ravel()[:DRAWS])
    assert (draws[0] == draws[1]).all()
