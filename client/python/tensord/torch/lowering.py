"""From an ATen graph to a tape."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..arrays import STORAGE
from ..errors import Error
from . import export, masks
from .aliasing import Cell, Held, View
from .decomposition import Decompositions, name_of
from .matching import match
from .rules import RESTORES, find_rule
from .tape import Tape, Value, find_nested, map_nested

# Python's arithmetic on what `item` gives.
_NUMBER_OPS = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "neg", "pow")},
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    operator.truediv: "div",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.and_: "bitwise_and",
    operator.or_: "bitwise_or",
    torch.sym_not: "logical_not",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_float: "clone",
}
_CHECKS = ("_assert", "sym_constrain", "_record_function")
# In-place ops whose plain twin has another name, or other arguments.
_TWINS = {
    "normal_": "normal_functional",
    **{f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")},
}
# In-place ops that change how a tensor is seen, and not its elements.
_RESTRIDES = {"detach", "requires_grad", "squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims"}
_BOOLEAN = re.compile("eq|ne|[lg][te]|(less|greater|not)(_equal)?|logical_.*")
_DECOMPOSITION_DEPTH = 8


class _Missing(Exception):
    """The op cannot be lowered. The message, if any, says in which case."""


def _arguments(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """All of them, in the schema's order."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def _plain_twin(op: Any) -> Any:
    """The overload that returns what an in-place op, or one with `out`, writes."""
    name = name_of(op)
    packet = getattr(torch.ops.aten, _TWINS.get(name, name.removesuffix("_")), None)
    wanted = [str(argument.type) for argument in op._schema.arguments if not argument.is_out]
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    for twin in sorted(overloads, key=lambda twin: len(twin._schema.arguments)):
        arguments = twin._schema.arguments
        same = [str(argument.type) for argument in arguments[: len(wanted)]] == wanted
        if (
            same
            and not twin._schema.is_mutable
            and all(x.has_default_value() for x in arguments[len(wanted) :])
        ):
            return twin
    return None


def _check_example(example: Any) -> None:
    for tensor in find_nested(torch.Tensor, example):
        if not all(isinstance(size, int) for size in tensor.shape):
            raise _Missing("with a shape that depends on data")
        if str(tensor.dtype).removeprefix("torch.") not in STORAGE:
            raise _Missing(f"of {tensor.dtype}")


def _first_example(node: Any) -> Any:
    return node.args[0].meta.get("val") if node.args and isinstance(node.args[0], torch.fx.Node) else None


def _shares_memory(first: Any, second: Any) -> bool:
    tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return tensors and first.untyped_storage()._cdata == second.untyped_storage()._cdata


def _as_tensor(example: Any) -> Any:
    """A number that came from a tensor stays one, of rank 0."""
    if isinstance(example, torch.Tensor):
        return example
    dtypes = {torch.SymFloat: torch.float32, torch.SymInt: torch.int64, torch.SymBool: torch.bool}
    return Value(dtype=dtypes.get(type(example), torch.float32))


def _read(tree: Any) -> Any:
    return map_nested(lambda cell: cell.read(), Cell, tree)


