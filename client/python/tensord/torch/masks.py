"""Finds attention masks that are plainly causal, or hide nothing.

Under a trace, transformers spells these out as tensors. Attention that is told instead skips what is hidden.
"""

from typing import Any

import torch

from .aliasing import Cell


def _evaluate(node: Any, cells: dict[Any, Any], known: dict[Any, Any]) -> Any:
    """The node's value, if it is the same in every call. Else None."""
    if node not in known:
        op, cell = node.target, cells.get(node)
        pure = getattr(op, "namespace", None) == "aten" and torch.Tag.nondeterministic_seeded not in op.tags
        known[node] = None
        if not pure or not isinstance(cell, Cell) or cell.root.writes or op._schema.is_mutable:
            return None
        if all(_evaluate(operand, cells, known) is not None for operand in node.all_input_nodes):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), known.get)
            known[node] = op(*args, **kwargs)
    return known[node]


def simplify(node: Any, cells: dict[Any, Any], args: list[Any]) -> list[Any]:
    """The arguments of a scaled_dot_product_attention node, without the mask if that is possible."""
    query, key, value, mask, dropout, causal, *rest = args
    if not mask or causal or mask.dtype != torch.bool:
        return args
    given = node.args[3] if len(node.args) > 3 else node.kwargs["attn_mask"]
    if "causal" not in given.meta:
        given.meta["causal"] = _kind(_evaluate(given, cells, {}))
    broadcast = given.meta["causal"] and mask.shape[-2:] != (query.shape[-2], key.shape[-2])
    if given.meta["causal"] is None or broadcast or mask.root.writes:
        return args
    return [query, key, value, None, dropout, given.meta["causal"], *rest]


def _kind(mask: Any) -> bool | None:
    """True if it is causal, False if it hides nothing."""
    if mask is None:
        return None
    if mask.all():
        return False
    return True if mask.ndim > 1 and torch.equal(mask, torch.ones_like(mask).tril()) else None
