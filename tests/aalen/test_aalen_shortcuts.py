"""Risk sets large enough for the core's shortcuts, against an SVD of each."""

import aalen_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from aalen_oracle import random_problem, split_spells
from numpy.testing import assert_allclose, assert_array_equal
from test_aalen import assert_close_by_time

from dsurv import AalenRidge, aalen_path, make_target


def awkward_problem(kind, ties):
    X, y, weight = random_problem(0, n=400, p=5, ties=ties)
    rng = np.random.default_rng(1)
    is_late = y["entry"] > np.quantile(y["entry"], 0.85)
    if kind == "one-hot":
        X = np.column_stack([X, np.eye(3)[rng.integers(0, 3, 400)]])
    elif kind == "dummy of entrants":
        X = np.column_stack([X, is_late, y["time"] < np.median(y["time"])])
    elif kind == "correlated":
        X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    elif kind == "outlying entrants":
        X[is_late, 0] *= np.geomspace(1, 1e4, is_late.sum())
    elif kind == "heavy entrants":
        weight[is_late] *= np.geomspace(1, 1e6, is_late.sum())
    elif kind == "split":
        X, y, row = split_spells(X, y, 0)
        weight = weight[row]
    return X, y, weight


@pytest.mark.parametrize("alpha", [0, 0.5, "lcurve", "gcv"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("ties", [True, False])
@pytest.mark.parametrize(
    "kind",
    ["one-hot", "dummy of entrants", "correlated", "outlying entrants", "heavy entrants", "split"],
)
def test_against_a_direct_svd(kind, ties, standardize, alpha):
    X, y, weight = awkward_problem(kind, ties)
    path = aalen_path(
        X, y, alpha=alpha, standardize=standardize, sample_weight=weight, weight_type="frequency"
    )
    increments, variances = oracle.fit(X, y, weight, path.alphas, standardize)
    assert_close_by_time(path.increments, increments, 1e-8)
    assert_close_by_time(path.increment_variances, variances, 1e-8)


@pytest.mark.parametrize("kind", ["one-hot", "correlated", "split"])
def test_each_rule_finds_its_optimum(kind):
    X, y, weight = awkward_problem(kind, ties=False)
    corner, least = (
        aalen_path(X, y, alpha=rule, sample_weight=weight, weight_type="frequency").alphas
        for rule in ("lcurve", "gcv")
    )
    for k, step in list(enumerate(oracle.steps(X, y, weight, True)))[:-20:10]:
        grid = np.geomspace(*step.search_range(), 500)
        assert step.gcv(least[[k]])[0] <= step.gcv(grid).min() * (1 + 1e-9)
        assert step.curvature(corner[[k]])[0] >= step.curvature(grid).max() * (1 - 1e-6)


def test_the_layout_of_x_does_not_matter():
    X, y, weight = random_problem(1, n=200, p=4)
    X, weight[::7] = X.astype(np.float32), 0
    expected = aalen_path(
        X.astype(float), y, sample_weight=weight, weight_type="frequency"
    ).increments
    for same in (X, np.asfortranarray(X, float), np.repeat(X[::-1], 2, axis=1)[::-1, ::2]):
        assert_array_equal(
            aalen_path(same, y, sample_weight=weight, weight_type="frequency").increments, expected
        )


@pytest.mark.parametrize("alpha", ["lcurve", "gcv"])
def test_threads_change_no_bit(alpha, monkeypatch):
    monkeypatch.setattr("dsurv.solvers.aalen.path.count_threads", lambda n_jobs: n_jobs)
    X, y, _ = random_problem(2, n=6000, p=8)
    expected, found = (aalen_path(X, y, alpha=alpha, n_jobs=n_jobs) for n_jobs in (1, 3))
    for name in ("increments", "increment_variances", "alphas"):
        assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.slow
@pytest.mark.parametrize("n_clusters", [3, 400])
def test_robust_variances_over_long_intervals_and_large_clusters(n_clusters, monkeypatch):
    monkeypatch.setattr("dsurv.solvers.aalen.inference.GRID_SIZE", 4)
    monkeypatch.setattr("dsurv.solvers.aalen.inverses._BLOCK", 64)
    monkeypatch.setattr("dsurv.solvers.aalen.influence._LEAST_BATCH", 20)
    X, y, weight = random_problem(3, n=700)
    monkeypatch.setattr("dsurv.solvers.aalen.inference._MANY_CLUSTERS", 0)  # the plain sandwich
    cluster = np.random.default_rng(0).integers(0, n_clusters, 700)
    sums = np.einsum("kij,ic->kcj", oracle.influences(X, y, weight), np.eye(n_clusters)[cluster])
    model = AalenRidge(cluster="site", weight_type="frequency").fit(
        pd.DataFrame(X).assign(site=cluster), y, weight
    )
    errors = model.intervals(model.times_[[5, 200, 300]])["std_error"]
    assert_allclose(errors, np.sqrt((sums**2).sum(axis=1))[[5, 200, 300]].T.ravel())


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_many_small_problems_with_late_entry_meet_their_normal_equations(alpha):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        n, p = rng.integers(10, 120), rng.integers(1, 4)
        Y = np.column_stack([np.ones(n), rng.normal(size=(n, p))])
        time, event = rng.exponential(size=n) + 0.01, rng.random(n) < rng.uniform(0.3, 1)
        entry, event[0] = time * rng.random(n) * (rng.random(n) < rng.random()), True
        y = make_target(time, event, entry=entry)
        path = aalen_path(Y[:, 1:], y, alpha=alpha, standardize=False)
        moments = path.times[:, None]
        at_risk = (entry < moments) & (time >= moments)
        left = (at_risk * (path.increments @ Y.T)) @ Y + alpha * path.increments
        assert_allclose(left, (event & (time == moments)) @ Y, atol=1e-7, err_msg=f"seed {seed}")
