"""Aalen's increments and ridges, against an SVD of each risk set."""

import aalen_oracle as oracle
import numpy as np
import pytest
from aalen_oracle import random_problem, split_spells
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dsurv
from dsurv import AalenRidge, aalen_path, make_target

seeds = st.integers(0, 10**6)
RULES = [0, 2.0, "lcurve", "gcv", "cv"]


def assert_close_by_time(actual, expected, share):
    size = np.abs(expected).max(axis=1, keepdims=True)
    assert_allclose(actual / size, expected / size, atol=share)


@given(
    seed=seeds,
    p=st.sampled_from([1, 3, 7, 10]),
    alpha=st.sampled_from([0, 1e-3, 5, "lcurve", "gcv"]),
    standardize=st.booleans(),
    ties=st.booleans(),
    entry=st.booleans(),
)
def test_against_a_direct_svd(seed, p, alpha, standardize, ties, entry):
    X, y, weight = random_problem(seed, p=p, ties=ties, entry=entry)
    path = aalen_path(
        X, y, alpha=alpha, standardize=standardize, sample_weight=weight, weight_type="frequency"
    )
    increments, variances = oracle.fit(X, y, weight, path.alphas, standardize)
    assert_allclose(path.times, np.unique(y["time"][y["event"]]))
    assert_close_by_time(path.increments, increments, 1e-8)
    assert_close_by_time(path.increment_variances, variances, 1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-10, 1e-3, "lcurve"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", ["near copy", "copy", "scales", "wide", "dummy"])
def test_badly_conditioned_designs(kind, standardize, alpha):
    X, y, weight = random_problem(1, p=4, entry=False)
    noise = np.random.default_rng(0).normal(size=(60, 70))
    X = {
        "near copy": np.column_stack([X, X[:, 0] + 1e-6 * noise[:, 0]]),
        "copy": np.column_stack([X, X[:, 0], X[:, 1] - X[:, 2]]),
        "scales": X * [1e4, 1, 1e-3, 1],
        "wide": noise,
        "dummy": np.column_stack([X, y["time"] < np.median(y["time"])]),
    }[kind]
    path = aalen_path(
        X, y, alpha=alpha, standardize=standardize, sample_weight=weight, weight_type="frequency"
    )
    assert_close_by_time(
        path.increments, oracle.fit(X, y, weight, path.alphas, standardize)[0], 1e-4
    )


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("ties", [True, False])
def test_each_rule_finds_its_optimum_over_the_range(standardize, ties):
    X, y, weight = random_problem(2, ties=ties)
    corner, least = (
        aalen_path(
            X, y, alpha=rule, standardize=standardize, sample_weight=weight, weight_type="frequency"
        ).alphas
        for rule in ("lcurve", "gcv")
    )
    checked = 0
    for k, step in enumerate(oracle.steps(X, y, weight, standardize)):
        if len(step.w) > 6:
            low, high = step.search_range()
            assert (
                low * 0.999 <= min(corner[k], least[k]) <= max(corner[k], least[k]) <= high * 1.001
            )
            grid = np.geomspace(low, high, 2000)
            assert step.gcv(least[[k]])[0] <= step.gcv(grid).min() * (1 + 1e-9)
            assert step.curvature(corner[[k]])[0] >= step.curvature(grid).max() * (1 - 1e-6)
            checked += 1
    assert checked > 5


def test_the_curves_at_one_time():
    X, y, weight = random_problem(3)
    model = AalenRidge(alpha="lcurve", weight_type="frequency").fit(X, y, weight)
    curves, step = model.ridge_curves(model.times_[9] + 1e-6), oracle.steps(X, y, weight, True)[9]
    ridges = curves["alpha"].to_numpy()
    assert_allclose(ridges[[0, -1]], step.search_range())
    assert_allclose(curves[["solution_norm", "residual_norm"]].T ** 2, step.norms(ridges)[:2])
    assert_allclose(curves["gcv"], step.gcv(ridges))
    expected = step.curvature_by_differences(ridges[100:])
    assert_allclose(curves["curvature"][100:], expected, rtol=0.01, atol=1e-4)
    assert ridges[curves["curvature"].idxmax()] == pytest.approx(model.alpha_[9], rel=0.05)


@pytest.mark.parametrize("alpha", RULES)
@pytest.mark.parametrize("ties", [True, False])
def test_splitting_and_repeating_rows_change_nothing(alpha, ties):
    X, y, _ = random_problem(4, ties=ties)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    expected = aalen_path(X, y, alpha=alpha, sample_weight=weight, weight_type="frequency")
    repeated = np.repeat(np.arange(len(y)), weight)
    split_X, split_y, row = split_spells(X, y, 0)
    for path in (
        aalen_path(X[repeated], y[repeated], alpha=alpha),
        aalen_path(split_X, split_y, alpha=alpha, sample_weight=weight[row]),
    ):
        assert_close_by_time(path.increments, expected.increments, 1e-4)
        if alpha == "cv":
            assert_allclose(path.search.brier, expected.search.brier)


@pytest.mark.parametrize("alpha", RULES)
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e6, 0), (-1e-100, 0)])
def test_units_and_origin_do_not_matter(alpha, scale, shift):
    X, y, _ = random_problem(5)
    expected, moved = AalenRidge(alpha=alpha).fit(X, y).predict_survival(X), X * scale + shift
    y["time"], y["entry"] = y["time"] * 86400, y["entry"] * 86400
    assert_allclose(
        AalenRidge(alpha=alpha).fit(moved, y).predict_survival(moved), expected, atol=1e-4
    )


