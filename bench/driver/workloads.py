"""What the driver knows of each workload. The models are in peer/workloads.py."""

from dataclasses import dataclass

# The steps, from 0, whose losses are compared with PyTorch's, and the relative error allowed at each. Those
# left out run back to back, as in a timed window. AdamW magnifies rounding, so the allowance grows.
Tolerances = dict[int, float]
IN_FLOAT32: Tolerances = {0: 1e-5, 1: 1e-4, 2: 1e-4, 3: 1e-4, 24: 1e-2}
IN_LOW_PRECISION: Tolerances = {0: 2e-3, 1: 1e-2, 2: 1e-2, 3: 2e-2, 9: 1e-1}


@dataclass(frozen=True)
class Workload:
    name: str
    in_c: bool = False  # Its clients are bench_client, and not a PyTorch model's.
    rounds_on_gpu: bool = True  # It uses bf16 or TF32 there.
    needs_gpu: bool = False
    captured: bool = True  # PyTorch's tuned form includes a CUDA graph.
    flush_every: int = 100  # Steps between a run's reports of progress on a GPU, which its windows end at.
    remote: bool = True  # Its batches are small enough to send at the rate of its steps.

    def tolerances(self, *, on_gpu: bool) -> Tolerances:
        return IN_LOW_PRECISION if on_gpu and self.rounds_on_gpu else IN_FLOAT32


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("mlp", in_c=True, rounds_on_gpu=False),
        Workload("cnn"),
        Workload("tiny-gpt"),
        Workload("gpt2", needs_gpu=True, captured=False, flush_every=4),
        Workload("resnet50", needs_gpu=True, flush_every=4, remote=False),
    ]
}
