"""Reading and writing by index, and the selections that are sized by data."""

from typing import Any

import torch
from rows import FLOAT32, NUMBERS, Given, Index, Mask, T, invalid, known, row

long = torch.tensor
DISTINCT = long([[0, 4, 2], [3, 1, 0]])  # Along either dimension.
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def key_of(indices: list[torch.Tensor], dims: list[int] | None, rank: int) -> list[Any]:
    picks = dict(zip([dim % rank for dim in dims or range(len(indices))], indices, strict=True))
    return [picks.get(dim) for dim in range(rank)]


def index(x: torch.Tensor, indices: list[torch.Tensor], dims: list[int] | None = None) -> Any:
    return torch.ops.aten.index(x, key_of(indices, dims, x.ndim))


def index_put(x: torch.Tensor, indices: Any, values: Any, accumulate: bool = False, dims: Any = None) -> Any:
    return torch.ops.aten.index_put(x, key_of(indices, dims, x.ndim), values, accumulate)


def stitch(indices: list[torch.Tensor], data: list[torch.Tensor]) -> torch.Tensor:
    rest = data[0].shape[indices[0].ndim :]
    merged = data[0].new_zeros((max(int(x.max()) for x in indices) + 1, *rest))
    for places, slices in zip(indices, data, strict=True):
        for place, piece in zip(places.flatten(), slices.reshape(-1, *rest), strict=True):
            merged[place] = piece
    return merged


def partition(data: torch.Tensor, partitions: torch.Tensor, count: int) -> tuple[torch.Tensor, ...]:
    return tuple(data[partitions == i] for i in range(count))


def last_wins(op: str, *args: Any, gives: Any, gradients: Any) -> Any:
    return known(op, *args, gives=gives, gradients=gradients, dtypes=(torch.float32, torch.int64))


READING = [
    row("gather", T(4, 5), 1, Index(5, 3, 7), grad=2),
    row("gather", T(4, 5, 2), -3, Index(4, 6, 5, 2), dtypes=FLOAT32),
    row("gather", T(), 0, long(0), dtypes=FLOAT32),
    row("gather", T(4, 5), 1, Index(5, 4, 0), dtypes=FLOAT32),
    invalid("gather", T(4, 5), 1, long([[5]]), error="index 5 is out of range for dimension 1, of size 5"),
    invalid("gather", T(4, 5), 1, long([[-1]]), error="index -1"),
    invalid("gather", T(4, 5), 1, Index(5, 5, 1), error="larger"),
    invalid("gather", T(4, 5), 1, T(4, 1), error="int64"),
    row("index_select", T(3, 5, 20), 1, Index(5, 9), grad=2),
    row("index_select", T(3, 5), -1, Index(5, 4, dtype=torch.int32), dtypes=FLOAT32, empty=True),
    row("index_select", T(3, 5), 0, long(2), dtypes=FLOAT32),
    row("index_select", T(), 0, long([0]), dtypes=FLOAT32),
    invalid("index_select", T(3, 5), 0, long([3]), error="index 3"),
    invalid("index_select", T(3, 5), 0, Index(3, 2, 2), error="one dimension"),
    row("index", T(4, 5, 6), [long([[-4], [3]]), long([0, -1, 4])], oracle=index, grad=2),
    *[
        row("index", T(3, 4, 5, 6), [Index(3, 2, 1), Index(3, 7)], dims, oracle=index, dtypes=FLOAT32)
        for dims in ([1, 2], [2, 1], [0, 2], [1, -1], [2, 3])
    ],
    row("index", T(4, 5), [long(1)], [1], oracle=index, dtypes=FLOAT32),
    row("index", T(4, 5), [Index(4, 0, 2)], oracle=index, dtypes=FLOAT32),
    invalid("index", T(4, 5), [long([-5])], error="index -5 is out of range for dimension 0, of size 4"),
    invalid("index", T(4, 5), [Index(4, 2), Index(4, 3)], error="broadcast"),
    invalid("index", T(4), [Index(4, 2), Index(4, 2)], error="got 2 indices"),
    invalid("index", T(4, 5), [Index(4, 2), Index(4, 2)], [1, 1], error="twice"),
    invalid("index", T(0, 5), [long([0])], error="of size 0"),
    row("embedding", Index(6, 4, 5), T(6, 33), grad=2),
    row("embedding", long([0, 2, 2, 1]), T(3, 4), padding_idx=-1, dtypes=FLOAT32, grad=2),
    row("embedding", long(1), T(3, 4), dtypes=FLOAT32),
    row("embedding", Index(3, 0), T(3, 4), dtypes=FLOAT32),
    invalid("embedding", long([3]), T(3, 4), error="index 3"),
    invalid("embedding", long([0]), T(3, 4), padding_idx=3, error="padding_idx is 3"),
    invalid("embedding", long([0]), T(3), error="two dimensions"),
]

