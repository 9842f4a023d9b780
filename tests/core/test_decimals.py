import numpy as np
import pytest

from spotatlas.core.decimals import FORMAT, spell_numbers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_are_spelt_as_by_printf(dtype):
    rng = np.random.default_rng(0)
    powers = 10.0 ** np.arange(-25, 12)
    values = [
        rng.normal(size=20_000) * rng.choice(powers, 20_000),
        (rng.integers(10**6, 10**7, 2000) + 0.5) * rng.choice(powers, 2000),
        np.outer(powers, [1, 1 - 1e-16, 1 + 3e-16, 0.99999994, 0.99999995, 0.99999996, -2, 2.5]).ravel(),
        [0, -0.0, np.nan, np.inf, -np.inf, 1e-44, 5e-324, 3e38],
    ]
    doubles = np.concatenate(values).astype(dtype).astype(float)
    assert spell_numbers(doubles).to_pylist() == [None if np.isnan(value) else FORMAT % value for value in doubles]
