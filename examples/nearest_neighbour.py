"""Nearest neighbours on Fashion-MNIST: no training, only a program and the tensors that it captures."""

import argparse

import numpy as np

import fashion
import tensord
from tensord import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neighbours", type=int, default=5, help="how many of them vote")
parser.add_argument("--samples", type=int, default=60_000, help="how many training images to search")
parser.add_argument("--queries", type=int, default=10_000, help="how many test images to classify")
args = parser.parse_args()

td = tensord.connect()
ops = td.ops

known_images, known_labels = map(td.tensor, fashion.load("train", args.samples))
known = ops.flatten(known_images, 1) / 255
known_norms = ops.sum(known**2, dim=1)


@td.program
def classify(images: Tensor) -> Tensor:
    queries = ops.flatten(images, 1) / 255
    # A query's own norm is left out of its squared distances, since it does not change their order.
    distances = known_norms - 2 * queries @ known.T
    nearest = ops.topk(distances, args.neighbours, largest=False).indices
    votes = ops.sum(ops.one_hot(known_labels[nearest], 10), dim=1)
    return ops.argmax(votes, dim=1)


images, labels = fashion.load("test", args.queries)
# All the batches are sent before any result is read, so the device never waits for the client.
results = [classify(images[start : start + 500]) for start in range(0, len(images), 500)]
predictions = np.concatenate([result.numpy() for result in results])

accuracy = np.mean(predictions == labels)
print(f"test accuracy {accuracy:.1%}")
