"""Linear regression: the smallest job. The client sends each batch, and the daemon does the rest."""

import argparse

import numpy as np

import tensord
from tensord import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200)
args = parser.parse_args()

rng = np.random.default_rng(0)
inputs = rng.normal(size=(1000, 3)).astype("float32")
targets = (inputs @ [2, -3, 0.5] + 4 + rng.normal(scale=0.1, size=1000)).astype("float32")

td = tensord.connect()


def loss_fn(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
    return td.ops.mse_loss(x @ weights["slopes"] + weights["intercept"], y)


initial = {"slopes": td.ops.zeros([3]), "intercept": td.ops.zeros([])}
job = td.create_job(loss_fn, initial, {"kind": "sgd", "lr": 0.05})

for step in range(args.steps):
    rows = rng.integers(len(inputs), size=100)
    loss = job.step(inputs[rows], targets[rows])  # This returns at once.
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.4f}")  # This waits.

fitted = job.arrays()
print(f"slopes {fitted['slopes']}, intercept {fitted['intercept']:.3f}")
job.delete()
