"""What follows from a survival curve, in every estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import random_problem, split_spells

from dsurv import AalenRidge, HazardRegression, make_target

X, Y, _ = random_problem(0, n=400, p=2, entry=False)
FRAME = pd.DataFrame(X, columns=["a", "b"])
NEW = FRAME[:30]
LATER = make_target(Y["time"] + 6, Y["event"], entry=6)  # periods 7 to 14


@pytest.fixture(
    scope="module",
    params=[
        HazardRegression(),
        HazardRegression(formula="s(a) + tv(b)", link="probit"),
        AalenRidge(),
    ],
    ids=str,
)
def model(request):
    return request.param.fit(FRAME, LATER)


def test_probabilities_median_and_mean(model):
    survival = np.cumprod(1 - model.predict_hazard(NEW), axis=1)
    chances = -np.diff(survival, prepend=1)
    assert_allclose(model.predict_survival(NEW), survival)
    assert_allclose(model.predict_event_probability(NEW), chances, atol=1e-14)
    assert_allclose(model.predict_event_probability(NEW, [9, 7]), chances[:, [2, 0]], atol=1e-14)
    medians = [
        next((t for t, s in zip(model.times_, row, strict=True) if s <= 0.5), np.inf)
        for row in survival
    ]
    assert np.inf in medians
    assert model.predict_median(NEW).tolist() == medians
    for horizon in (None, 10):
        expected = chances @ np.minimum(model.times_, horizon or 14) + survival[:, -1] * (
            horizon or 14
        )
        assert_allclose(model.predict_restricted_mean(NEW, horizon), expected)


def test_survival_so_far(model):
    survival, given = model.predict_survival(NEW), 7 + np.arange(30) % 8
    expected = np.minimum(survival / survival[np.arange(30), given - 7, None], 1)
    assert_allclose(model.predict_survival(NEW, given=given), expected)
    assert_allclose(
        model.predict_survival(NEW, [8, 12], given=9),
        np.minimum(survival[:, [1, 5]] / survival[:, [2]], 1),
    )
    assert_allclose(model.predict_survival(NEW, given=6), survival)
    assert (model.predict_median(NEW, given=given) > given).all()
    assert_allclose(
        model.predict_restricted_mean(NEW, given=given), 7 + expected[:, :-1].sum(axis=1)
    )
    with pytest.raises(ValueError, match="given holds 15"):
        model.predict_survival(NEW, given=15)
    with pytest.raises(ValueError, match="given has 2 rows"):
        model.predict_survival(NEW, given=[7, 8])


def test_splitting_spells_leaves_the_curves(model, monkeypatch):
    monkeypatch.setattr("dsurv.prediction.curves._BLOCK_CELLS", 1)
    y = make_target(LATER["time"], LATER["event"], entry=np.maximum(LATER["time"] - 3, 6))
    split_X, split_y, row = split_spells(X, y, 0)
    order = np.random.default_rng(0).permutation(len(row))
    curves = model.predict_survival(
        pd.DataFrame(split_X[order], columns=["a", "b"]), spells=split_y[order]
    )
    assert_allclose(curves, model.predict_survival(FRAME, given=y["entry"])[pd.unique(row[order])])


def test_a_path_of_covariates(model):
    path = make_target([13, 9, 11], [0, 0, 0], entry=[11, 6, 9], subject=[0, 0, 0])
    rows = np.repeat([1, 2, 0], [3, 2, 3])  # the last is carried on
    if isinstance(model, AalenRidge):
        steps = np.sum(np.column_stack([np.ones(8), X[rows]]) * model.path_.increments, axis=1)
        rises = np.diff(np.maximum.accumulate(np.maximum(steps.cumsum(), 0)), prepend=0)
        expected = np.cumprod(1 - rises)  # as the events are heavily tied
    else:
        expected = np.cumprod(1 - model.predict_hazard(FRAME[:3])[rows, np.arange(8)])
    assert_allclose(model.predict_survival(FRAME[:3], spells=path), [expected])


def test_no_rows_and_no_times(model):
    assert model.predict_survival(NEW, []).shape == (30, 0)
    assert model.predict_median(NEW[:0]).shape == (0,)


@pytest.mark.parametrize("seed", range(6))
def test_aalens_curves_at_a_few_times_are_those_at_all(seed):
    """Some rows lie far out, so that their cumulative hazards fall, or rise and fall."""
    rng, n = np.random.default_rng(seed), 2500
    X = rng.uniform(size=(n, 3)) @ rng.normal(size=(3, 3)) + 50 * (seed % 2)
    time = rng.weibull(1 + (X[:, 0] > np.median(X[:, 0])), n)
    model = AalenRidge(alpha=0).fit(X, make_target(time, rng.random(n) < 0.9))
    rows = X[:300] + rng.normal(size=(300, 3)) * rng.choice([0, 1, 10], (300, 1))
    sums = model.cumulative_coef_[:, 0] + rows @ model.cumulative_coef_[:, 1:].T
    highest = np.maximum.accumulate(np.maximum(sums, 0), axis=1)
    at, since = rng.integers(len(model.times_), size=3), rng.choice([40, 900], 300)
    found = model.predict_cumulative_hazard(rows, model.times_[at])
    assert_allclose(found, highest[:, at], 1e-9, 1e-9)
    survival = model.predict_survival(rows, model.times_[at], given=model.times_[since])
    rises = highest[:, at] - highest[np.arange(300), since, None]
    assert_allclose(survival, np.exp(-np.maximum(rises, 0)), 1e-8, 1e-9)
    steps = highest[:, at[:1]] - highest[:, at[:1] - 1]
    assert_allclose(model.predict_hazard(rows, model.times_[at[:1]]), -np.expm1(-steps), 1e-7, 1e-9)
