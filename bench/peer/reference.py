"""Writes each client's initial weights and data for tensord, and the losses that PyTorch gets from them.

usage: python -m peer.reference WORKLOAD CLIENTS STEPS FOLDER

FOLDER gets SEED.tensors for each client, as raw bytes, and reference.json. It all runs on the CPU, so it
leaves nothing on the GPU.
"""

import json
import re
import sys
from pathlib import Path

import torch

from peer.workloads import make_case, make_step


def write_client(workload: str, seed: int, steps: int, folder: Path) -> list[float]:
    case = make_case(workload, seed, "cpu")
    tensors = [*case.model.parameters(), case.inputs, case.labels]
    (folder / f"{seed}.tensors").write_bytes(b"".join(t.detach().numpy().tobytes() for t in tensors))
    step = make_step(case)
    return [step().item() for _ in range(steps)]


def main() -> None:
    workload, clients, steps, folder = sys.argv[1:]
    losses = [write_client(workload, seed, int(steps), Path(folder)) for seed in range(int(clients))]
    blas = re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show())
    reference = {"version": f"{torch.__version__}, BLAS {' '.join(blas)}", "losses": losses}
    (Path(folder) / "reference.json").write_text(json.dumps(reference))


if __name__ == "__main__":
    main()
