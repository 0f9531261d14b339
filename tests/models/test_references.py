"""Answers from R 4.4 (glm, glmnet, mboost) on public data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from peers import GLM

import dsurv
from dsurv import HazardBoosting, HazardLasso, PerPeriod, PSpline

GLMNET = {
    0.005: [0, -0.8389070, 0, -0.3691053, 0.2019840, 0],
    0.002: [-0.0061270, -0.9647965, 0, -1.0151217, 0.3341857, 0],
}


def unpenalised(**settings):
    return HazardLasso(**{"alpha": 0, "refit": False, "baseline": PerPeriod()} | settings)


@pytest.mark.parametrize("alpha", GLMNET)
@pytest.mark.parametrize(("settings", "error"), [({}, 1e-4), ({"tol": 1e-8}, 1e-6)])
def test_glmnet(unemployment, alpha, settings, error):
    model = unpenalised(alpha=alpha, **settings).fit(*unemployment)
    assert_allclose(model.coef_, GLMNET[alpha], atol=error)
    assert np.array_equal(model.coef_ == 0, np.equal(GLMNET[alpha], 0))


def test_gamboost(unemployment):
    model = HazardBoosting(
        n_estimators=300, learning_rate=0.4 / np.log(2), baseline=PSpline(n_basis=24, df=4)
    ).fit(*unemployment)
    assert_allclose(model.coef_, [-0.0052505, -0.9439740, 0, -0.9142618, 0.3124196, 0], atol=1e-7)
    assert np.bincount(model.path_.learners + 1).tolist() == [116, 30, 71, 0, 28, 55]
    assert 2 * 20887 * model.path_.train_risk[-1] == pytest.approx(8031.103, abs=1e-3)


@pytest.mark.parametrize("link", GLM)
def test_glm(unemployment, link):
    model = unpenalised(link=link).fit(*unemployment)
    assert_allclose(model.coef_, GLM[link][0], atol=2e-6)
    assert model.deviance_ == pytest.approx(GLM[link][1], abs=1e-3)


def test_delayed_entry(singer_willett):
    data = singer_willett("first_sex")
    X = data[["parental_transition", "parental_antisociality"]]
    y = dsurv.make_target(data.grade, 1 - data.censor, entry=6)
    empty, full = unpenalised().fit(X[[]], y), unpenalised().fit(X, y)
    assert empty.times_.tolist() == [7, 8, 9, 10, 11, 12]
    assert_allclose(
        empty.baseline_, [-2.3979, -3.1167, -1.7198, -1.2867, -1.1632, -0.7309], atol=1e-4
    )
    assert_allclose(full.coef_, [0.660530, 0.296361], atol=1e-6)
    assert full.score(X, y) == pytest.approx(0.6284916, abs=1e-7)


def test_person_period_rows(singer_willett):
    data = singer_willett("first_depression_1")
    y = dsurv.make_target(data.age, data.event, entry=data.age - 1, subject=data.id)
    model = unpenalised().fit(data[["parental_divorce", "female"]], y)
    assert_allclose(model.coef_, [0.4162392, 0.5454190], atol=1e-6)
    assert model.deviance_ == pytest.approx(4104.685, abs=1e-3)


@pytest.mark.parametrize("penalty", [1e9, 1e300])
@pytest.mark.parametrize(("order", "deviance"), [(2, 867.46), (3, 836.30)])
def test_a_huge_penalty_leaves_a_polynomial(singer_willett, penalty, order, deviance):
    data = singer_willett("tenure")
    model = unpenalised(baseline=PSpline(order=order, penalty=penalty))
    model.fit(data[[]], dsurv.make_target(data.years, 1 - data.censor))
    assert model.deviance_ == pytest.approx(deviance, abs=0.01)
