"""Losses."""

import torch
from rows import FLOAT32, FLOATS, SIGNED, Given, Index, T, invalid, known, pointwise, row

REDUCTIONS = ("none", "mean", "sum")
DISTANCES = ("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss")
BINARY, LOGITS = "binary_cross_entropy", "binary_cross_entropy_with_logits"
CHANCE = T(3, 4, low=0.05, high=0.95)
WEIGHT = T(5, low=0.5, grad=False)
FACTOR = T(4, low=0.5, grad=False)


def labels(*values: int) -> object:
    return Given(list(values), dtype=torch.int64)


def accuracy(scores: torch.Tensor, target: torch.Tensor, k: int = 1, ignore_index: int = -100) -> object:
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
    return (best == target.unsqueeze(1)).any(1)[target != ignore_index].float().mean()


ROWS = [
    row("accuracy", T(60, 5), Index(5, 60), oracle=accuracy, dtypes=FLOATS, wider=(), grad=0),
    row("accuracy", T(9, 5, 7), Index(5, 9, 7), k=3, ignore_index=1, oracle=accuracy, dtypes=FLOAT32, grad=0),
    known("accuracy", Given([[1, 1], [1, 1], [float("nan"), 0], [0, 1]]), labels(0, 1, 0, 1), gives=0.5),
    known("accuracy", Given([[1, 2], [float("nan"), 0]]), labels(0, 0), k=9, gives=0.5),
    invalid("accuracy", T(2, 5), labels(0, 5), error="target 5"),
    invalid("accuracy", T(2, 5), labels(0, 1), k=0, error="k is 0"),
    *(
        each
        for name in ("cross_entropy", "nll_loss")
        for each in (
            row(name, T(6, 5), Index(5, 6), empty=True, grad=2),
            row(name, T(5), Index(5), dtypes=FLOAT32),
            row(name, T(6, 5), Index(5, 6, dtype=torch.uint8), dtypes=FLOAT32),
            *(
                row(name, T(2, 5, 3), Index(5, 2, 3), WEIGHT, ignore_index=1, reduction=x, dtypes=FLOAT32)
                for x in REDUCTIONS
            ),
            row(name, T(2, 5), labels(-100, -100), dtypes=FLOAT32),
            invalid(name, T(2, 5), labels(0, 5), error="target 5"),
            invalid(name, T(2, 5), labels(-1, 0), error="target -1"),
            invalid(name, T(2, 5), Index(5, 3), error="target"),
            invalid(name, T(2, 4), Index(4, 2), WEIGHT, error="weight"),
        )
    ),
    row("cross_entropy", T(6, 5), Index(5, 6), WEIGHT, ignore_index=2, label_smoothing=0.2, dtypes=FLOATS),
    row("cross_entropy", T(6, 5), T(6, 5, low=0, high=1), WEIGHT, label_smoothing=0.2, dtypes=FLOATS, grad=2),
    known("cross_entropy", Given([[1000, 0]]), labels(1), gives=1000, gradients=[[[1, -1]]]),
    invalid("cross_entropy", T(2, 5), Index(5, 2), label_smoothing=2.0, error="label_smoothing"),
    *(pointwise(name, T(), T(), reduction="none", dtypes=FLOATS) for name in DISTANCES),
    *(
        row(name, T(3, 4), T(3, 4), reduction=x, dtypes=FLOAT32, empty=True)
        for name in DISTANCES
        for x in REDUCTIONS[1:]
    ),
    row("huber_loss", T(3, 4), T(3, 4), delta=2.5, dtypes=FLOAT32),
    *(row("smooth_l1_loss", T(3, 4), T(3, 4), beta=beta, dtypes=FLOAT32) for beta in (0.0, 2.5)),
    invalid("huber_loss", T(3), T(3), delta=0.0, error="delta"),
    invalid("smooth_l1_loss", T(3), T(3), beta=-1.0, error="beta"),
    invalid("mse_loss", T(3), T(3), dtypes=SIGNED, error="floating"),
    invalid("l1_loss", T(3), T(3), reduction="average", error="average"),
    pointwise("kl_div", T(), T(low=0.05, high=1), reduction="none", dtypes=FLOATS),
    row("kl_div", T(3, 4), T(3, 4), reduction="batchmean", log_target=True, dtypes=FLOATS, grad=2),
    *(row("kl_div", T(3, 4), CHANCE, reduction=x, dtypes=FLOAT32) for x in REDUCTIONS[1:]),
    row(BINARY, CHANCE, CHANCE, dtypes=FLOATS, empty=True, rank0=True),
    row(BINARY, CHANCE, T(3, 4, low=0, high=1, grad=False), dtypes=FLOATS[1:2], grad=2),
    *(row(BINARY, CHANCE, CHANCE, FACTOR, reduction=x, dtypes=FLOAT32) for x in REDUCTIONS),
    row(BINARY, Given([0, 0, 1, 1]), Given([0, 1, 0, 1], grad=False), reduction="none", dtypes=FLOAT32),
    invalid(BINARY, Given([1.5]), Given([1]), error="probability"),
    invalid(BINARY, CHANCE, T(4), error="shape"),
    row(LOGITS, T(3, 4), CHANCE, dtypes=FLOATS, empty=True, rank0=True, grad=2),
    *(
        row(LOGITS, T(3, 4), CHANCE, FACTOR, reduction=x, pos_weight=FACTOR, dtypes=FLOAT32)
        for x in REDUCTIONS
    ),
    row(LOGITS, Given([-1000, 0, 1000]), Given([1, 1, 0]), reduction="none", dtypes=FLOAT32),
    invalid(LOGITS, T(3, 4), CHANCE, WEIGHT, error="broadcast"),
]
