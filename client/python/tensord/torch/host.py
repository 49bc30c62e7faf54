"""The Python state that a function can see, all of which a trace freezes."""

import dis
import functools
import inspect
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
NUMBERS = (int, float, np.number, np.bool_)
_PLAIN = (*NUMBERS, str)
# A longer container is data, such as a vocabulary, and a search through it would be slow.
_LONGEST = 1024
_DEEPEST = 4  # Steps from a function or a module.
ABSENT = object()


class Slot(NamedTuple):
    """A variable, an attribute or an item, and what it held."""

    name: str
    owner: Any
    key: Any
    value: Any
    mentioned: bool  # Whether the user's code names it, and each step on the way to it.

    def current(self) -> Any:
        try:
            return self.owner.cell_contents if self.key is ABSENT else self.owner[self.key]
        except (LookupError, ValueError):
            return ABSENT

    def restore(self) -> None:
        if self.key is ABSENT:
            self.owner.cell_contents = self.value
        elif self.value is ABSENT:
            self.owner.pop(self.key, None)
        else:
            self.owner[self.key] = self.value


def same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, _PLAIN) and isinstance(new, _PLAIN) and bool(old == new))


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> frozenset[Any]:
    """The globals, attributes and keys that the code mentions."""
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    keys = [constant for constant in code.co_consts if isinstance(constant, str | int)]
    return frozenset([*code.co_names, *keys]).union(*inner)


@functools.lru_cache(maxsize=1024)
def _read_only(code: types.CodeType) -> frozenset[Any]:
    """Those of its names that it does not assign to as attributes."""
    return _names(code) - {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_ATTR"}


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator)


class Snapshot:
    """What can be reached from a function's variables and a model's attributes."""

    def __init__(self, function: Callable[..., Any], model: Any) -> None:
        self.slots: list[Slot] = []
        self.modules: list[Any] = []
        self._keys: list[tuple[str, dict[Any, Any], set[Any]]] = []
        self._lengths: list[tuple[list[Any], int]] = []
        self._generators = {"random": random._inst, "numpy.random": np.random.mtrand._rand}
        self._mentions: set[Any] = set()
        self._seen: set[int] = set()
        self._queue = deque([("the function", function, 0, True), ("model", model, 0, True)])
        while self._queue:
            self._visit(*self._queue.popleft())
        self._states = {name: _state_of(generator) for name, generator in self._generators.items()}

    def _visit(self, name: str, thing: Any, depth: int, mentioned: bool) -> None:
        if id(thing) in self._seen or depth > _DEEPEST:
            return
        self._seen.add(id(thing))
        if isinstance(thing, _GENERATORS) and not isinstance(thing, random.SystemRandom):
            self._generators[name] = thing
        elif isinstance(thing, types.FunctionType):
            if mentioned:
                self._visit_function(thing, depth)
        elif isinstance(thing, types.MethodType):
            self._queue += [
                (name, thing.__func__, depth, mentioned),
                ("self", thing.__self__, depth, mentioned),
            ]
        elif isinstance(thing, functools.partial):
            parts = [(name, thing.func), *((name, arg) for arg in thing.args), *thing.keywords.items()]
            self._queue += [(label, part, depth, mentioned) for label, part in parts]
        elif isinstance(thing, torch.nn.Module):
            self._visit_module(name, thing, mentioned)
        elif isinstance(thing, dict | list | tuple):
            self._visit_items(name, thing, depth, mentioned)
        elif not isinstance(thing, torch.Tensor | type | types.ModuleType) and hasattr(thing, "__dict__"):
            self._visit_object(name, thing, depth, mentioned)

    def _add(self, slot: Slot, depth: int) -> None:
        self.slots.append(slot)
        if slot.value is not None and not isinstance(slot.value, _PLAIN):
            self._queue.append((slot.name, slot.value, depth + 1, slot.mentioned))

    def _visit_function(self, function: types.FunctionType, depth: int) -> None:
        if str(function.__module__).partition(".")[0] in ("torch", "numpy"):
            return
        names = _names(function.__code__)
        self._mentions |= _read_only(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            slot = Slot(name, cell, ABSENT, ABSENT, True)
            self._add(slot._replace(value=slot.current()), depth)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self._queue += [(f"a default of {function.__name__}", x, depth + 1, True) for x in defaults]
        for name in sorted(names & function.__globals__.keys()):
            self._add(Slot(name, function.__globals__, name, function.__globals__[name], True), depth)

    def _visit_module(self, name: str, module: Any, mentioned: bool) -> None:
        self.modules.append(module)
        forward = inspect.unwrap(type(module).forward)
        names = _read_only(forward.__code__) if isinstance(forward, types.FunctionType) else frozenset()
        self._queue.append((name, forward, _DEEPEST - 1, True))
        for table in (module._parameters, module._buffers, module._modules, vars(module)):
            self._keys.append((name, table, set(table)))
            self._seen.add(id(table))
            for key, value in list(table.items()):
                named = table is module._modules or key in names or key in self._mentions
                if not key.endswith("hooks"):
                    self._add(Slot(f"{name}.{key}", table, key, value, mentioned and named), 0)

    def _visit_items(self, name: str, items: Any, depth: int, mentioned: bool) -> None:
        if len(items) > _LONGEST:
            return
        if isinstance(items, dict):
            self._keys.append((name, items, set(items)))
        elif isinstance(items, list):
            self._lengths.append((items, len(items)))
        for key, value in list(items.items() if isinstance(items, dict) else enumerate(items)):
            self._add(Slot(f"{name}[{key!r}]", items, key, value, mentioned and key in self._mentions), depth)

    def _visit_object(self, name: str, thing: Any, depth: int, mentioned: bool) -> None:
        # These change as a trace runs, and have no bearing on it.
        if type(thing).__module__.partition(".")[0] in ("tensord", "logging", "threading", "torch"):
            return
        attributes = vars(thing)
        self._keys.append((name, attributes, set(attributes)))
        if mentioned and callable(thing):
            self._visit(name, type(thing).__call__, depth, True)
        for key, value in list(attributes.items()):
            self._add(
                Slot(f"{name}.{key}", attributes, key, value, mentioned and key in self._mentions), depth
            )

    def changes(self) -> Iterator[Slot]:
        """The slots that hold something else now, or are new."""
        yield from (slot for slot in self.slots if not same(slot.value, slot.current()))
        for name, table, keys in self._keys:
            yield from [Slot(f"{name}.{key}", table, key, ABSENT, False) for key in table.keys() - keys]

    def has_grown(self) -> bool:
        return any(len(items) != length for items, length in self._lengths)

    def drawn(self) -> list[str]:
        """The random number generators that have moved on."""
        return [name for name, state in self._states.items() if _state_of(self._generators[name]) != state]

    def restore(self) -> None:
        """Puts back the modules' attributes, and whatever else was given a traced tensor."""
        tables = {id(table) for x in self.modules for table in (vars(x), x._buffers, x._parameters)}
        for slot in list(self.changes()):
            if id(slot.owner) in tables or isinstance(slot.current(), torch._subclasses.FakeTensor):
                slot.restore()

    def name_of(self, thing: Any) -> str | None:
        return next((slot.name for slot in self.slots if slot.value is thing), None)
