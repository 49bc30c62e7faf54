"""Columns that the daemon keeps on disk for jobs to train on."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

from . import arrays
from .batches import as_batch, columns_of
from .connection import PAYLOAD_LIMIT, Message
from .errors import invalid
from .handle import Handle
from .session import Session
from .tensor import Tensor, Type


class HostColumn:
    """An array that may be larger than memory, so it is only ever converted a few rows at a time."""

    def __init__(self, data: Any) -> None:
        self._dtype = data.dtype if isinstance(data, Tensor) else None
        if isinstance(data, Tensor):
            data = data.numpy()
        elif not (hasattr(data, "shape") and hasattr(data, "dtype") and hasattr(data, "__getitem__")):
            data = arrays.to_storage(data)[0]
        if not data.shape:
            raise invalid(
                "a dataset's column is a single number, expected an array with a row for each sample"
            )
        self._data = data
        self.shape = [int(size) for size in data.shape]
        self.dtype = arrays.to_storage(data[:0], self._dtype)[1]

    def chunks(self) -> Iterator[memoryview]:
        row_bytes = math.prod(self.shape[1:]) * arrays.STORAGE[self.dtype].itemsize
        rows = max(PAYLOAD_LIMIT // max(row_bytes, 1), 1)
        for start in range(0, self.shape[0], rows):
            yield arrays.bytes_of(arrays.to_storage(self._data[start : start + rows], self.dtype)[0])


class Dataset(Handle):
    """Made by `Client.dataset`. Its length is the number of samples."""

    def __init__(self, session: Session, batch: tuple[object, ...]) -> None:
        super().__init__(session)
        self._structure, columns = columns_of(batch)
        if not columns:
            raise invalid("a dataset has no columns, expected at least one array")
        if all(isinstance(column, Tensor) for column in columns):
            reply = session.make(self, {"do": "dataset", "tensors": columns})
        else:
            reply = self._upload([HostColumn(column) for column in columns])
        self._columns: list[Message] = reply["columns"]

    def _upload(self, columns: list[HostColumn]) -> Message:
        digest = hashlib.sha256()
        for column in columns:
            for chunk in column.chunks():
                digest.update(chunk)
        types = [{"dtype": column.dtype, "shape": column.shape} for column in columns]
        reply = self._session.make(self, {"do": "dataset", "columns": types, "digest": digest.hexdigest()})
        if not reply["held"]:
            for column in columns:
                for chunk in column.chunks():
                    self._session.write({"do": "dataset_write", "dataset": self}, chunk)
            self._session.ask({"do": "dataset_finish", "dataset": self})
        return reply

    def __len__(self) -> int:
        return int(self._columns[0]["shape"][0])

    def _batch_types(self, size: int, device: str) -> tuple[Type, ...]:
        return tuple(Type(column["dtype"], (size, *column["shape"][1:]), device) for column in self._columns)

    def _batch_sizes(self, batch_size: int, drop_last: bool = False) -> list[int]:
        """The sizes that the batches of one pass have."""
        whole, rest = divmod(len(self), batch_size)
        return [size for size in (batch_size if whole else 0, 0 if drop_last else rest) if size]


def as_dataset(session: Session, data: object) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(session, as_batch(data))
