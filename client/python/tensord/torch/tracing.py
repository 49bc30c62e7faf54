"""One trace of a PyTorch function, and the checks that it will do what the function would."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, PendingUnbackedSymbolNotFound

from ..errors import Error
from ..tensor import Type
from . import export, gradients, nesting
from .host import NUMBERS, Slot, Snapshot
from .interception import Interception
from .lowering import lower
from .tape import Tape

_NEEDS_VALUE = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
)
_OWN_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<")


@dataclass
class Trace:
    tape: Tape = field(default_factory=Tape)
    outline: Any = None  # The result, with holes for the tape's results.
    held: dict[int, Any] = field(default_factory=dict)  # The real tensors among the tape's sources.
    names: dict[int, str] = field(default_factory=dict)  # What the user calls them.
    reached: list[int] = field(default_factory=list)  # Those that get a gradient.
    backward: list[str] = field(
        default_factory=list
    )  # What would run in PyTorch's backward pass, and is lost.


@contextlib.contextmanager
def _unvalidated_distributions() -> Iterator[None]:
    """Validation branches on values."""
    validating = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)


def _needs_value(failure: Exception) -> Error:
    frames = [
        x for x in traceback.extract_tb(failure.__traceback__) if not x.filename.startswith(_OWN_FOLDERS)
    ]
    place = f" at {frames[-1].filename}:{frames[-1].lineno} ({frames[-1].line})" if frames else ""
    return Error("unsupported", f"a branch or a size depends on the value of a tensor{place}")


class _Tracing:
    """`call(arguments)` runs the function. `roots` are what a snapshot of its Python state starts from."""

    def __init__(
        self, call: Callable[[list[Any]], Any], roots: tuple[Any, Any], types: Sequence[Type]
    ) -> None:
        self.call, self.roots, self.types = call, roots, types
        self.before = Snapshot(*roots)
        self.trace = Trace()
        self.count = 0

    def run(self) -> list[Any]:
        arguments = [
            export.placeholder(n, x.shape, getattr(torch, x.dtype)) for n, x in enumerate(self.types)
        ]
        mode = Interception(arguments)
        outputs: list[Any] = []
        try:
            with mode:
                self.trace.outline = nesting.hollow(self.call(arguments), outputs)
                outputs = [output.clone() for output in outputs]
            self.refuse_host_randomness()
            self.follow_gradients(mode, outputs)
            self.assign_replacements(mode)
            self.count, self.trace.held = len(outputs), dict(mode.held)
            outputs.append(export.end())
            if any(self.before.changes()) or self.before.has_grown():
                self.refuse_memory(mode, arguments)
        finally:
            self.before.restore()
        return outputs

    def refuse_host_randomness(self) -> None:
        if drawn := self.before.drawn():
            raise Error(
                "unsupported",
                f"the function draws from {', '.join(drawn)}, and every call would repeat that draw: "
                "use PyTorch's random ops, or pass the number as an argument",
            )

    def follow_gradients(self, mode: Interception, outputs: list[Any]) -> None:
        leaves, self.trace.backward = gradients.walk(outputs)
        reached = set(map(id, leaves))
        self.trace.reached = [
            n for n, real in mode.held.items() if id(mode.placeholders[id(real)]) in reached
        ]
        if mode.hooked:
            self.trace.backward.append("a hook from Tensor.register_hook")

    def assign_replacements(self, mode: Interception) -> None:
        """`self.mean = 0.9 * self.mean + ...` is a write to the tensor that was there."""
        writes = []
        for slot in list(self.before.changes()):
            old, new = mode.placeholders.get(id(slot.value)), slot.current()
            is_buffer = any(slot.owner is module._buffers for module in self.before.modules)
            if old is None and is_buffer and isinstance(slot.value, torch.Tensor):
                old = mode.stand_in(slot.value)
            if old is None or not isinstance(new, torch.Tensor):
                continue
            new = mode.stand_in(new)
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise Error("unsupported", f"the function gives {slot.name} another shape or dtype")
            if new is not old:
                writes.append((old, new.detach().clone()))
            slot.restore()
        for old, new in writes:
            old.detach().copy_(new)

    def refuse_memory(self, mode: Interception, arguments: list[Any]) -> None:
        """The function left something behind. A second call shows whether that matters to later ones."""
        left = [slot._replace(value=slot.current()) for slot in self.before.changes()]
        between = Snapshot(*self.roots)
        mode.begin_second_call(arguments)
        with mode:
            self.call(arguments)
        changes = list(between.changes())
        for slot in changes:
            if isinstance(slot.value, NUMBERS):
                raise _remembers(slot.name, "the Python number")
        for tensor in mode.carried:
            replaced = any(slot.value is tensor for slot in changes)
            if replaced or id(tensor) in mode.variable:
                raise _remembers(between.name_of(tensor) or _first_name(left), "the tensor")


def _first_name(slots: list[Slot]) -> str:
    return slots[0].name if slots else "that it makes"


def _remembers(name: str, kind: str) -> Error:
    return Error(
        "unsupported",
        f"the function keeps {kind} {name} from one call to the next: "
        "make it a buffer that exists before the first call",
    )


def trace(call: Callable[[list[Any]], Any], roots: tuple[Any, Any], types: Sequence[Type]) -> Trace:
    with export.LOCK, _unvalidated_distributions():
        tracing = _Tracing(call, roots, types)
        try:
            exported = export.export(tracing.run)
        except _NEEDS_VALUE as failure:
            raise _needs_value(failure) from failure
        result = tracing.trace
        result.tape = lower(exported, len(types), tracing.count)
    result.held = {number: x for number, x in result.held.items() if number in result.tape.sources}
    named = {id(slot.value): slot.name for slot in reversed(tracing.before.slots)}
    result.names = {n: named.get(id(x), f"a tensor of shape {list(x.shape)}") for n, x in result.held.items()}
    return result
