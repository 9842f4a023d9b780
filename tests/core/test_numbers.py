import numpy as np
import pytest

from spotatlas.core.numbers import read_numbers

NAN = np.nan


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (["1.234", "7.5", "2e-3"], [1.234, 7.5, 0.002]),
        (["1,234", "7,5", "2,5e-3"], [1.234, 7.5, 0.0025]),
        (["1.234", "many, I think", ""], [1.234, NAN, NAN]),
        (["7,5", "7.5"], [7.5, 7.5]),
        (["1,234", "20"], [NAN, 20]),
        (["1,234", "7.5"], [NAN, 7.5]),
        (["1.000", "7,5"], [NAN, 7.5]),
        (["1,234.5", "1.234,5", "0,125"], [NAN, NAN, 0.125]),
    ],
)
def test_either_decimal_mark_is_read_and_a_thousands_mark_is_never_taken_for_one(text, numbers):
    np.testing.assert_array_equal(read_numbers(np.array(text, object)), numbers)
