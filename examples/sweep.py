"""A 16-way sweep, pruned by successive halving: after each round the better half trains for twice as long.

Each trial is a job, and they train side by side. Hyper-parameters are data, so one compiled plan serves all.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fashion
import tensord
import tensord.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rates", type=float, nargs="+", default=[1e-4, 1e-3, 1e-2, 1e-1])
parser.add_argument("--decays", type=float, nargs="+", default=[0, 0.01, 0.1, 1])
parser.add_argument("--steps", type=int, default=500, help="the length of the first round")
parser.add_argument("--width", type=int, default=256, help="the size of the hidden layer")
args = parser.parse_args()

td = tensord.connect()
images, labels = fashion.load("train")
train = td.dataset(images[5000:], labels[5000:])  # The jobs share one copy on the device.
validation = td.dataset(images[:5000], labels[:5000])

torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, args.width), nn.ReLU(), nn.Linear(args.width, 10))


def loss_fn(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    logits = model(images / 255)
    return F.cross_entropy(logits, labels), {"accuracy": (logits.argmax(1) == labels).float().mean()}


def create_trial(lr: float, decay: float) -> tensord.Job:
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=decay)
    name = f"sweep-lr-{lr}-decay-{decay}"
    return tensord.torch.create_job(td, model, loss_fn, optimizer, name=name, if_exists="replace")


def score(job: tensord.Job) -> float:
    try:
        return job.wait().validation["accuracy"]
    except tensord.Error as error:
        if error.code != "not_finite":
            raise
        return 0  # A trial that diverges fails alone, and is pruned.


trials = [create_trial(lr, decay) for lr in args.rates for decay in args.decays]
steps = args.steps
while len(trials) > 1:
    for job in trials:
        job.run(train, steps=steps, batch_size=100, validation=validation)  # It goes on where it stopped.
    trials.sort(key=score, reverse=True)

    print(f"{len(trials)} trials, after {steps} more steps:")
    for job in trials:
        print(f"  {score(job):6.1%}  {job.name}")
    for _ in range(len(trials) // 2):
        trials.pop().delete()
    steps *= 2

(best,) = trials
accuracy = best.evaluate(fashion.load("test"))["accuracy"]
print(f"the daemon keeps {best.name}, whose test accuracy is {accuracy:.1%}")
