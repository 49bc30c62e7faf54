"""The models that the benchmark trains. `mlp` has a twin in client/workloads.c."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn
from torchvision import models

from peer import library_models
from peer.gpt import Gpt

LEARNING_RATE = 3e-4
PROMPTS, PROMPT_TOKENS = 4, 128


@dataclass(frozen=True)
class Case:
    """A model and the one batch that it trains on."""

    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor
    bf16: bool = False  # Autocast, on a GPU.
    channels_last: bool = False  # For PyTorch. tensord chooses its own layouts.
    causal: bool = False  # Of its attention.


def mlp() -> Case:
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    return Case(nn.Sequential(*layers), torch.rand(128, 784), torch.randint(10, (128,)))


def cnn() -> Case:
    def stage(channels: int, filters: int) -> list[nn.Module]:
        return [
            nn.Conv2d(channels, filters, 3, padding=1),
            nn.BatchNorm2d(filters),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]

    features = [*stage(1, 32), *stage(32, 64), nn.Flatten()]
    model = nn.Sequential(*features, nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10))
    return Case(model, torch.rand(128, 1, 28, 28), torch.randint(10, (128,)))


def language_case(*, vocabulary: int, length: int, width: int, heads: int, layers: int) -> Case:
    model = Gpt(vocabulary=vocabulary, length=length, width=width, heads=heads, layers=layers)
    tokens, labels = (torch.randint(vocabulary, (16, length)) for _ in range(2))
    return Case(model, tokens, labels, bf16=True, causal=True)


def library_case(model: library_models.Logits, batch: int, length: int, *, causal: bool) -> Case:
    tokens, labels = (torch.randint(model.vocabulary, (batch, length)) for _ in range(2))
    return Case(model, tokens, labels, bf16=True, causal=causal)


def image_case(model: nn.Module, batch: int) -> Case:
    images, labels = torch.rand(batch, 3, 224, 224), torch.randint(1000, (batch,))
    return Case(model, images, labels, bf16=True, channels_last=True)


WORKLOADS: dict[str, Callable[[], Case]] = {
    "mlp": mlp,
    "cnn": cnn,
    "tiny-gpt": lambda: language_case(vocabulary=256, length=128, width=256, heads=4, layers=4),
    "gpt2": lambda: language_case(vocabulary=50304, length=1024, width=768, heads=12, layers=12),
    "resnet50": lambda: image_case(models.resnet50(), 128),
    "transformers-gpt2": lambda: library_case(library_models.gpt2(), 16, 1024, causal=True),
    "llama": lambda: library_case(library_models.llama(), 8, 1024, causal=True),
    "bert": lambda: library_case(library_models.bert(), 24, 384, causal=False),
    "convnext": lambda: image_case(models.convnext_tiny(stochastic_depth_prob=0.0), 48),
}


def make_case(workload: str, seed: int, device: str) -> Case:
    """On the host, for training on `device`. The values depend on the seed alone."""
    torch.manual_seed(seed)
    case = WORKLOADS[workload]()
    return replace(case, bf16=case.bf16 and device.startswith("cuda"))


def make_served_case(workload: str, device: str) -> tuple[nn.Module, torch.Tensor]:
    """A language model on the host, in bfloat16 if it is for a GPU, and some prompts."""
    case = make_case(workload, 1, device)
    model = case.model.bfloat16() if case.bf16 else case.model
    return model.eval(), case.inputs[:PROMPTS, :PROMPT_TOKENS].contiguous()


def last_logits(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens)[:, -1]


def next_token(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return last_logits(model, tokens).argmax(-1)


def move_case(case: Case, device: str) -> Case:
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    else:
        device = "cpu"
    layout = {"memory_format": torch.channels_last} if case.channels_last else {}
    model, inputs = case.model.to(device, **layout), case.inputs.to(device, **layout)
    return replace(case, model=model, inputs=inputs, labels=case.labels.to(device))


def loss_of(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())


def make_step(case: Case, *, compiled: bool = False, capturable: bool = False) -> Callable[[], torch.Tensor]:
    """Forward, backward and fused AdamW. The step returns its loss without waiting for it."""
    torch.set_float32_matmul_precision("highest")
    optimizer = torch.optim.AdamW(case.model.parameters(), LEARNING_RATE, fused=True, capturable=capturable)

    def plain_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return loss_of(case.model, inputs, labels)

    forward = torch.autocast("cuda", torch.bfloat16)(plain_loss) if case.bf16 else plain_loss
    find_loss = torch.compile(forward) if compiled else forward

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = find_loss(case.inputs, case.labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
