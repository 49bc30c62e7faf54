"""Unchanged PyTorch models, run and trained by the daemon.

import tensord.torch

predict = tensord.torch.program(td, model.eval())
logits = predict(x).numpy()
"""

from .programs import Program, program

__all__ = ["Program", "program"]
