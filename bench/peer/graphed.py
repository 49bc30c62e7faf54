"""PyTorch's work as a CUDA graph."""

from collections.abc import Callable

import torch

STEPS_BEFORE_CAPTURE = 3


class Graphed:
    """Makes the stream the thread's current one, and replays on whichever is current.

    It keeps the step, whose tensors the graph refers to only by address.
    """

    def __init__(self, step: Callable[[], torch.Tensor], stream: torch.cuda.Stream) -> None:
        self.step, self.stream = step, stream
        stream.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_stream(stream)
        for _ in range(STEPS_BEFORE_CAPTURE):
            step()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.output = step()

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.output
