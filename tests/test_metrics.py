import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import random_problem

import dsurv
from dsurv.metrics import concordance_index


@given(seed=st.integers(0, 10**6), entry=st.booleans())
def test_harrell_against_all_pairs(seed, entry):
    X, y, weight = random_problem(seed, entry=entry)
    risk, time, event = np.round(X[:, 0]), y["time"], y["event"]
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    entered = y["entry"] < time[:, None] if entry else True
    pairs = np.outer(weight * event, weight) * (outlasts & entered)
    expected = np.average(np.sign(risk[:, None] - risk) / 2 + 0.5, weights=pairs)
    assert concordance_index(y, risk, sample_weight=weight) == pytest.approx(expected)


def test_no_comparable_pair():
    with pytest.raises(ValueError, match="no pair"):
        concordance_index(dsurv.make_target([1, 2], [0, 1]), [0.3, 0.1])
