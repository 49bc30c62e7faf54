"""The models that the benchmark trains. Each has a twin of the same name in client/workloads.c."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

LEARNING_RATE = 3e-4


@dataclass(frozen=True)
class Case:
    """A model and the one batch that it trains on."""

    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor


def mlp() -> Case:
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    return Case(nn.Sequential(*layers), torch.rand(128, 784), torch.randint(10, (128,)))


WORKLOADS: dict[str, Callable[[], Case]] = {"mlp": mlp}


def make_case(workload: str, seed: int, device: str) -> Case:
    """The values depend on the seed alone, whatever the device."""
    torch.manual_seed(seed)
    case = WORKLOADS[workload]()
    return Case(case.model.to(device), case.inputs.to(device), case.labels.to(device))


def make_step(case: Case, *, compiled: bool = False, capturable: bool = False) -> Callable[[], torch.Tensor]:
    """Forward, backward and fused AdamW. The step returns its loss without waiting for it."""
    torch.set_float32_matmul_precision("highest")
    optimizer = torch.optim.AdamW(case.model.parameters(), LEARNING_RATE, fused=True, capturable=capturable)

    def plain_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(case.model(inputs), labels)

    find_loss = torch.compile(plain_loss) if compiled else plain_loss

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = find_loss(case.inputs, case.labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
