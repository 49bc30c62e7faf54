"""A daemon whose disk a test can fail or hold up."""

import os

import pytest
from injector import Injector
from subject import Subject


@pytest.fixture
def faulty(daemon, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    injector, environment = Injector(folder), os.environ | {"TENSORD_FAULTS": str(folder)}
    subject = Subject(build / "bin/tensord-faulty", folder, ["cpu:0"], environment=environment)
    yield subject, injector
    subject.kill()
