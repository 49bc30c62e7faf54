"""The PyTorch side of the benchmark. Only these modules import torch."""
