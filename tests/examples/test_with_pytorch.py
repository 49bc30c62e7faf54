"""The examples that train small PyTorch models."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torchvision.io import decode_image


def test_the_cnn_stops_early_and_keeps_its_best_weights(run_example):
    flags = ["--samples=2000", "--width=8"]
    example = run_example("cnn.py", *flags, "--patience=1")
    accuracies = [row["accuracy"] for row in example.job.metrics() if row["mode"] == "eval"]
    assert 2 <= len(accuracies) < example.args.epochs
    assert accuracies[-1] <= max(accuracies) == accuracies[-2]
    assert example.accuracy > 0.7

    example.model.load_state_dict(load_file("cnn.safetensors"))
    fashion = example.fashion

    def eager_accuracy(images, labels):
        with torch.no_grad():
            logits = example.model.eval()((torch.tensor(images) / 255 - fashion.MEAN) / fashion.STD)
        return np.mean(logits.argmax(1).numpy() == labels)

    assert eager_accuracy(*fashion.load("train", 200)) == pytest.approx(max(accuracies))
    assert eager_accuracy(*fashion.load("test")) == pytest.approx(example.accuracy, abs=1e-3)
    assert run_example("cnn.py", *flags, "--attach").accuracy == example.accuracy


def test_the_sweep_halves_sixteen_trials_down_to_the_best(run_example, td, capsys):
    example = run_example("sweep.py", "--steps=20", "--width=32", "--rates", "1e-4", "1e-3", "1e-2", "1e30")
    rounds = [re.findall(r"(\S+)%  (\S+)", text) for text in capsys.readouterr().out.split("steps:")[1:]]
    assert [len(ranking) for ranking in rounds] == [16, 8, 4, 2]
    assert [score for score, name in rounds[0] if "1e+30" in name] == ["0.0"] * 4  # They diverge.
    survivors = [{name for _, name in ranking} for ranking in rounds[1:]] + [set(td.jobs)]
    for ranking, kept in zip(rounds, survivors, strict=True):
        assert len(kept) == len(ranking) // 2
        scores = {name: float(score) for score, name in ranking}
        assert min(scores[name] for name in kept) >= max(scores[name] for name in scores.keys() - kept)
    assert example.best.status().step == 20 + 40 + 80 + 160
    assert example.accuracy > 0.78
    # All the trials share the plans for training, for validation and for the test.
    assert sum(device["plan_cache"]["misses"] for device in td.stats()["devices"]) <= 3


def test_the_gan_draws_varied_pictures_like_the_data(run_example):
    example = run_example("gan.py", "--steps=600", "--width=64")
    drawn = decode_image("gan.png").reshape(8, 28, 8, 28).transpose(1, 2).reshape(64, -1).numpy() / 255
    real = example.images[:5000].reshape(5000, -1) / 255
    assert np.corrcoef(drawn.mean(0), real.mean(0))[0, 1] > 0.8
    assert drawn.std(0).mean() > real.std(0).mean() / 2


def test_the_policy_learns_to_balance(run_example, capsys):
    run_example("policy_gradient.py", "--updates=18", "--horizon=100")
    lengths = [float(x) for x in re.findall(r"up for (\S+)", capsys.readouterr().out)]
    assert lengths[0] < 35
    assert lengths[-1] > 85
