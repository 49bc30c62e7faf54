"""Normalisations. test_state.py has the updates of running statistics."""

from itertools import product
from math import inf

import torch
from rows import FLOAT32, FLOATS, HALVES, SIGNED, T, invalid, row

MEAN, VARIANCE = T(3, grad=False), T(3, low=0.5, grad=False)
AFFINE = list(product([None, T(3)], repeat=2))
SINGLE = T(3, dtype=torch.float32)

ROWS = [
    row("layer_norm", T(2, 3, 4), [3, 4], T(3, 4), T(3, 4), empty=True, special=True, grad=2),
    *(row("layer_norm", T(5, 3), [3], *affine, eps=0.1, dtypes=FLOAT32) for affine in AFFINE),
    row("layer_norm", T(7), [7], dtypes=FLOAT32),
    row("layer_norm", T(70, 3000), [3000], T(3000), T(3000), dtypes=FLOAT32),
    row("layer_norm", T(4, 64, low=999, high=1001), [64], dtypes=FLOAT32, tolerance=20),
    row("layer_norm", T(5, 3), [3], SINGLE, SINGLE, dtypes=HALVES),
    invalid("layer_norm", T(2, 3), [2], error="normalized_shape"),
    invalid("layer_norm", T(3), [2, 3], error="normalized_shape"),
    invalid("layer_norm", T(2, 3), [3], T(2), error="weight"),
    invalid("layer_norm", T(2, 3), [3], None, T(3, dtype=torch.float64), error="bias"),
    row("rms_norm", T(2, 3, 4), [3, 4], T(3, 4), empty=True, grad=2),
    row("rms_norm", T(5, 3, low=-1e-3, high=1e-3), [3], dtypes=FLOATS),
    row("rms_norm", T(5, 3), [3], eps=0.1, dtypes=FLOAT32),
    row("group_norm", T(5, 6, 3, 4), 2, T(6), T(6), empty=True, grad=2),
    row("group_norm", T(5, 6), 2, T(6), T(6), dtypes=FLOAT32),
    row("group_norm", T(5, 6, 4), 6, dtypes=FLOAT32),
    invalid("group_norm", T(5, 6), 4, error="num_groups is 4"),
    invalid("group_norm", T(5, 6), 0, error="num_groups is 0"),
    row("batch_norm", T(4, 3, 2, 5), None, None, T(3), T(3), True, dtypes=FLOATS, empty=True, grad=2),
    row("batch_norm", T(4, 3, 2, 5), MEAN, VARIANCE, T(3), T(3), dtypes=FLOATS, empty=True, grad=2),
    *(
        row("batch_norm", T(*shape), MEAN, VARIANCE, *affine, training, dtypes=FLOAT32)
        for shape, affine, training in product([(6, 3), (4, 3, 5)], AFFINE, [False, True])
    ),
    row("batch_norm", T(16, 3, 40, 40), None, None, T(3), T(3), True, dtypes=FLOATS[1:2]),
    row("batch_norm", T(4, 3, 5), None, None, SINGLE, SINGLE, True, dtypes=HALVES),
    invalid("batch_norm", T(1, 3), None, None, training=True, error="more than one value"),
    invalid("batch_norm", T(4, 3), None, None, error="running_mean"),
    invalid("batch_norm", T(4, 3), MEAN, None, error="both or neither"),
    invalid("batch_norm", T(4, 2), MEAN, VARIANCE, error="running_mean"),
    invalid("batch_norm", T(3), MEAN, VARIANCE, error="dimensions"),
    invalid("batch_norm", T(4, 3), MEAN, VARIANCE, dtypes=SIGNED, error="floating"),
    row("instance_norm", T(4, 3, 2, 5), None, None, T(3), T(3), dtypes=FLOATS, grad=2),
    row("instance_norm", T(4, 3, 5), MEAN, VARIANCE, dtypes=FLOAT32),
    row("instance_norm", T(4, 3, 5), MEAN, VARIANCE, T(3), T(3), False, dtypes=FLOAT32),
    invalid("instance_norm", T(4, 3, 1), error="more than one value"),
    row("normalize", T(3, 4, 5), empty=True, grad=2),
    *(row("normalize", T(3, 4), p, 0, dtypes=FLOAT32) for p in (1.0, 3.0, inf)),
    row("normalize", T(3, 4, low=0, high=0), eps=0.5, dtypes=FLOAT32),
]
