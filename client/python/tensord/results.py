"""The results of ops whose arguments decide how many there are."""

import functools
import itertools
from collections import namedtuple
from typing import Any


@functools.cache
def _tuple_of(fields: tuple[str, ...]) -> Any:
    return namedtuple("".join(map(str.title, fields)), fields)


def asked_for(results: Any, *wanted: object) -> Any:
    """The wanted items of a named tuple, or a single one by itself. The daemon never computes the others."""
    kept = list(itertools.compress(results, wanted))
    if len(kept) == len(results):
        return results
    return kept[0] if len(kept) == 1 else _tuple_of(tuple(itertools.compress(results._fields, wanted)))(*kept)
