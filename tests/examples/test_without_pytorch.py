"""The examples that need only NumPy."""

import sys

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # Importing it now fails.


def test_linear_regression_finds_the_least_squares_fit(run_example, td):
    example = run_example("linear_regression.py")
    design = np.column_stack([example.inputs, np.ones(len(example.inputs))])
    expected = np.linalg.lstsq(design, example.targets)[0]
    np.testing.assert_allclose([*example.fitted["slopes"], example.fitted["intercept"]], expected, atol=0.01)
    assert not td.jobs


def test_logistic_regression_classifies(run_example):
    assert run_example("logistic_regression.py", "--epochs=2").accuracy > 0.8


def test_nearest_neighbours_vote_as_in_numpy(run_example):
    example = run_example("nearest_neighbour.py", "--samples=5000", "--queries=600")
    known, labels = example.fashion.load("train", 5000)
    known, queries = (x.reshape(len(x), -1).astype(float) for x in (known, example.images))
    nearest = np.argsort((known**2).sum(1) - 2 * queries @ known.T)[:, :5]
    expected = [np.bincount(votes).argmax() for votes in labels[nearest]]
    assert np.sum(example.predictions != expected) <= 1  # float32 may swap a near tie.
    assert example.accuracy > 0.75


def test_the_rnn_classifies(run_example):
    assert run_example("rnn.py", "--steps=1200", "--width=64").accuracy > 0.75
