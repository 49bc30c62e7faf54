"""Unchanged, well-known models train as in eager PyTorch, for ten float32 steps."""

import copy

import pytest
import safetensors.torch
import small_models
import torch
import torch.nn.functional as F
import torchvision
from eager import assert_close, assert_same_weights, assert_trains_alike, train
from torch import nn

import tensord.torch

STEPS = 10


def classification(model, x, y):
    return F.cross_entropy(model(x), y)


def assert_moved(model, start, distance):
    """Or a job that did nothing could be within the tolerance."""
    moves = [(x - start[name]).abs().max() for name, x in model.named_parameters()]
    assert torch.stack(moves).median() > distance


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
def test_resnet18(td, dtype, tolerance):
    # From the default start, rounding flips enough ReLUs for PyTorch to stray from itself in float32: inputs
    # that differ by 1e-6 move its weights apart by a tenth of their path. So that start is tested in float64.
    model = torchvision.models.resnet18(num_classes=10, zero_init_residual=dtype == torch.float32).to(dtype)
    start = model.conv1.weight.clone()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    steps = STEPS if dtype == torch.float32 else 3
    batches = [(torch.randn(8, 3, 32, 32, dtype=dtype), torch.randint(10, (8,))) for _ in range(steps)]
    assert_trains_alike(td, model, classification, optimizer, batches, tolerance)
    assert (model.conv1.weight - start).abs().max() > 20 * tolerance


@pytest.mark.parametrize("architecture", [small_models.gpt2, small_models.bert, small_models.llama])
def test_transformers(td, architecture, tmp_path):
    def batch(length):
        ids = torch.randint(3, small_models.VOCABULARY, (3, length))
        mask = torch.arange(length) < torch.tensor([[length], [length - 2], [3]])
        return ({"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)},)

    model = architecture()
    start = copy.deepcopy(model.state_dict())
    # The keys' biases have no gradient but rounding error, which a smaller eps would blow up to whole steps.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-6)
    batches = [batch(11 if step % 4 == 3 else 8) for step in range(STEPS)]
    job = assert_trains_alike(td, model, lambda model, batch: model(**batch).loss, optimizer, batches)
    assert_moved(model, start, 1e-3)

    job.download(tmp_path / "weights.safetensors")
    fresh = architecture()
    fresh.load_state_dict(safetensors.torch.load_file(tmp_path / "weights.safetensors"))
    assert_same_weights(job, fresh, 0)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 12, num_layers=2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(24, 5)

    def forward(self, words):
        return self.tags(self.lstm(self.words(words))[0]).transpose(1, 2)


def test_lstm(td):
    model = Tagger()
    start = copy.deepcopy(model.state_dict())
    batches = [(torch.randint(20, (4, 6)), torch.randint(5, (4, 6))) for _ in range(STEPS)]
    assert_trains_alike(
        td, model, classification, torch.optim.Adam(model.parameters(), 1e-2, eps=1e-6), batches
    )
    assert_moved(model, start, 1e-3)


def test_a_transformer_learns_in_mixed_precision(td):
    def loss_fn(model, ids):
        return model(ids, labels=ids).loss

    model = small_models.llama()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    batches = [(torch.randint(50, (2, 8)),)] * STEPS
    job = tensord.torch.create_job(td, model, loss_fn, optimizer, precision="bf16")
    losses, expected = (
        [float(job.step(*batch)) for batch in batches],
        train(model, loss_fn, optimizer, batches),
    )
    assert_close(losses, expected, 0.03)
    assert abs(losses[-1] - expected[-1]) > 1e-5
    assert losses[-1] < losses[0] / 2
