"""A function's ATen graph, from torch.export.

The function takes no arguments. Each tensor that it needs is a numbered placeholder op, so export sees no
containers, no parameters and no tensor twice.
"""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

# Export changes the state of the whole process.
LOCK = threading.RLock()

_library = torch.library.Library("tensord", "DEF")
_library.define("placeholder(int number, int[] size, ScalarType dtype) -> Tensor")
_library.define("gradients(Tensor output, Tensor[] inputs) -> Tensor[]")
_library.define("end() -> Tensor")  # Nothing after it in the graph counts.
for _name, _kernel in {
    "placeholder": lambda number, size, dtype: torch.empty(size, dtype=dtype),
    "gradients": lambda output, inputs: [torch.empty_like(x) for x in inputs],
    "end": lambda: torch.empty(0),
}.items():
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tensord::{_name}", _kernel, lib=_library)

placeholder = torch.ops.tensord.placeholder.default
gradients = torch.ops.tensord.gradients.default
end = torch.ops.tensord.end.default


class _Call(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, forward: Callable[[], Sequence[Any]]) -> None:
        super().__init__()
        self.forward = forward


@contextlib.contextmanager
def _agreeing_tf32_flags() -> Iterator[None]:
    """Export reads cuDNN's allow_tf32, which raises once the newer fp32_precision has been set against it."""
    cudnn = torch.backends.cudnn
    given = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    try:
        _ = cudnn.allow_tf32
    except RuntimeError:
        cudnn.allow_tf32 = True
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = given


@contextlib.contextmanager
def _unlogged_failures() -> Iterator[None]:
    """PyTorch logs pages of its own frames for a wrong shape or dtype, and then raises the error anyway."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")

    def keep(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


@functools.cache
def _keep_device_guard() -> None:
    """Without a GPU, PyTorch 2.11's first trace makes a stand-in for CUDA's device guard. The whole process
    uses it, but it is freed with the thread that made it. So a thread that never ends makes it first."""
    made = threading.Event()

    def keep() -> None:
        try:
            with FakeTensorMode():
                pass
        finally:
            made.set()
        threading.Event().wait()

    threading.Thread(target=keep, name="tensord device guard", daemon=True).start()
    made.wait()


def export(function: Callable[[], Sequence[Any]]) -> Any:
    """The graph is as the function ran: with its views, in-place ops and no_grad regions."""
    failures: list[Exception] = []

    def forward() -> Sequence[Any]:
        try:
            return tuple(function())
        except Exception as failure:  # Export would print the graph so far, and reword the error.
            failures.append(failure)
            torch.set_grad_enabled(True)
            return (end(),)

    with (
        LOCK,
        _agreeing_tf32_flags(),
        _unlogged_failures(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        _keep_device_guard()
        exported = torch.export.export(_Call(forward), (), strict=False)
    if failures:
        raise failures[0]
    return exported
