"""The ways to run PyTorch beside tensord."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    title: str
    features: tuple[str, ...] = ()  # As peer/worker.py takes them.
    mps: bool = False

    @property
    def needs_gpu(self) -> bool:
        return self.mps or "graph" in self.features


PEERS = {
    "eager": Peer("PyTorch eager"),
    "graph": Peer("PyTorch, CUDA graph", ("graph",)),
    "tuned": Peer("PyTorch, torch.compile and CUDA graph", ("compile", "graph")),
    "eager-mps": Peer("PyTorch eager, MPS", mps=True),
    "tuned-mps": Peer("PyTorch, torch.compile and CUDA graph, MPS", ("compile", "graph"), mps=True),
}
COMPILED = Peer("PyTorch, torch.compile", ("compile",))  # The tuned form of what is not captured.
PEER_NAMES = [*PEERS, "processes", "streams", "priority-mps"]  # The last three are the row latency's.
