"""What the discrete-time estimators share: identities, predictions, scikit-learn's protocol."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import LINKS
from problems import random_problem, split_spells
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsurv
from dsurv import HazardBoosting, HazardLasso, HazardRegression

every_model = pytest.mark.parametrize(
    "model",
    [
        HazardLasso(alpha="aic", tol=1e-7),
        HazardLasso(alpha=0.01, refit=False, tol=1e-8),
        HazardBoosting(n_estimators=60),
        HazardLasso(),
        HazardRegression(prior_scale=2.5),
    ],
    ids=str,
)


@every_model
@given(seed=st.integers(0, 10**6), link=st.sampled_from(LINKS))
def test_splitting_shuffling_and_repeating_rows_change_nothing(model, seed, link):
    X, y, _ = random_problem(seed, link=link)
    model, rng = clone(model).set_params(link=link), np.random.default_rng(seed)
    weight = rng.integers(0, 4, len(y))
    expected = model.fit(X, y, weight).predict_survival(X)
    repeated = rng.permutation(np.repeat(np.arange(len(y)), weight))
    assert_allclose(model.fit(X[repeated], y[repeated]).predict_survival(X), expected, atol=1e-6)
    split_X, split_y, row = split_spells(X, y, seed)
    model.fit(split_X, split_y, weight[row])
    assert_allclose(model.predict_survival(X), expected, atol=1e-6)


@every_model
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e6, 0), (-1e-100, 0), (1e100, 0)])
def test_units_and_origin_do_not_matter(model, scale, shift):
    X, y, _ = random_problem(0)
    expected, moved = model.fit(X, y).predict_survival(X), X * scale + shift
    assert_allclose(model.fit(moved, y).predict_survival(moved), expected, atol=1e-7)


@every_model
@pytest.mark.parametrize(
    ("link", "cdf"),
    [("logit", stats.logistic.cdf), ("cloglog", stats.gumbel_l.cdf), ("probit", stats.norm.cdf)],
)
def test_predictions(model, link, cdf):
    X, y, _ = random_problem(1)
    model = clone(model).set_params(link=link).fit(X, y)
    hazard = cdf(model.baseline_ + (X @ model.coef_)[:, None])
    survival = np.cumprod(1 - hazard, axis=1)
    assert_allclose(model.predict_hazard(X), hazard)
    assert_allclose(model.predict_survival(X), survival, atol=1e-14)
    assert_allclose(model.predict_hazard(X, [5, 2]), hazard[:, [4, 1]])
    assert_allclose(model.predict_survival(X, 3), survival[:, [2]], atol=1e-14)
    assert (model.predict_survival(X, [0]) == 1).all()
    assert model.score(X, y) > 0.6
    extreme = np.outer([-800, -40, 40, 800], model.coef_) / (model.coef_ @ model.coef_)
    for predicted in (model.predict_hazard(extreme), model.predict_survival(extreme)):
        assert ((predicted >= 0) & (predicted <= 1)).all()


@every_model
def test_scikit_learn_protocol(model):
    X, y, _ = random_problem(2, n=400)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__link": LINKS}, cv=3).fit(X, y)
    assert search.best_score_ > 0.6
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_the_generator_and_the_fit_agree_on_a_large_sample():
    X = np.random.default_rng(0).normal(size=(100_000, 4))
    for link in LINKS:
        draw = dsurv.simulate.discrete_hazard(
            X, [0.5, -0.3, 0, 0], [-2, -1, -1.5], link=link, censoring=0.2, random_state=1
        )
        model = HazardLasso(link=link, baseline=dsurv.PerPeriod()).fit(X, draw.y)
        assert_allclose(model.coef_, draw.coef, atol=0.025)
        assert_allclose(model.baseline_, draw.baseline, atol=0.04)
        first = draw.y["time"] == 1
        survivors = np.sum(~(first & draw.y["event"]))
        assert np.sum(first & ~draw.y["event"]) / survivors == pytest.approx(0.2, abs=0.005)


def test_a_fitted_attribute_can_only_change_in_place():
    X, y, _ = random_problem(0)
    model = HazardRegression().fit(X, y)
    risk = model.predict(X)
    with pytest.raises(AttributeError, match="in place"):
        model.coef_ = 2 * model.coef_
    model.coef_ *= 2
    assert_allclose(model.predict(X), 2 * risk)
