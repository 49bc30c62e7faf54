"""The benchmark's models and its workers in Python. Only these modules import torch or tensord."""
