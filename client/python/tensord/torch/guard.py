"""Notices when something that traces have frozen is changed on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..errors import Error
from .host import NUMBERS, Slot, same

# It is compared at every step, so a larger array is only checked for being the same object.
_ARRAY_BYTES = 4096


class Guard:
    def __init__(self, slots: list[Slot]) -> None:
        named = [slot for slot in slots if slot.mentioned and slot.key != "training"]
        self._slots = [slot for slot in named if isinstance(slot.value, (*NUMBERS, str, np.ndarray))]
        arrays = [slot for slot in named if isinstance(slot.value, np.ndarray)]
        self._contents = [
            (slot, slot.value.tobytes()) for slot in arrays if slot.value.nbytes <= _ARRAY_BYTES
        ]
        self._tensor_slots = [slot for slot in named if isinstance(slot.value, torch.Tensor)]
        self._versions: dict[int, tuple[str, Any, int]] = {}

    def watch(self, name: str, tensor: Any) -> None:
        """Adds a tensor that a trace has copied."""
        if id(tensor) not in self._versions and not tensor.is_inference():
            self._versions[id(tensor)] = name, tensor, tensor._version
            self._slots += [slot for slot in self._tensor_slots if slot.value is tensor]

    def _changed(self) -> Iterator[str]:
        yield from (slot.name for slot in self._slots if not same(slot.value, slot.current()))
        yield from (slot.name for slot, content in self._contents if slot.value.tobytes() != content)
        yield from (name for name, tensor, version in self._versions.values() if tensor._version != version)

    def check(self) -> None:
        if name := next(self._changed(), None):
            raise Error(
                "failed_precondition",
                f"{name} has changed, but the daemon has the value that it had at first: "
                "pass it as an argument instead",
            )
