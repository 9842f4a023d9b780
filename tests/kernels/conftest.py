import os
import sys

import pytest


@pytest.fixture(autouse=True)
def importable_in_subprocesses(monkeypatch):
    """Also where spotatlas is not installed, and only pytest's settings find it."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
