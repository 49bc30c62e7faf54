"""Where PyTorch's functions take or give a varying number of tensors."""

import functools
import itertools
from collections import namedtuple
from typing import Any


def as_list(operands: tuple[object, ...]) -> object:
    """Operands may come one by one, or in a list."""
    return operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands


@functools.cache
def _tuple_of(fields: tuple[str, ...]) -> Any:
    return namedtuple("".join(map(str.title, fields)), fields)


def asked_for(results: Any, *wanted: object) -> Any:
    """The wanted items of a named tuple, or a single one by itself. The daemon never computes the others."""
    kept = list(itertools.compress(results, wanted))
    if len(kept) == len(results):
        return results
    return kept[0] if len(kept) == 1 else _tuple_of(tuple(itertools.compress(results._fields, wanted)))(*kept)
