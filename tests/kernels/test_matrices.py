import numpy as np
import pytest

from adatok_cli.kernels.matrices import MOST_INPUTS, ROWS, packed, product


@pytest.mark.parametrize("inputs", [16, 64, MOST_INPUTS])
def test_products_are_numpys_to_12_bits_at_any_scale(inputs):
    random = np.random.default_rng(inputs)
    weights, biases = random.standard_normal((24, inputs)), random.standard_normal(24)
    rows = random.standard_normal((2 * ROWS, inputs)) * np.logspace(-2, 5, 2 * ROWS)[:, None]
    rows[0], rows[1] = weights[0], -weights[0]  # the largest sums that there can be
    errors = product(rows.astype(np.float32), packed(weights, biases))[:, :24] - (rows @ weights.T + biases)
    assert (np.abs(errors) < 2**-12 * np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=1))).all()


def test_a_row_of_zeros_gives_the_biases():
    biases = np.arange(16, dtype=np.float32)
    np.testing.assert_array_equal(
        product(np.zeros((ROWS, 32), np.float32), packed(np.ones((16, 32)), biases))[3], biases
    )