@pytest.mark.parametrize("alpha", RULES)
def test_twenty_subjects_by_hand(alpha):
    counts = [2, 8, 2, 8]
    y = make_target(np.repeat([1, 2, 3, 4], counts), np.repeat([1, 0, 1, 0], counts))
    model = AalenRidge(alpha=alpha).fit(np.arange(20)[:, None] % 2, y)
    assert_allclose(model.cumulative_coef_, [[0.1, 0], [0.3, 0]], atol=1e-12)


def test_times_that_differ_by_rounding_are_tied():
    y = make_target(
        [0.1 + 0.2, 0.3, 0.7 - 0.4, 1, 1], [1, 1, 0, 0, 1], entry=[0, 0, 0, 0, 0.7 - 0.4]
    )
    assert_allclose(aalen_path(np.empty((5, 0)), y).increments, [[2 / 4], [1 / 2]])


def test_cross_validation_scores_the_held_out_brier_score():
    draw = dsurv.simulate.aalen_design(80, random_state=0)
    X, time, event = draw.X, draw.y["time"], draw.y["event"]
    test = np.arange(80) % 2 == 1
    search = aalen_path(X, draw.y, alpha="cv", cv=[(~test, test)], standardize=False).search
    moments = np.quantile(time[event], (np.arange(40) + 0.5) / 40, method="inverted_cdf")
    until = np.minimum(time[test, None], moments)
    stays = np.prod([np.where(t < until, 1 - 1 / np.sum(time >= t), 1) for t in time[~event]], 0)
    weight = (event[test, None] | (time[test, None] >= moments)) / stays
    for alpha, score in zip(*search, strict=True):
        path = aalen_path(X[~test], draw.y[~test], alpha=alpha, standardize=False)
        A = np.array([path.increments[path.times <= t].sum(axis=0) for t in moments])
        hazard = np.maximum.accumulate(np.maximum(A[:, 0] + X[test] @ A[:, 1:].T, 0), axis=1)
        errors = (np.exp(-hazard) - (time[test, None] > moments)) ** 2
        assert score == pytest.approx(np.average(errors, weights=weight))


@pytest.mark.parametrize("alpha", RULES)
def test_predictions(alpha):
    X, y, _ = random_problem(6, n=300)
    model = AalenRidge(alpha=alpha).fit(X, y)
    new = np.vstack([X[:5], 100 * X[:5], -1e6 * X[:5]])
    raw = model.cumulative_coef_[:, 0] + new @ model.cumulative_coef_[:, 1:].T
    survival = np.exp(-np.maximum.accumulate(np.maximum(raw, 0), axis=1))
    assert_allclose(model.predict_survival(new), survival, atol=1e-12)
    assert_allclose(np.exp(-model.predict_cumulative_hazard(new)), survival, atol=1e-12)
    assert_allclose(np.cumprod(1 - model.predict_hazard(new), axis=1), survival, atol=1e-12)
    times = [model.times_[40], 0, np.mean(model.times_[7:9]), y["time"].max()]
    expected = np.insert(survival[:, [40, 7, -1]], 1, 1, axis=1)
    assert_allclose(model.predict_survival(new, times), expected, atol=1e-12)
    assert not model.predict_hazard(new, times[1:3]).any()
    with pytest.raises(ValueError, match="knows only the times from 0 to"):
        model.predict_survival(new, [y["time"].max() + 1])


def test_a_large_sample_recovers_effects_that_change():
    X = np.random.default_rng(0).random((40_000, 2))
    draw = dsurv.simulate.additive_hazard(
        X, [[1, 0], [0, 0.5]], 0.2, breaks=[1], censoring=0.1, max_time=2, random_state=1
    )
    assert_allclose(draw.cumulative_coef([0.5, 2]), [[0.1, 0.5, 0], [0.4, 1, 0.5]])
    model = AalenRidge().fit(X, draw.y)
    assert_allclose(model.cumulative_coef_, draw.cumulative_coef(model.times_), atol=0.07)
    assert model.score(X, draw.y) > 0.57
    constant = dsurv.simulate.aalen_design(40_000, 0.5, random_state=2)
    assert np.corrcoef(constant.X.T)[0, 1] == pytest.approx(0.5, abs=0.015)
    assert_allclose(AalenRidge().fit(constant.X, constant.y).coef_, [1, 0.5, 0.5, 0], atol=0.09)


@pytest.mark.parametrize("alpha", RULES)
@pytest.mark.parametrize("standardize", [True, False])
def test_degenerate_data(alpha, standardize):
    X, y, _ = random_problem(7, n=12)
    model = AalenRidge(alpha=alpha, standardize=standardize)
    for rows, outcome in [
        (X[:, :0], y),
        (np.ones((12, 2)), y),
        (X, make_target(np.ones(12), np.ones(12))),
        (X, make_target(y["time"], np.arange(12) == 3)),
        (X[:2], make_target([1, 2], [1, 1])),
    ]:
        survival = model.fit(rows, outcome).predict_survival(rows)
        assert ((survival >= 0) & (survival <= 1)).all()
        assert np.isfinite(model.summary()["estimate"]).all()


def test_limits():
    with pytest.raises(ValueError, match="scale them to average one"):
        aalen_path(
            *random_problem(0)[:2],
            alpha="gcv",
            sample_weight=np.full(60, 1 / 60),
            weight_type="frequency",
        )
    y = make_target([1, 2], [1, 1])
    with pytest.raises(ValueError, match="limit of 1,000"):
        aalen_path(np.zeros((2, 1001)), y)
    with pytest.raises(ValueError, match="standardize=True"):
        aalen_path([[1e60], [0]], y, standardize=False)
