"""Runs an example as `python examples/NAME.py` would, but in this process, which imports PyTorch once."""

import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def td(daemon):
    """A daemon for one test, so that its jobs and its plan cache are the example's alone."""
    with daemon.start() as owner:
        yield owner


@pytest.fixture
def run_example(td, build, tmp_path, monkeypatch):
    """Gives the example's variables. Its files go to `tmp_path`."""
    monkeypatch.setenv("TENSORD_ADDRESS", td.address)
    if (bundled := build / "fashion-mnist").exists():
        monkeypatch.setenv("FASHION_MNIST_DIR", str(bundled))
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, *flags):
        path = str(EXAMPLES / name)
        monkeypatch.setattr(sys, "argv", [path, *flags])
        example = SimpleNamespace(**runpy.run_path(path, run_name="__main__"))
        clients.enter_context(example.td)  # As the end of its process would, close it before the daemon.
        return example

    with ExitStack() as clients:
        yield run
