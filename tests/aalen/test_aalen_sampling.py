"""Aalen's model under sampling weights, and with few clusters."""

import aalen_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from aalen_oracle import random_problem
from numpy.testing import assert_allclose
from scipy import stats

import dsurv
from dsurv import AalenRidge, aalen_path, make_target


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("dsurv.solvers.aalen.inference.GRID_SIZE", 12)
    monkeypatch.setattr("dsurv.solvers.aalen.inference._SIMULATIONS", 300)


def everything(model):
    parts = model.tests(), model.intervals(), model.summary(), model.path_.variances
    return np.concatenate([*parts, model.cumulative_coef_], axis=None)


@pytest.mark.parametrize("alpha", [0, 2.0, "lcurve", "gcv", "cv"])
@pytest.mark.parametrize("robust", [None, False])
def test_the_scale_of_sampling_weights_does_not_matter(alpha, robust, quick, tmp_path):
    X, y, weight = random_problem(0, n=120)
    model = AalenRidge(alpha=alpha, robust=robust, weight_type="sampling")
    expected = everything(model.fit(X, y, weight))
    for scale in (1e-4, 1e4):
        assert_allclose(everything(model.fit(X, y, scale * weight)), expected, 1e-5, 1e-8)
    model.save(tmp_path / "model", include_data=True)
    assert_allclose(everything(dsurv.load(tmp_path / "model")), everything(model))


def test_large_whole_weights_are_asked_about():
    X, y, _ = random_problem(0)
    for fit in (aalen_path, AalenRidge().fit):
        with pytest.raises(ValueError, match="weight_type='sampling'"):
            fit(X, y, sample_weight=np.full(60, 200))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("ties", [True, False])
def test_the_paths_sandwich_against_every_row_at_every_time(ties, standardize):
    X, y, weight = random_problem(1, n=500, ties=ties)
    path = aalen_path(X, y, alpha=0, standardize=standardize, sample_weight=weight)
    expected = np.sum(oracle.influences(X, y, weight) ** 2, axis=1)
    # Past 200 times, some lie between those at which it is exact.
    early = slice(len(expected) * 2 // 3)
    errors = np.abs(path.variances[early] / expected[early] - 1)
    assert errors.max() < (1e-8 if ties else 0.15)
    assert errors.mean() < 0.005
    assert np.median(errors) < 1e-8


@pytest.mark.parametrize("standardize", [True, False])
def test_the_sandwich_of_a_ridge(standardize):
    X, y, weight = random_problem(2, n=150, entry=False)
    path = aalen_path(X, y, alpha=20, standardize=standardize, sample_weight=weight)
    weight = weight * weight[y["event"]].sum() / np.sum(weight[y["event"]] ** 2)
    Y, shares = np.column_stack([np.ones(150), X]), np.zeros((4, 150))
    steps = zip(oracle.steps(X, y, weight, standardize), oracle.risk_sets(y), strict=True)
    for k, (step, (rows, _)) in enumerate(list(steps)[:60]):
        shares[:, rows] += step.solutions(20) * step.w * (step.dN - Y[rows] @ path.increments[k])
        assert_allclose(path.variances[k], np.sum(shares**2, axis=1))


def test_without_a_sandwich_weights_are_squared_as_in_aareg(quick):
    X, y, weight = random_problem(3, n=100)
    model = AalenRidge(alpha=0, robust=False).fit(X, y, weight)
    steps = oracle.steps(X, y, weight, True)[:40]
    expected = sum(step.solutions(0) ** 2 @ (step.w**2 * step.dN) for step in steps)
    assert_allclose(model.path_.variances[39], expected)
    assert_allclose(model.intervals(model.times_[39])["std_error"] ** 2, expected)


def case_cohort(rng):
    x, time = rng.random(3000) < 0.4, rng.exponential(20, 3000)
    weight = np.where(time < 1.5, 1, 25 * (rng.random(3000) < 0.04))
    return {"x": x}, time, weight


def heavy_weights(rng):
    return {"x": rng.random(300) < 0.4}, rng.exponential(size=300), rng.lognormal(0, 1.2, 300)


def clusters(sizes, by_cluster):
    def draw(rng):
        site = np.repeat(np.arange(len(sizes)), sizes)
        x = (rng.permutation(len(sizes)) % 2)[site] if by_cluster else rng.random(len(site))
        time = rng.exponential(1 / rng.gamma(8, 1 / 8, len(sizes))[site])
        return {"x": x, "site": site}, time, None

    return draw


UNEQUAL = [6, 8, 10, 15, 20, 30, 50, 90]
DESIGNS = {
    "case-cohort": case_cohort,
    "heavy weights": heavy_weights,
    "6 clusters, treated whole": clusters([30] * 6, True),
    "unequal clusters, treated whole": clusters(UNEQUAL, True),
    "unequal clusters": clusters(UNEQUAL, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_and_tests_hold_their_level(design, quick):
    count, misses, estimates = 150, [], []
    for seed in range(count):
        columns, time, weight = DESIGNS[design](np.random.default_rng(seed))
        cluster = "site" if weight is None else None
        model = AalenRidge(alpha=0, cluster=cluster, weight_type="sampling", random_state=seed)
        model.fit(pd.DataFrame(columns), make_target(np.minimum(time, 1.5), time < 1.5), weight)
        table, tests = model.intervals([0.6, 0.3, 1]).loc["x"], model.tests()
        misses.append(
            [
                np.mean(table["lower"] * table["upper"] > 0),
                np.any(table["band_lower"] * table["band_upper"] > 0),
                *(tests.loc["x"].filter(regex="^p_") < 0.05),
                tests.attrs["p_value"] < 0.05,
            ]
        )
        estimates.append(table.iloc[0, :2])
    assert (np.mean(misses, axis=0) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / count)).all()
    estimate, error = np.transpose(estimates)
    assert 0.75 < np.sqrt(np.mean(error**2)) / estimate.std() < 1.2


def test_equal_clusters_in_one_period_give_students_test_of_their_means():
    site = np.repeat(np.arange(8), 25)
    event = np.random.default_rng(0).random(200) < 0.2 + 0.05 * site
    X = pd.DataFrame({"x": site % 2, "site": site})
    model = AalenRidge(alpha=0, cluster="site").fit(X, make_target(np.ones(200), event))
    means = event.reshape(8, 25).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2])
    assert_allclose(
        model.tests().loc["x", ["z", "p_value", "df"]],
        [expected.statistic, expected.pvalue, expected.df],
    )
    error = (means[1::2].mean() - means[::2].mean()) / expected.statistic
    assert model.intervals().loc["x", "std_error"].item() == pytest.approx(error)
    assert model.summary().loc["x", "std_error"] == pytest.approx(error)
