import numpy as np
import pytest

from spotatlas.core.compiled import aligned_zeros


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 7, 5000])
def test_zeros_start_on_a_cache_line(n_rows, dtype):
    zeros = aligned_zeros(n_rows, 32, dtype)
    np.testing.assert_array_equal(zeros, np.zeros((n_rows, 32), dtype), strict=True)
    assert zeros.flags.c_contiguous
    assert zeros.ctypes.data % 64 == 0
