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
    device: str = "cpu:0"  # Each row sets it.
    small: bool = False  # It suits a CPU too, 16 clients at once, and sending each step's batch.
    in_c: bool = False  # bench_client has it too.
    rounds_on_gpu: bool = True  # It uses bf16 or TF32 there.
    captured: bool = True  # PyTorch's tuned form includes a CUDA graph.
    timed_start: bool = False
    library: str | None = None  # A module of its own that is slow to import.

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def tolerances(self) -> Tolerances:
        return IN_LOW_PRECISION if self.on_gpu and self.rounds_on_gpu else IN_FLOAT32

    @property
    def flush_every(self) -> int:
        """Steps between a run's reports of progress, which its windows end at."""
        if self.on_gpu:
            return 100 if self.small else 4
        return 10 if self.in_c else 1


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("mlp", small=True, in_c=True, rounds_on_gpu=False, timed_start=True),
        Workload("cnn", small=True),
        Workload("tiny-gpt", small=True),
        Workload("gpt2", captured=False, timed_start=True),
        Workload("resnet50"),
        Workload("transformers-gpt2", captured=False, library="transformers.models.gpt2.modeling_gpt2"),
        Workload("llama", captured=False, library="transformers.models.llama.modeling_llama"),
        Workload("bert", captured=False, library="transformers.models.bert.modeling_bert"),
        Workload("convnext"),
    ]
}
