import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import LINKS, expand
from problems import random_problem

import dsurv
from dsurv import HazardBoosting, HazardLasso, PerPeriod, PSpline, boost_path

SPLINE = PSpline(n_basis=7, penalty=30)


@pytest.mark.parametrize("link", LINKS)
@given(
    seed=st.integers(0, 10**6),
    p=st.integers(1, 30),
    baseline=st.sampled_from([SPLINE, PerPeriod(), PerPeriod(20)]),
    grouped=st.booleans(),
)
def test_every_iteration_matches_the_papers_steps(link, seed, p, baseline, grouped):
    X, y, weight = random_problem(seed, p=p, link=link)
    groups = np.random.default_rng(seed).integers(0, p // 2 + 1, p) if grouped else None
    table = expand(X, y, weight)
    B, K = oracle.basis_and_penalty(baseline, table.n_periods)
    learners, coefs, baselines = zip(*oracle.boost(table, 60, 0.4, B, K, link, groups), strict=True)
    path = boost_path(
        X, y, n_estimators=60, learning_rate=0.4, baseline=baseline, link=link, groups=groups,
        sample_weight=weight, weight_type="frequency",
    )  # fmt: skip
    assert path.learners.tolist() == list(learners[1:])
    assert_allclose(path.coefs, coefs, atol=1e-9)
    assert_allclose(path.baselines, baselines, atol=1e-8)
    assert_allclose(np.hstack(path.at(17)), np.hstack([coefs[17], baselines[17]]), atol=1e-8)
    assert path.train_risk[-1] == pytest.approx(
        oracle.mean_loss(table, coefs[-1], baselines[-1], link)
    )


@pytest.mark.parametrize("link", LINKS)
def test_held_out_risk(link):
    X, y, weight = random_problem(1, n=150, entry=False, link=link)
    train, test = np.random.default_rng(0).integers(100, size=100), np.arange(100, 150)
    path = boost_path(
        X, y, n_estimators=40, learning_rate=0.5, baseline=PerPeriod(), link=link,
        cv=[(train, test)], sample_weight=weight,
    )  # fmt: skip
    fitted, held_out = (expand(X[rows], y[rows], weight[rows]) for rows in (train, test))
    steps = oracle.boost(fitted, 40, 0.5, *oracle.basis_and_penalty(PerPeriod(), 8), link)
    assert_allclose(path.cv_risk, [oracle.mean_loss(held_out, *step[1:], link) for step in steps])


@pytest.mark.parametrize("kept_bytes", [0, 2**25])
def test_the_search_is_one_run_whose_minimum_is_well_inside(monkeypatch, kept_bytes):
    monkeypatch.setattr("dsurv.solvers.boosting.stopping._KEPT_BYTES", kept_bytes)
    draw = dsurv.simulate.bere_design(random_state=0)
    model = HazardBoosting().fit(draw.X, draw.y)
    searched = len(model.cv_risk_) - 1
    assert 200 < model.n_estimators_ == np.argmin(model.cv_risk_) < 0.8 * searched
    assert_allclose(
        model.cv_risk_, boost_path(draw.X, draw.y, n_estimators=searched, cv=25).cv_risk
    )


def test_a_search_that_is_cut_short_says_so():
    draw = dsurv.simulate.bere_design(random_state=0)
    with pytest.warns(dsurv.ConvergenceWarning, match="max_estimators=30"):
        assert HazardBoosting(max_estimators=30).fit(draw.X, draw.y).n_estimators_ == 30


def test_an_earlier_iteration_is_the_shorter_fit():
    X, y, _ = random_problem(2)
    model = HazardBoosting(n_estimators=80).fit(X, y)
    for iteration in (0, 25):
        shorter = HazardBoosting(n_estimators=iteration).fit(X, y)
        assert_allclose(model.at(iteration).predict_survival(X), shorter.predict_survival(X))
    assert model.n_estimators_ == 80
    with pytest.raises(ValueError, match="from 0 to 80"):
        model.at(81)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("rate", [None, 1e4])
def test_the_loss_never_rises(link, rate):
    X, y, _ = random_problem(3)
    risk = boost_path(
        X, y, n_estimators=300, link=link, learning_rate=rate, baseline=PSpline()
    ).train_risk
    assert np.diff(risk).max() < 1e-12
    assert risk[-1] < 0.95 * risk[0]


def test_the_default_rate_does_not_crawl_on_rare_events():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    y = dsurv.simulate.discrete_hazard(X, [1, -0.5, 0], np.full(10, -7.5), random_state=1).y
    best = HazardLasso(alpha=0, refit=False).fit(X, y).coef_[0]
    default, mboost = (boost_path(X, y, n_estimators=150, learning_rate=r) for r in (None, 0.58))
    assert mboost.coefs[-1, 0] < 0.1 * best < 0.9 * best < default.coefs[-1, 0]


def test_ties_go_to_the_first_column():
    X, y, _ = random_problem(4)
    assert not HazardBoosting(n_estimators=200).fit(np.hstack([X, X]), y).coef_[6:].any()


def test_the_refit_is_the_lassos():
    X, y, _ = random_problem(5, n=200)
    model = HazardBoosting(n_estimators=12, refit=True, baseline=SPLINE).fit(X, y)
    support = np.flatnonzero(model.path_.coefs[-1])
    assert 0 < len(support) < 6
    assert_allclose(model.coef_[support], oracle.refit(expand(X, y), support, SPLINE)[0], atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 20])
def test_importances_at_an_iteration_are_those_of_a_fit_stopped_there(count):
    draw = dsurv.simulate.design(300, [1, -1, 0], random_state=0)
    long, short = (dsurv.HazardBoosting(n_estimators=n).fit(draw.X, draw.y) for n in (200, count))
    assert_allclose(long.at(count).importances_, short.importances_)
