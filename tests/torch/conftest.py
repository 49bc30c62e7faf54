import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_and_exact():
    """Jobs follow PyTorch's TF32 settings, which allow it in convolutions."""
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture
def job_name(request):
    """Jobs outlive their test, and the daemon is shared."""
    return request.node.name
