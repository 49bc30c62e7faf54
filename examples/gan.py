"""A GAN that draws Fashion-MNIST clothes: one job with two objectives, each with its loss and optimizer."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fashion
import tensord
import tensord.torch

NOISE, BATCH = 32, 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("--width", type=int, default=256, help="the size of the hidden layers")
parser.add_argument("--output", type=Path, default="gan.png", help="where a sheet of samples goes")
args = parser.parse_args()


def perceptron(inputs: int, outputs: int, norm: type[nn.Module]) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, args.width),
        norm(args.width),
        nn.LeakyReLU(0.2),
        nn.Linear(args.width, args.width),
        norm(args.width),
        nn.LeakyReLU(0.2),
        nn.Linear(args.width, outputs),
    )


def draw(gan: nn.Module) -> Tensor:
    return gan.generator(torch.randn(BATCH, NOISE)).tanh()  # The daemon draws new noise at each step.


def generator_loss(gan: nn.Module) -> Tensor:
    return F.softplus(-gan.critic(draw(gan))).mean()


def critic_loss(gan: nn.Module, images: Tensor) -> Tensor:
    real = images.flatten(1) / 127.5 - 1
    return F.softplus(-gan.critic(real)).mean() + F.softplus(gan.critic(draw(gan))).mean()


def sheet(gan: nn.Module) -> Tensor:
    """A batch of samples as one picture, eight by eight."""
    pixels = ((draw(gan) + 1) * 127.5).to(torch.uint8)
    return pixels.reshape(8, 8, 28, 28).transpose(1, 2).reshape(8 * 28, 8 * 28, 1)


def adam(part: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(part.parameters(), lr=5e-4, betas=(0.5, 0.999))


torch.manual_seed(0)
gan = nn.ModuleDict()
gan.generator = perceptron(NOISE, 28 * 28, nn.BatchNorm1d)
gan.critic = perceptron(28 * 28, 1, nn.Identity)

td = tensord.connect()
job = tensord.torch.create_job(td, gan, generator_loss, adam(gan.generator))
critic = tensord.torch.add_objective(td, job, "critic", gan, critic_loss, adam(gan.critic))

images, _ = fashion.load("train")
rng = np.random.default_rng(0)
for step in range(args.steps):
    judged = critic.step(images[rng.integers(len(images), size=BATCH)])
    fooled = job.step()
    if step % 500 == 0:
        print(f"step {step}: critic's loss {judged:.3f}, generator's loss {fooled:.3f}")

picture = tensord.torch.program(td, gan.eval(), sheet, weights=job)()
args.output.write_bytes(td.ops.encode_png(picture).numpy().tobytes())
print(f"the samples are in {args.output}")
job.delete()
