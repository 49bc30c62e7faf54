"""Fixtures for the tests of jobs."""

import tempfile
from pathlib import Path

import pytest
from rig import Lab, Link, Server


@pytest.fixture
def folder():
    """Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="tensord-") as name:
        yield Path(name)


@pytest.fixture
def server(daemon, build, device, folder):
    """The test starts it. If it is running at the end, it has to shut down cleanly."""
    server = Server(build, device, folder)
    yield server
    if server.process:
        server.stop()


@pytest.fixture
def link(td, folder):
    link = Link(td, folder)
    yield link
    link.cut()
    link.td.close()


@pytest.fixture
def lab(server, folder, request):
    """Its parameter, if it has one, is the config."""
    (folder / "config").write_text(getattr(request, "param", ""))
    lab = Lab(server, folder / "config")
    lab.start()
    return lab
