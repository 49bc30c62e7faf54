"""Runs one row on the daemon and on PyTorch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import oracle
import pytest
import torch
import variants
from rows import Row
from variants import Variant

import tensord


def weights_like(shape: list[int], salt: int) -> torch.Tensor:
    """Uneven, so that a gradient that goes to the wrong element shows; and exact in every float dtype."""
    generator = torch.Generator().manual_seed(salt)
    return torch.randint(4, 17, shape, generator=generator) / 8


class Trial:
    def __init__(self, td: tensord.Client, row: Row, entry: dict[str, Any]) -> None:
        self.td, self.row = td, row
        self.listed = any(name.endswith("[]") for name in entry["results"])
        self.count = None if self.listed else len(entry["results"])
        self.problems: list[str] = []

    @contextmanager
    def blaming(self, variant: Variant) -> Iterator[None]:
        try:
            yield
        except (AssertionError, tensord.Error, pytest.fail.Exception) as problem:
            shapes = [list(tensor.shape) for tensor in variant.tensors]
            self.problems.append(f"--- {self.row.op}, {variant.name}, {shapes}\n{problem}")
            with suppress(tensord.Error):
                self.td.sync()

    def op(self, name: str, *args: object) -> tensord.Tensor:
        return self.td.call(name, args, results=1)[0]

    def upload(self, tensor: torch.Tensor, permuted: bool) -> tensord.Tensor:
        if not permuted:
            return self.td.tensor(tensor)
        order = list(range(tensor.ndim))[::-1]
        return self.op("permute", self.td.tensor(tensor.permute(order)), order)

    def issue(self, variant: Variant, tensors: list[Any] | None = None) -> list[tensord.Tensor]:
        tensors = tensors or [self.upload(tensor, variant.permuted) for tensor in variant.tensors]
        return self.td.call(self.row.op, *variant.filled(tensors), results=self.count)

    def run(self) -> None:
        if self.row.error is None:
            self.run_values()
            self.run_gradients()
        else:
            for dtype in self.row.dtypes:
                self.expect_refusal(variants.make(self.row, "", dtype), "the row is invalid")
        if self.problems:
            pytest.fail("\n".join(self.problems), pytrace=False)

    def expect_refusal(self, variant: Variant, why: object) -> None:
        with self.blaming(variant):
            try:
                results = self.issue(variant)
                self.td.sync()
            except tensord.Error as error:
                refusal = error
            else:
                raise AssertionError(f"gave {results}, expected invalid_argument: {why}")
            assert refusal.code == "invalid_argument", f"{refusal.code}: {refusal.message}"
            assert self.row.op in refusal.message, f"the error does not name the op: {refusal.message}"
            assert re.search(self.row.error or "", refusal.message), (
                f"no {self.row.error!r} in {refusal.message}"
            )
            assert (self.td.tensor(2.0) * 3).item() == 6, "the next op is wrong"

    def run_values(self) -> None:
        """All the variants are issued before any is read, so that their kernels compile side by side."""
        cases = [(x, oracle.expect(self.row, x, self.listed)) for x in variants.of_values(self.row)]
        if isinstance(cases[0][1], Exception) and all(
            isinstance(expected, Exception) for _, expected in cases
        ):
            raise AssertionError("PyTorch refuses every variant of the row") from cases[0][1]
        issued = []
        for variant, expected in cases:
            if not isinstance(expected, Exception):
                with self.blaming(variant):
                    issued.append((variant, expected, self.issue(variant)))
        with suppress(tensord.Error):  # A result that failed says why when it is read.
            self.td.sync()
        for variant, expected, results in issued:
            with self.blaming(variant):
                self.judge(variant, [oracle.download(result) for result in results], expected)
        for variant, refusal in cases:
            if isinstance(refusal, Exception):
                self.expect_refusal(variant, f"PyTorch says {str(refusal).splitlines()[0]}")

    def judge(self, variant: Variant, results: list[torch.Tensor], expected: list[Any]) -> None:
        assert len(results) == len(expected), f"got {len(results)} results, expected {len(expected)}"
        for ours, theirs in zip(results, expected, strict=True):
            if not self.row.check:
                oracle.compare(ours, theirs, self.row.tolerance)
            elif isinstance(theirs, torch.Tensor):
                types = [f"{x.dtype}{list(x.shape)}" for x in (ours, theirs)]
                assert types[0] == types[1], f"got {types[0]}, expected {types[1]}"
        if self.row.check:
            args, kwargs = variant.filled(variant.tensors)
            self.row.check(results if len(results) != 1 else results[0], *args, **kwargs)

    def run_gradients(self) -> None:
        issued = []
        for variant, order in variants.of_gradients(self.row):
            pairs = enumerate(zip(variant.tensors, variant.recipes, strict=True))
            varied = [i for i, (tensor, recipe) in pairs if tensor.is_floating_point() and recipe.grad]
            with self.blaming(variant):
                expected = self.row.gradients or self.their_gradients(variant, varied, order)
                if expected:
                    issued.append((variant, expected, self.our_gradients(variant, varied, order)))
        for variant, expected, results in issued:
            with self.blaming(variant):
                for ours, theirs in zip(results, expected, strict=True):
                    oracle.compare(oracle.download(ours), theirs, 5 * self.row.tolerance, variant.dtype)

    def their_gradients(self, variant: Variant, varied: list[int], order: int) -> list[torch.Tensor]:
        """Empty if no result is differentiable."""
        tensors = [x.clone().requires_grad_(i in varied) for i, x in enumerate(variant.tensors)]
        inputs = [tensors[i] for i in varied]
        if not inputs or isinstance(oracle.expect(self.row, variant, self.listed), Exception):
            return []
        results = oracle.answer(self.row, variant, tensors, self.listed)
        if not any(isinstance(result, torch.Tensor) and result.requires_grad for result in results):
            return []
        for _ in range(order):
            terms = [(x * weights_like(x.shape, i)).sum() for i, x in enumerate(results) if x.requires_grad]
            if not terms:
                return [torch.zeros_like(x) for x in inputs]
            results = list(torch.autograd.grad(terms, inputs, create_graph=True, materialize_grads=True))
        return [result.detach() for result in results]

    def our_gradients(self, variant: Variant, varied: list[int], order: int) -> list[tensord.Tensor]:
        tensors = [self.td.tensor(tensor) for tensor in variant.tensors]

        def forward(*inputs: tensord.Tensor) -> list[tensord.Tensor]:
            replaced = dict(zip(varied, inputs, strict=True))
            return self.issue(variant, [replaced.get(i, tensor) for i, tensor in enumerate(tensors)])

        function: Callable[..., Any] = forward
        for _ in range(order):
            function = self.td.grad(self.weighted(function))
        return list(function(*(tensors[i] for i in varied)))

    def weighted(self, function: Callable[..., Any]) -> Callable[..., tensord.Tensor]:
        """Written-out gradients are those of the plain sum."""

        def total(*inputs: tensord.Tensor) -> tensord.Tensor:
            terms = [
                self.op("sum", x if self.row.gradients else x * self.td.tensor(weights_like(x.shape, i)))
                for i, x in enumerate(function(*inputs))
                if "float" in x.dtype
            ]
            return sum(terms[1:], terms[0])

        return total
