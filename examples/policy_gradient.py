"""REINFORCE learns to balance a pole on a cart. The policy acts through the job's live weights, uncopied."""

import argparse

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Categorical

import tensord
import tensord.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--updates", type=int, default=60)
parser.add_argument("--episodes", type=int, default=64, help="how many are played at once for each update")
parser.add_argument("--horizon", type=int, default=200, help="the most steps in an episode")
args = parser.parse_args()


class CartPoles:
    """Poles of 0.1 kg and 1 m, hinged on carts of 1 kg. Each step pushes a cart left or right for 20 ms."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.state = rng.uniform(-0.05, 0.05, (count, 4)).astype("float32")
        self.upright = np.ones(count, bool)

    def step(self, actions: NDArray[np.int64]) -> None:
        _, speed, angle, spin = self.state.T
        sin, cos = np.sin(angle), np.cos(angle)
        push = (np.where(actions, 10, -10) + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (2 / 3 - 0.05 * cos**2 / 1.1)
        change = np.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn], axis=1)
        self.state += 0.02 * change * self.upright[:, None]
        self.upright &= (abs(self.state[:, 0]) < 2.4) & (abs(self.state[:, 2]) < 0.21)


def choose(policy: nn.Module, states: Tensor) -> Tensor:
    return Categorical(logits=policy(states)).sample()


def loss_fn(policy: nn.Module, states: Tensor, actions: Tensor, alive: Tensor) -> Tensor:
    """Takes [horizon, episodes, ...]. The reward is 1 for each step that an episode is alive."""
    returns = alive.float().flip(0).cumsum(0).flip(0)
    advantages = returns - returns.sum(1, keepdim=True) / alive.sum(1, keepdim=True).clamp(min=1)
    log_probabilities = Categorical(logits=policy(states)).log_prob(actions)
    return -(log_probabilities * advantages * alive).sum() / alive.sum()


torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))

td = tensord.connect()
job = tensord.torch.create_job(td, policy, loss_fn, torch.optim.Adam(policy.parameters(), lr=0.02))
act = tensord.torch.program(td, policy, choose, weights=job)  # Each call sees the steps sent before it.

rng = np.random.default_rng(0)
for update in range(args.updates):
    # Episodes are padded to the horizon, so that every batch has one shape.
    states = np.zeros((args.horizon, args.episodes, 4), "float32")
    actions = np.zeros((args.horizon, args.episodes), "int64")
    alive = np.zeros((args.horizon, args.episodes), bool)

    carts = CartPoles(args.episodes, rng)
    for time in range(args.horizon):
        states[time], actions[time], alive[time] = carts.state, act(carts.state).numpy(), carts.upright
        carts.step(actions[time])
        if not carts.upright.any():
            break

    job.step(states, actions, alive)
    print(f"update {update}: the poles stayed up for {alive.sum(0).mean():.1f} steps")

job.delete()
