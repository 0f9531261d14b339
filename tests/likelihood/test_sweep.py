"""The sweep against cell-by-cell formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import LINKS, expand, loss_and_gradient
from problems import random_problem

from dsurv._core.likelihood.cells import Cells
from dsurv._core.likelihood.loss import Loss


def one_cell(link, eta, event):
    cells = Cells(
        np.array([0]), np.array([1]), np.ones(1), np.array([float(event)]), np.empty((1, 0)), link
    )
    loss, _, (by_row,) = Loss(cells).gradients(np.zeros(1), np.array([[eta]]))
    return loss, by_row[0]


@pytest.mark.parametrize("link", LINKS)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 70),
    n_periods=st.integers(1, 40),
    spread=st.sampled_from([0.1, 1.0, 8.0]),
    shift=st.sampled_from([0.0, 1000.0]),  # too far apart to take exp of each
)
def test_matches_the_expanded_table(link, seed, n, n_periods, spread, shift):
    X, y, weight = random_problem(seed, n, 1, n_periods)
    table, rng = expand(X, y, weight), np.random.default_rng(seed)
    baseline, eta = rng.normal(-1, spread, table.n_periods), rng.normal(0, spread, n)
    first, stop = ((y[name] - y["entry"].min()).astype(np.intp) for name in ("entry", "time"))
    cells = Cells(first, stop, weight, weight * y["event"], np.empty((table.n_periods, 0)), link)
    loss, by_period, (by_row,) = Loss(cells).gradients(baseline + shift, eta[None] - shift)
    losses, slopes = loss_and_gradient(link, baseline[table.period] + eta[table.row], table.event)
    close = {"rtol": 1e-10, "atol": 1e-10}
    assert_allclose(loss, table.weight @ losses, **close)
    assert_allclose(by_period, table.by_period(table.weight * slopes), **close)
    assert_allclose(by_row, np.bincount(table.row, table.weight * slopes), **close)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("event", [False, True])
def test_a_cell_is_exact_to_rounding(link, event):
    eta = np.linspace(-40, 40, 1601)
    found = np.array([one_cell(link, value, event) for value in eta]).T
    assert_allclose(found, loss_and_gradient(link, eta, event), rtol=5e-13, atol=1e-14)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("eta", [-800.0, 800.0])
def test_extreme_predictors_stay_finite(link, eta):
    likely, unlikely = one_cell(link, eta, eta > 0), one_cell(link, eta, eta < 0)
    assert likely == pytest.approx((0, 0), abs=1e-12)
    assert 799 < unlikely[0] < np.inf
    assert 0.99 < unlikely[1] * np.sign(eta) < np.inf


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_long_unlikely_spell_does_not_underflow(link):
    cells = Cells(
        np.array([0]), np.array([5000]), np.ones(1), np.zeros(1), np.empty((5000, 0)), link
    )
    loss = Loss(cells).gradients(np.full(5000, 3.0), np.zeros((1, 1)))[0]
    assert loss == pytest.approx(5000 * loss_and_gradient(link, 3.0, False)[0], rel=1e-12)