class _Lowering:
    def __init__(
        self, tape: Tape, source: Callable[[int, Any], Cell], outer: "_Lowering | None" = None
    ) -> None:
        """`source` gives each placeholder's cell. `outer` met the op that this graph decomposes."""
        self.tape = tape
        self.source = source
        self.depth: int = outer.depth + 1 if outer else 0
        self.decompositions: Decompositions = outer.decompositions if outer else Decompositions()
        self.tracking: bool = outer.tracking if outer else True  # False in a no_grad region.
        self.missing: dict[str, None] = {}
        self.ended = False

    def program(self, exported: Any) -> list[Any]:
        inputs = exported.graph_signature.input_specs
        placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
        literals = []
        for spec, node in zip(inputs, placeholders, strict=True):
            value = Value()
            self.tape.literals[value] = exported.constants[spec.target]
            literals.append(Cell(self.tape, node.meta["val"], value))
        return self.graph(exported.graph_module, literals)

    def graph(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        cells: dict[Any, Any] = {}
        remaining = iter(inputs)
        for node in module.graph.nodes:
            args, kwargs = map_nested(cells.get, torch.fx.Node, [node.args, node.kwargs])
            if node.op == "output":
                return list(args[0]) if isinstance(args[0], list) else [args[0]]
            if node.op == "placeholder":
                cells[node] = next(remaining)
            elif node.op == "get_attr":
                cells[node] = getattr(module, node.target)
            elif node.target is export.end:
                self.ended = True
            elif not self.ended:
                cells[node] = self.node(node, args, kwargs, cells)
        return []

    def node(self, node: Any, args: list[Any], kwargs: dict[str, Any], cells: dict[Any, Any]) -> Any:
        target, example = node.target, node.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if target is export.placeholder:
            return self.source(args[0], example)
        if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            return self.region(args[0], args[1], args[2:])
        if target is torch.ops.higher_order.wrap_with_autocast:
            return self.without_autocast(args[4], args[5:])
        if target in _NUMBER_OPS:
            return self.cells(example, self.tape.call(_NUMBER_OPS[target], 1, *_read(args))[0])
        is_op = isinstance(target, torch._ops.OpOverload)
        if is_op and (name_of(target).startswith(_CHECKS) or name_of(target) == "sym_size"):
            return None
        try:
            if not is_op:
                raise _Missing
            _check_example(example)
            args = _arguments(target, args, kwargs)
            if target is torch.ops.aten.scaled_dot_product_attention.default:
                args = masks.simplify(node, cells, args)
            return self.op(target, args, example, _first_example(node))
        except _Missing as case:
            self.note(node, str(case))
            return self.stand_in(example)

    def note(self, node: Any, case: str) -> None:
        """Leaves out an op that is missing only because an earlier one gave it a shape or dtype."""
        try:
            _check_example([operand.meta.get("val") for operand in node.all_input_nodes])
        except _Missing:
            return
        name = getattr(node.target, "overloadpacket", None) or node.target.__name__
        self.missing[f"{name} {case}".strip()] = None

    def stand_in(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self.stand_in(item) for item in example]
        return Cell(self.tape, _as_tensor(example), Value())

    def region(self, tracking: bool, module: Any, inputs: list[Any]) -> list[Any]:
        outer, self.tracking = self.tracking, tracking
        results = self.graph(module, inputs)
        self.tracking = outer
        return results

    def without_autocast(self, module: Any, inputs: list[Any]) -> list[Any]:
        """A region that enables autocast has been refused already."""
        first = len(self.tape.steps)
        results = self.graph(module, inputs)
        self.tape.exact.update(range(first, len(self.tape.steps)))
        return results

    def cells(self, example: Any, values: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self.cells(*pair) for pair in zip(example, values, strict=True)]
        return Cell(self.tape, _as_tensor(example), self.tracked(values))

    def tracked(self, value: Value) -> Value:
        return self.tape.detach(value) if value.differentiable and not self.tracking else value

    def op(self, op: Any, args: list[Any], example: Any, first: Any) -> Any:
        """`first` is an example of the first argument."""
        if op._schema.is_mutable:
            return self.in_place(op, args, example, first)
        if op is torch.ops.aten.dropout.default and not (args[1] and args[2]):
            return args[0]  # As in eager PyTorch, though the example is a copy.
        values = self.values(op, self.operands(op, args), example)
        if values is None:
            return self.decompose(op, args, example)
        if isinstance(example, list | tuple):
            if example and _shares_memory(first, example[0]):
                return [self.view(op, args, example, value, index) for index, value in enumerate(values)]
        elif _shares_memory(first, example):
            return self.view(op, args, example, values, None)
        return self.cells(example, values)

    def operands(self, op: Any, args: list[Any]) -> list[Any]:
        """The norms assign to their running statistics, though their schemas do not say so."""
        names = [argument.name for argument in op._schema.arguments]
        named = dict(zip(names, args, strict=True))
        updates = name_of(op) in ("batch_norm", "instance_norm")
        if not updates or not (named.get("training") or named.get("use_input_stats")):
            return list(_read(args))
        statistics = [named[name] for name in ("running_mean", "running_var") if named[name]]
        if not all(isinstance(cell, Held) for cell in statistics):
            raise _Missing("with running statistics that are not whole buffers")
        return [arg.target() if arg in statistics else _read(arg) for arg in args]

    def values(self, op: Any, args: list[Any], example: Any) -> Any:
        """The op's results by a rule, or by our op of that name. None if there is neither."""
        name = name_of(op)
        if rule := find_rule(name, op._overloadname, args):
            return rule(self.tape, example, *args)
        matched = match(name, op._schema, args) if op.namespace in ("aten", "prims") else None
        if not matched:
            return None
        several = isinstance(example, list | tuple)
        results = self.tape.call(matched[0], len(example) if several else 1, **matched[1])
        return results if several else results[0]

    def view(self, op: Any, args: list[Any], example: Any, value: Value, index: int | None) -> View:
        rest, name = _read(args[1:]), name_of(op)
        detached = name == "detach" or not self.tracking

        def derive(whole: Value) -> Value:
            values = self.values(op, [whole, *rest], example)
            part: Value = values if index is None else values[index]
            return self.tape.detach(part) if detached else part

        def restore(whole: Value, part: Value) -> Value:
            return RESTORES[name](self.tape, whole, part, *rest)

        own = example if index is None else example[index]
        return View(
            args[0], own, self.tracked(value), derive, restore if name in RESTORES else None, detached
        )

    def in_place(self, op: Any, args: list[Any], example: Any, first: Any) -> Any:
        name = name_of(op).removesuffix("_")
        if name == "requires_grad":
            return args[0]
        twin = _plain_twin(op)
        if not twin:
            return self.decompose(op, args, example)
        if name in _RESTRIDES:
            return self.op(twin, args, example, example)
        outs = [arg for arg, argument in zip(args, op._schema.arguments, strict=True) if argument.is_out]
        results = self.op(twin, _arguments(twin, args[: len(args) - len(outs)], {}), example, None)
        targets = outs or args[:1]
        # A needless cast would undo mixed precision, in which a traced float32 may be a half type.
        dtypes = {cell.dtype for cell in find_nested(Cell, args)}
        keeps_dtype = len(dtypes) == 1 and dtypes.pop().is_floating_point and not _BOOLEAN.fullmatch(name)
        for target, result in zip(find_nested(Cell, targets), find_nested(Cell, results), strict=True):
            if target.shape != result.shape:
                raise _Missing("with an `out` of another shape")
            write = target.write if self.tracking else target.write_unnoticed
            write(result.read() if keeps_dtype and not outs else self.tape.cast(result.read(), target.dtype))
        return targets if len(targets) > 1 else targets[0]

    def decompose(self, op: Any, args: list[Any], example: Any) -> Any:
        exported = self.depth < _DECOMPOSITION_DEPTH and self.decompositions.graph(op, args)
        if not exported:
            raise _Missing
        cells = find_nested(Cell, args)
        inner = _Lowering(self.tape, lambda number, _: cells[number], self)
        results = inner.program(exported)
        if inner.missing:
            raise _Missing
        return results if isinstance(example, list | tuple) else next(iter(results), None)


def lower(exported: Any, arguments: int, results: int) -> Tape:
    """Placeholders numbered below `arguments` are the call's own. The others outlive it."""
    tape = Tape()

    def source(number: int, example: Any) -> Cell:
        if number >= arguments:
            return Held(tape, example, number)
        tape.sources[number] = Value(differentiable=True)
        return Cell(tape, example, tape.sources[number])

    lowering = _Lowering(tape, source)
    cells = lowering.program(exported)
    if lowering.missing:
        raise Error("unsupported", f"the model uses ops that tensord lacks: {', '.join(lowering.missing)}")
    tape.results = _read(cells[:results])
    return tape
