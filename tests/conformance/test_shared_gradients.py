"""Gradients that are joined or added in place, where one tensor has several views or lookups."""

import pytest
import torch
import torch.nn.functional as F

IDS = [[0, 2, 2], [3, 0, 2]]


def slices(*keys):
    return lambda ops, x, ids: [x[key] for key in keys]


def permuted_parts(*order):
    return lambda ops, x, ids: list(ops.unbind(ops.permute(x, order)))


def tied(ops, x, ids):
    table = x.reshape([4, 30])
    looked_up = (F if ops is torch else ops).embedding
    return [looked_up(ids, table), looked_up(ids + 0, table) @ ops.transpose(table, 0, 1)]


ALL = slice(None)
CASES = {
    "tiling": slices((ALL, 2), (ALL, slice(3, 5)), (ALL, slice(0, 2))),
    "gaps": slices((ALL, ALL, 4), (ALL, ALL, slice(1, 3))),
    "overlapping": slices(slice(0, 3), slice(2, 4)),
    "repeated": slices(1, 1),
    "crossing": slices(0, (ALL, 4)),
    "with the whole": slices(0, ALL, 3, slice(1, 4, 2)),
    "rows kept": permuted_parts(1, 0, 2),
    "rows broken": permuted_parts(2, 1, 0),
    "tied": tied,
}


@pytest.mark.parametrize("case", CASES)
def test_two_orders_of_gradient_match(td, case):
    def loss(ops, x, ids):
        return sum(ops.sum(ops.sin(part * (1 + i))) for i, part in enumerate(CASES[case](ops, x, ids)))

    x = torch.rand(4, 5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    ids = torch.tensor(IDS)
    (first,) = torch.autograd.grad(loss(torch, x, ids), x, create_graph=True)
    (second,) = torch.autograd.grad(first.cos().sum(), x)

    once = td.grad(lambda x, ids: loss(td.ops, x, ids))
    twice = td.grad(lambda x, ids: td.ops.sum(td.ops.cos(once(x, ids)[0])))
    for program, expected in ((once, first), (twice, second)):
        torch.testing.assert_close(
            torch.tensor(program(x.detach().numpy(), ids.numpy())[0].numpy()), expected
        )
