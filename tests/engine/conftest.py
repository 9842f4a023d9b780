import pytest

from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES


@pytest.fixture
def without_numba():
    """The CPU then runs the PyTorch code that a GPU does."""
    NUMBA_DEVICES.remove("cpu")
    yield
    NUMBA_DEVICES.add("cpu")
