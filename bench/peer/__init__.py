"""The benchmark's PyTorch models, and the processes that train them. Only these modules import torch."""
