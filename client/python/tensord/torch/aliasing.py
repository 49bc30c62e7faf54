"""PyTorch's views and in-place ops, in terms of tensors that are values.

Each PyTorch tensor is a cell. Writing to a view rewrites the tensor that it looks at, and a view is derived
again when it is read after such a write.
"""

import math
from collections.abc import Callable
from typing import Any

from .tape import Tape, Value


class Cell:
    """A tensor with memory of its own."""

    def __init__(self, tape: Tape, example: Any, value: Value | None) -> None:
        self.tape = tape
        self.shape: tuple[int, ...] = tuple(example.shape)
        self.dtype = example.dtype
        self.root = self
        self.writes = 0
        self._value = value

    def _current(self) -> Value:
        assert self._value
        return self._value

    def read(self) -> Value:
        value = self._current()
        value.shape, value.dtype = self.shape, self.dtype
        value.differentiable &= self.dtype.is_floating_point
        return value

    def write(self, value: Value) -> None:
        self._value = value
        self.writes += 1

    def write_unnoticed(self, value: Value) -> None:
        """A write that autograd does not see: the gradient still goes to what the cell held before."""
        tape, old = self.tape, self.read()
        value = tape.detach(value)
        if old.differentiable:
            value = tape.add(value, tape.where(tape.isfinite(old), tape.sub(old, tape.detach(old)), 0))
        self.write(value)


class Held(Cell):
    """A tensor that outlives the call, such as a buffer. A write to it is an assign."""

    def __init__(self, tape: Tape, example: Any, number: int) -> None:
        super().__init__(tape, example, None)
        self._number = number

    def _source(self) -> Value:
        return self.tape.sources.setdefault(self._number, Value(self.dtype.is_floating_point))

    def _current(self) -> Value:
        # The source itself follows later assigns, and a value on the tape must not.
        self._value = self._value or self.tape.clone(self._source())
        return self._value

    def target(self) -> Value:
        """For an op that assigns to it."""
        self._value = None
        self.writes += 1
        self.tape.assigned.add(self._number)
        return self._source()

    def write(self, value: Value) -> None:
        self.tape.call("assign", 0, self.target(), value)
        self._value = value


class View(Cell):
    """`derive` gives it from its parent. `restore` gives the parent with the view's elements replaced."""

    def __init__(
        self,
        parent: Cell,
        example: Any,
        value: Value,
        derive: Callable[[Value], Value],
        restore: Callable[[Value, Value], Value] | None,
        detached: bool,
    ) -> None:
        super().__init__(parent.tape, example, value)
        self.root = parent.root
        self.writes = self.root.writes
        self._parent = parent
        self._derive = derive
        self._restore = restore or self._scatter
        self._detached = detached

    def _current(self) -> Value:
        if self.writes != self.root.writes:
            self._value, self.writes = self._derive(self._parent.read()), self.root.writes
        return super()._current()

    def write(self, value: Value) -> None:
        whole = self._restore(self._parent.read(), value)
        if self._detached:
            self._parent.write_unnoticed(whole)
        else:
            self._parent.write(whole)
        self._value, self.writes = value, self.root.writes

    def _scatter(self, whole: Value, part: Value) -> Value:
        """Right for any view: the same view of the elements' positions says where each belongs."""
        tape = self.tape
        positions = tape.reshape(tape.arange(math.prod(whole.shape)), whole.shape)
        positions.shape, positions.dtype = whole.shape, whole.dtype
        flat = tape.index_put(tape.reshape(whole, [-1]), [self._derive(positions)], part)
        return tape.reshape(flat, whole.shape)
