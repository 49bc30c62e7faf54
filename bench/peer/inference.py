"""An interactive client of tensord that asks a language model for the next token. See driver/calls.py.

usage: python -m peer.inference DEVICE WORKLOAD
"""

import copy
import itertools
import sys

import torch
from torch import nn

import tensord
import tensord.torch
from peer.arrivals import Requester
from peer.calls import answer
from peer.workloads import last_logits, make_served_case, next_token

WARM_UP_REQUESTS = 20
# Of the logits' norm, against PyTorch in float32 from the same weights.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 3e-2}


def float32_logits(model: nn.Module, prompts: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return last_logits(copy.deepcopy(model).float(), prompts)


class Inference(Requester):
    def __init__(self, td: tensord.Client, workload: str) -> None:
        super().__init__(self._ask, spins=not td.device.startswith("cpu"))
        model, prompts = make_served_case(workload, td.device)
        self._prompts = [prompt.numpy() for prompt in prompts.split(1)]
        self._turns = itertools.cycle(range(len(prompts)))
        self._answers: set[tuple[int, int]] = set()
        self._predict = tensord.torch.program(td, model, next_token)
        for _ in range(WARM_UP_REQUESTS):
            self._ask()

        find_logits = tensord.torch.program(td, model, last_logits, weights=self._predict.state)
        self._logits = torch.cat([torch.from_numpy(find_logits(x).numpy()) for x in self._prompts])
        self._model, self._all_prompts = model, prompts
        self._expected: torch.Tensor | None = None

    def _ask(self) -> None:
        turn = next(self._turns)
        self._answers.add((turn, self._predict(self._prompts[turn]).numpy().item()))

    def check(self) -> float:
        """The logits' relative error. Each answer so far has to be PyTorch's, but for rounding."""
        if self._expected is None:
            self._expected = float32_logits(self._model, self._all_prompts)
        expected, tolerance = self._expected, TOLERANCES[next(self._model.parameters()).dtype]
        error = float((self._logits - expected).norm() / expected.norm())
        if not error <= tolerance:
            raise ValueError(f"the logits differ from PyTorch's by {error:.1e} of their norm")
        for turn, token in self._answers:
            best = expected[turn].max()
            if not best - expected[turn, token] <= 2 * tolerance * best.abs():
                raise ValueError(
                    f"prompt {turn} got the token {token}, PyTorch's is {expected[turn].argmax()}"
                )
        return error


def main() -> None:
    device, workload = sys.argv[1:]
    with tensord.connect(device=device, priority="interactive") as td:
        answer(lambda: Inference(td, workload))


if __name__ == "__main__":
    main()
