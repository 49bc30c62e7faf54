"""Logistic regression on Fashion-MNIST. The data is uploaded once, and the daemon runs the loop."""

import argparse

import fashion
import tensord
from tensord import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--samples", type=int, default=60_000, help="how many images to train on")
args = parser.parse_args()

td = tensord.connect()
ops = td.ops


def loss_fn(weights: dict[str, Tensor], images: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    logits = ops.linear(ops.flatten(images, 1) / 255, weights["weight"], weights["bias"])
    return ops.cross_entropy(logits, labels), {"accuracy": ops.accuracy(logits, labels)}


initial = {"weight": ops.zeros([10, 28 * 28]), "bias": ops.zeros([10])}
job = td.create_job(loss_fn, initial, {"kind": "adam", "lr": 2e-3})

job.run(td.dataset(*fashion.load("train", args.samples)), epochs=args.epochs, batch_size=100)
for status in job.watch(interval=1):
    print(status)

accuracy = job.evaluate(fashion.load("test"))["accuracy"]
print(f"test accuracy {accuracy:.1%}")
job.delete()