WRITING = [
    row("scatter", T(3, 5), 1, DISTINCT, T(2, 3), grad=2),
    row("scatter", T(5, 3), 0, DISTINCT, T(4, 4), dtypes=FLOAT32, grad=0),
    row("scatter", T(5, 3), 0, DISTINCT, 2.5, dtypes=FLOAT32),
    row("scatter", T(3, 5), 1, Index(5, 3, 8), T(3, 8), reduce="multiply", dtypes=FLOAT32, grad=0),
    row("scatter", T(), 0, long(0), T(), dtypes=FLOAT32),
    row("scatter", T(3, 5), 1, Index(5, 3, 0), T(3, 0), dtypes=FLOAT32),
    last_wins(
        "scatter", Given([1, 2]), 0, long([1, 1]), Given([5, 6]), gives=[1, 6], gradients=[[1, 0], [0, 1]]
    ),
    invalid("scatter", T(3), 0, long([3]), T(1), error="index 3"),
    invalid("scatter", T(3), 0, long([0, 1]), T(1), error="larger than src"),
    invalid("scatter", T(3), 0, long([0]), T(1, dtype=torch.int32), error="dtype of input"),
    row("scatter_add", T(3, 5), 1, Index(5, 3, 8), T(3, 8), grad=2, tolerance=4),
    invalid("scatter_add", T(3), 0, long([-1]), T(1), error="index -1"),
    *[
        row(
            "scatter_reduce",
            T(6, 3),
            0,
            Index(6, 7, 3),
            T(7, 3),
            how,
            include_self=own,
            tolerance=4,
            dtypes=NUMBERS if own else (torch.float32, torch.int8),
        )
        for how in REDUCTIONS
        for own in (True, False)
    ],
    *[
        row("scatter_reduce", T(4, 9), 0, Index(4, 4, 9), T(4, 9), how, dtypes=FLOAT32, special=True, grad=0)
        for how in REDUCTIONS
    ],
    row("scatter_reduce", Given([2, 0, 3]), 0, long([0, 0, 1, 2, 2]), Given([0, 4, 5, 0, 0]), "prod"),
    row("scatter_reduce", Given([2, 1]), 0, long([0, 0, 1, 1]), Given([2, 2, 3, 3]), "amax"),
    invalid("scatter_reduce", T(3), 0, long([0]), T(1), "median", error="median"),
    row("index_put", T(4, 5, 6), [long([[-4], [3]]), long([0, -1, 2])], T(3, 1), oracle=index_put, grad=2),
    row("index_put", T(4, 20), [Index(4, 9)], T(9, 20), True, oracle=index_put, tolerance=4),
    row(
        "index_put",
        T(3, 4, 5),
        [long([2, 0]), long([1])],
        T(2, 4),
        dims=[0, 2],
        oracle=index_put,
        dtypes=FLOAT32,
    ),
    row("index_put", T(3, 4), [long([1])], T(), oracle=index_put, dtypes=FLOAT32),
    last_wins(
        "index_put", Given([1, 2]), [long([0, -2])], Given([5, 6]), gives=[6, 2], gradients=[[0, 1], [0, 1]]
    ),
    invalid("index_put", T(3, 4), [long([0, 1])], T(3, 4), error="broadcast"),
    invalid("index_put", T(3, 4), [long([3])], T(4), error="index 3"),
    row("index_copy", T(2, 5, 20), 1, long([4, 0, 2]), T(2, 3, 20), grad=2),
    row("index_copy", T(), 0, long([0]), T(), dtypes=FLOAT32),
    invalid("index_copy", T(3, 4), 0, long([0, 1]), T(2, 3), error=r"expected shape \[2, 4\]"),
    row("slice_scatter", T(3, 8), T(3, 3), 1, 1, -1, 2, grad=2),
    row("slice_scatter", T(3, 8), T(3, 8), dtypes=FLOAT32),
    row("slice_scatter", T(3, 8), T(0, 8), start=5, dtypes=FLOAT32),
    invalid("scatter", T(3), 0, long([0]), 300, dtypes=(torch.uint8,), error="fits uint8"),
    invalid("index_put", T(3), [long([0])], -129, dtypes=(torch.int8,), error="fits int8"),
    invalid("slice_scatter", T(3, 8), T(2, 8), error="slice's shape"),
    known("invert_permutation", Given([2, 0, 1]), gives=[1, 2, 0], dtypes=(torch.int64, torch.int32)),
    row("invert_permutation", torch.arange(1000) * 7 % 1000, oracle=torch.argsort, dtypes=FLOAT32),
    invalid("invert_permutation", long([0, 0, 1]), error="lacks 2"),
    invalid("invert_permutation", long([1, 2, 0, 4])),
]

SIZED = [
    row("nonzero", T(3, 4, 5, low=-1, high=1), empty=True, rank0=True, special=True, grad=0),
    row("masked_select", T(3, 4, 5), Mask(4, 1), empty=True, rank0=True),
    row("masked_select", T(5), Mask(3, 5), dtypes=FLOAT32),
    known("masked_select", Given([1, 2]), long([False, False]), gives=torch.zeros(0), gradients=[[0, 0]]),
    invalid("masked_select", T(3), T(3), error="expected bools"),
    invalid("masked_select", T(3), Mask(4), error="broadcast"),
    known("dynamic_stitch", [long([0, 2]), long([1, 2])], [Given([5, 6]), Given([7, 8])], gives=[5, 7, 8]),
    row(
        "dynamic_stitch", [Index(9, 2, 3), long(11), Index(9, 4)], [T(2, 3, 5), T(5), T(4, 5)], oracle=stitch
    ),
    invalid("dynamic_stitch", [long([-1])], [T(1)], error="index -1"),
    invalid("dynamic_stitch", [long([0])], [T(2)], error="shape of its index"),
    invalid("dynamic_stitch", [long([0]), long([1])], [T(1, 2), T(1, 3)], error="like those of the first"),
    row("dynamic_partition", T(4, 6, 2), Index(3, 4, 6), 4, oracle=partition, empty=True),
    row("dynamic_partition", T(50000), Index(3, 50000), 3, oracle=partition, dtypes=FLOAT32),
    row("dynamic_partition", T(3), long(1), 2, oracle=partition, dtypes=FLOAT32),
    invalid("dynamic_partition", T(2), long([0, 2]), 2, error="index 2"),
    invalid("dynamic_partition", T(2), long([0, 0]), 0, error="num_partitions is 0"),
]

ROWS = READING + WRITING + SIZED
