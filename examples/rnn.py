"""A recurrent network, written out in ops, that reads each Fashion-MNIST image as a sequence of 28 rows."""

import argparse

import fashion
import tensord
from tensord import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=6000)
parser.add_argument("--width", type=int, default=128, help="the size of the hidden state")
args = parser.parse_args()

td = tensord.connect()
ops = td.ops


def loss_fn(weights: dict[str, Tensor], images: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    # This Python runs only while the loss is recorded. The daemon gets the loop unrolled.
    state = ops.zeros([len(images), args.width])
    for row in ops.unbind(images[:, 0] / 255, dim=1):
        state = ops.tanh(row @ weights["input"] + state @ weights["recurrent"] + weights["bias"])
    logits = state @ weights["output"]
    return ops.cross_entropy(logits, labels), {"accuracy": ops.accuracy(logits, labels)}


td.seed(0)
initial = {
    "input": ops.randn([28, args.width]) / 28**0.5,
    "recurrent": ops.qr(ops.randn([args.width, args.width])).Q,  # Orthogonal, so that early rows do not fade.
    "bias": ops.zeros([args.width]),
    "output": ops.zeros([args.width, 10]),
}
optimizer = {"kind": "adam", "lr": 3e-3, "clip_norm": 1, "schedule": {"kind": "cosine", "steps": args.steps}}
job = td.create_job(loss_fn, initial, optimizer)

job.run(fashion.load("train"), steps=args.steps, batch_size=100)
for status in job.watch(interval=1):
    print(status)

accuracy = job.evaluate(fashion.load("test"))["accuracy"]
print(f"test accuracy {accuracy:.1%}")
job.delete()
