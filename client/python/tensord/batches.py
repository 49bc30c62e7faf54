"""A batch as a list of columns, and the name of its nesting."""

import functools
import hashlib
from typing import Any

from .errors import invalid
from .trees import Structure, flatten

NAME_LIMIT = 128


def columns_of(batch: tuple[object, ...]) -> tuple[Structure, list[Any]]:
    """A mapping's columns are in the order of its keys, whichever order it was filled in."""
    columns: list[Any] = []
    return flatten(batch, columns, sort=True), columns


def as_batch(value: object) -> tuple[object, ...]:
    """A plain tuple is the batch's parts, and anything else its only part."""
    return value if type(value) is tuple else (value,)


def _describe(structure: Any) -> str:
    if structure is None:
        return "_"
    if len(structure) == 1:
        return ascii(structure[0])
    kind, keys, parts = structure
    keys = getattr(kind, "_fields", keys)
    if keys is None:
        return f"({', '.join(map(_describe, parts))})"
    for key in keys:
        if type(key) not in (str, int):
            raise invalid(f"a batch has the key {key!r}, expected a string or an integer")
    items = ", ".join(f"{key!a}: {_describe(part)}" for key, part in zip(keys, parts, strict=True))
    return f"{{{items}}}"


@functools.lru_cache(maxsize=1024)
def variant_of(structure: Any, transform: str | None = None) -> str | None:
    """The same in every process, so that any of them finds the graphs that another has sent.

    `transform` is the role of the one in front of the loss, if there is one.
    """
    words = [f"{transform} transform"] if transform else []
    if any(part is not None for part in structure[2]):
        words.append(_describe(structure))
    name = " of ".join(words)
    if len(name) > NAME_LIMIT:
        name = f"{name[:60]}... {hashlib.sha256(name.encode()).hexdigest()}"
    return name or None
