import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dsurv.solvers.regression.arrowhead import Arrowhead


@given(
    seed=st.integers(0, 10**6),
    start=st.integers(0, 4),
    n_periods=st.sampled_from([0, 5, 70]),
    n_causes=st.integers(1, 3),
    after=st.integers(0, 4),
)
def test_it_agrees_with_dense_algebra(seed, start, n_periods, n_causes, after):
    rng, own = np.random.default_rng(seed), n_periods * n_causes
    period = np.r_[np.full(start, -1), np.arange(own) // n_causes, np.full(after, -1)]
    cells = rng.integers(max(n_periods, 1), size=400)
    rows = rng.normal(size=(400, len(period))) * ((period < 0) | (period == cells[:, None]))
    matrix, other = rows.T @ rows + np.eye(len(period)), rng.normal(size=(len(period), 3))
    arrowhead, inverse = Arrowhead(start, n_periods, n_causes), np.linalg.inv(matrix)
    assert_allclose(arrowhead.inverse(matrix), inverse, atol=1e-12)
    assert_allclose(arrowhead.product(matrix, other), matrix @ other, atol=1e-10)
    rest = arrowhead.rest(len(matrix))
    assert_allclose(
        arrowhead.eliminated(matrix), np.linalg.inv(inverse[np.ix_(rest, rest)]), atol=1e-8
    )
