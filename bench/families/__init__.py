"""The cases of bench/ops."""
