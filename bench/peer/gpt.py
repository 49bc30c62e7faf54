"""A GPT-2 of any size: pre-norm blocks, learned positions, and an output layer tied to the embedding."""

import torch
from torch import nn
from torch.nn import functional

EMBEDDING_DEVIATION = 0.02


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        projected = self.project(stream).unflatten(2, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        stream = stream + self.merge(attended.transpose(1, 2).flatten(2))
        return stream + self.feed_forward(stream)


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, *, vocabulary: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        for table in (self.words, self.positions):
            nn.init.normal_(table.weight, std=EMBEDDING_DEVIATION)
        self.body = nn.Sequential(*(Layer(width, heads) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        stream = self.words(tokens) + self.positions.weight[: tokens.shape[1]]
        return functional.linear(self.body(stream), self.words.weight)
