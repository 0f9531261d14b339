"""Resamples of a large sample coast between sweeps, and must tell what the exact runs tell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsurv
from dsurv import HazardBoosting


class Exact:
    def __init__(self, booster):
        self.booster = booster

    def score(self, done, count, rate, armijo):
        return self.booster.score(count, rate, armijo)


def cohort(kind, n=3000):
    rng = np.random.default_rng(0)
    X = rng.standard_t(2, (n, 12)) if kind == "outliers" else rng.normal(size=(n, 12))
    X = pd.DataFrame(X + rng.normal(size=(n, 1))).add_prefix("x")
    eta = np.clip(0.5 * X.x0 - 0.5 * X.x1 + 0.2 * X.x2, -4, 4)
    y = dsurv.simulate.discrete_hazard(np.c_[eta], [1], np.full(25, -3.0), random_state=rng).y
    if isinstance(kind, int):
        cause = rng.integers(1, kind + 1, n) * y["event"]
        y = dsurv.make_target(y["time"], y["event"], cause=cause)
    return X.assign(site=pd.Categorical(rng.integers(5, size=n))), y


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("normal", {}),
        ("normal", {"link": "cloglog"}),
        ("normal", {"formula": "x0 + tv(x1) + s(x2)"}),
        ("outliers", {}),
        (2, {}),
        pytest.param(7, {}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_held_out_loss_follows_the_exact_one(monkeypatch, kind, settings):
    X, y = cohort(kind)
    model = HazardBoosting(cv=3, **settings)
    found = model.fit(X, y).cv_risk_
    monkeypatch.setattr("dsurv.solvers.boosting.stopping.Coaster", Exact)
    exact = model.fit(X, y).cv_risk_
    found, exact = found[: len(exact)], exact[: len(found)]
    gain = exact[0] - exact.min()
    assert_array_equal(found[:40], exact[:40])
    assert not np.array_equal(found, exact)
    assert_allclose(found, exact, rtol=0, atol=0.01 * gain)
    assert exact[np.argmin(found)] - exact.min() < 0.002 * gain


def test_threads_change_no_bit():
    X, y = cohort("normal")
    one, two = (HazardBoosting(cv=4, n_jobs=count).fit(X, y) for count in (1, 2))
    assert_array_equal(one.cv_risk_, two.cv_risk_)
