"""Starts the processes of the benchmark, times them and reports. It needs no third-party package."""
