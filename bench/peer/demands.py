"""The least that a training step asks of a device: the FLOPs of its products, and the bytes that move."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from peer.workloads import Case, loss_of

SAMPLES = 2  # FLOPs grow with the batch, so a small one is counted.
PASSES_OVER_WEIGHTS = 6  # A weight and AdamW's two moments are each read and written.


def convolution_backward_flops(
    gradient: Sequence[int], _input: object, weight: Sequence[int], *settings: Sequence[bool], **_: object
) -> int:
    """PyTorch's own formula takes no account of groups. The last setting says which gradients are wanted."""
    return 2 * math.prod(gradient) * math.prod(weight[1:]) * sum(settings[-1][:2])


def count_flops(case: Case) -> dict[str, float]:
    """By the precision that they run in. A causal attention needs half of its scores."""
    formulas = {torch.ops.aten.convolution_backward: convolution_backward_flops}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        loss_of(case.model, case.inputs[:SAMPLES], case.labels[:SAMPLES]).backward()
    flops: Counter[str] = Counter()
    for op, count in counter.get_flop_counts()["Global"].items():
        in_tf32 = case.inputs.is_cuda and "convolution" in str(op)
        halved = case.causal and op is torch.ops.aten.bmm
        precision = "bf16" if case.bf16 else "tf32" if in_tf32 else "float32"
        flops[precision] += count * len(case.labels) // SAMPLES // (2 if halved else 1)
    return dict(flops)


def demands_of(case: Case) -> dict[str, float]:
    weights = sum(parameter.nbytes for parameter in case.model.parameters())
    return {**count_flops(case), "bytes": PASSES_OVER_WEIGHTS * weights + case.inputs.nbytes}
