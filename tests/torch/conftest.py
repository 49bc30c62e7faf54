import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_and_exact(monkeypatch):
    """Jobs follow PyTorch's TF32 settings, which allow it in convolutions."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.set_num_threads(1)
    torch.manual_seed(0)
