"""The default baseline."""

from types import SimpleNamespace

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import random_problem, split_spells
from scipy import optimize
from scipy.special import expit, logit

import dsurv
from calibration import designs, suite
from dsurv import HazardBoosting, HazardLasso, HazardRegression, PerPeriod, PSpline, make_target
from dsurv._core.likelihood.evidence import Smoother
from dsurv.solvers.likelihood import default_baseline
from dsurv.solvers.likelihood.problem import read_problem

MODELS = [HazardRegression(), HazardLasso(), HazardBoosting(cv=3)]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def follow(rng, n, baseline, effect=0.5):
    x = rng.normal(size=(n, 1))
    return x, dsurv.simulate.discrete_hazard(x, [effect], baseline, random_state=rng).y


def basis_of(X, y, weight=None, link="logit"):
    settings = {"link": link, "baseline": None, "groups": None, "weight_type": "frequency"}
    return read_problem(X, y, sample_weight=weight, **settings).default_basis


@every_model
@pytest.mark.parametrize("q", [30, 400])
def test_peaks_survive_where_events_are_plentiful(model, q):
    periods = np.arange(1, q + 1)
    truth = np.log(0.5 / q) + 2 * (periods == 1) + 2.5 * (periods % (q // 4) == 0)
    x, y = follow(np.random.default_rng(q), 15_000, truth)
    assert np.abs(model.fit(x, y).baseline_ - truth)[truth > truth.min()].max() < 0.25
    assert np.abs(model.baseline_ - truth).mean() < 0.2


@every_model
@pytest.mark.parametrize("n", [150, 2000])
def test_survival_follows_the_life_table_over_unequal_periods(model, n):
    rng, cuts = np.random.default_rng(n), np.cumsum([2, 40, 3, 90, 1, 10, 200, 5, 120])
    x = rng.normal(size=(n, 1))
    time = rng.exponential(250 * np.exp(-0.4 * x[:, 0]))
    y = dsurv.discretize(time, np.ones(n), cuts=cuts).y
    observed = (time[:, None] > cuts).mean(axis=0)
    assert_allclose(model.fit(x, y).predict_survival(x).mean(axis=0), observed, atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("q", [20, 600])
def test_own_intercepts_do_not_drag_the_spline_down(q):
    """Near ten events a period, choosing by the counts seen would leave it the low ones."""
    rng, n, gaps = np.random.default_rng(0), 12 * q, []
    for _ in range(30):
        time = rng.geometric(1 / q, n)
        y = make_target(np.minimum(time, q), time <= q)
        hazard = HazardRegression().fit(np.empty((n, 0)), y).predict_hazard(np.empty((1, 0)))[0]
        is_low = np.bincount(time, minlength=q + 1)[1 : q + 1] < 10
        gaps.append(np.log(hazard * q)[is_low & (np.arange(q) > q / 3)].mean())
    assert abs(np.mean(gaps)) < 0.12


def test_all_the_estimators_share_it():
    _, y, _ = random_problem(0, n=400, n_periods=15)
    none = np.empty((len(y), 0))
    first, *others = (model.fit(none, y).baseline_ for model in MODELS)
    assert_allclose(others, [first, first], atol=1e-3)


@given(seed=st.integers(0, 10**6), link=st.sampled_from(oracle.LINKS), q=st.integers(2, 150))
def test_a_path_is_the_joint_optimum(seed, link, q):
    X, y, weight = random_problem(seed, n=200, n_periods=q, link=link)
    options = {"link": link, "sample_weight": weight, "weight_type": "frequency"}
    path, basis = (
        dsurv.lasso_path(X, y, n_alphas=4, tol=1e-7, **options),
        basis_of(X, y, weight, link),
    )
    table, B, P = oracle.expand(X, y, weight), basis.dense(), basis.roughness()
    for alpha, coef, curve in zip(path.alphas, path.coefs, path.baselines, strict=True):
        slopes = oracle.loss_and_gradient(link, curve[table.period] + table.X @ coef, table.event)[
            1
        ]
        slopes *= table.weight
        pull = P @ oracle.spline_coefficients(B, P, curve)
        assert_allclose(B.T @ table.by_period(slopes) + pull, 0, atol=1e-3)
        scores = slopes @ table.centred() / path.scales / table.n_cells
        assert_allclose(scores[coef != 0], -alpha * np.sign(coef[coef != 0]), rtol=1e-4)
        assert np.abs(scores).max() < alpha * (1 + 1e-4)


@pytest.mark.parametrize("link", oracle.LINKS)
def test_boosting_refits_it_at_every_step_and_never_chooses_time(link):
    X, y, _ = random_problem(2, n=300, n_periods=12, link=link)
    path, basis = dsurv.boost_path(X, y, n_estimators=40, link=link), basis_of(X, y, link=link)
    table, B, P = oracle.expand(X, y), basis.dense(), basis.roughness()
    assert path.learners.min() >= 0
    for step, (coef, curve) in enumerate(zip(path.coefs[:-1], path.baselines, strict=False)):
        slopes = oracle.loss_and_gradient(link, curve[table.period] + table.X @ coef, table.event)[
            1
        ]
        pull = P @ oracle.spline_coefficients(B, P, curve)
        assert_allclose(B.T @ table.by_period(slopes) + pull, 0, atol=0.03)
        assert path.learners[step] == np.argmax(np.abs(slopes @ table.centred() / path.scales))
        assert path.train_risk[step] == pytest.approx(oracle.mean_loss(table, coef, curve, link))
    assert_allclose(path.at(7)[1], path.baselines[7])


def test_boosting_on_a_resample_scores_the_model_that_it_would_fit():
    X, y, _ = random_problem(4, n=500, entry=False)
    train, test = np.arange(400), np.arange(400, 500)
    risk = dsurv.boost_path(X, y, n_estimators=30, cv=[(train, test)]).cv_risk
    path = dsurv.boost_path(X[train], y[train], n_estimators=30)
    expected = [oracle.mean_loss(oracle.expand(X[test], y[test]), *path.at(k)) for k in range(31)]
    assert_allclose(risk, expected, rtol=0.01)


def test_the_evidence_is_laplaces():
    rng, q = np.random.default_rng(0), 14
    at_risk = np.linspace(300, 40, q).round()
    events = rng.binomial(at_risk.astype(int), expit(-3 + np.sin(np.arange(q)))).astype(float)
    spline = default_baseline._warped_spline(np.arange(1, q + 1), events)
    variances = rng.uniform(0.01, 1, q)
    design, (columns, weights) = np.hstack([spline.dense(), np.eye(q)]), spline.prior

    def laplace(precision):
        scaled = weights * np.append(np.full(len(weights) - 1, precision**0.5), 1)[:, None]
        P = np.diag(np.append(np.zeros(spline.size), 1 / variances))
        P[:-q, :-q] = spline._replace(prior=type(spline.prior)(columns, scaled)).roughness()

        def loss(point):
            eta = design @ point
            value = at_risk @ np.logaddexp(0, eta) - events @ eta + point @ P @ point / 2
            return value, design.T @ (at_risk * expit(eta) - events) + P @ point

        best = optimize.minimize(loss, np.zeros(len(P)), jac=True, tol=1e-10)
        hazard = expit(design @ best.x)
        H = design.T * (at_risk * hazard * (1 - hazard)) @ design + P
        return -best.fun + (np.log(np.linalg.eigvalsh(P)[1:]).sum() - np.linalg.slogdet(H)[1]) / 2

    smoother = Smoother(spline.compiled(1.0, np.inf, 0.0), events, at_risk, -3.0)
    precisions = 4.0 ** np.arange(-2, 5)
    found = [smoother.choose(variances, precisions[[k]], 0)[1] for k in range(len(precisions))]
    assert_allclose(np.diff(found), np.diff([laplace(own) for own in precisions]), atol=0.02)
    for start in range(len(precisions)):  # it climbs to a peak, of which there may be two
        peak = smoother.choose(variances, precisions, start)[0]
        assert found[peak] == max(found[max(peak - 1, 0) : peak + 2]) >= found[start]


@every_model
@pytest.mark.parametrize(
    ("time", "event"),
    [
        (np.repeat([1, 2], 40), np.ones(80)),  # nobody survives the last period
        (np.repeat([1, 9], 40), np.repeat([1, 0], 40)),  # no event after the first
        (np.repeat([1, 2, 3], [30, 30, 20]), np.repeat([1, 0, 1], [30, 30, 20])),
        (np.arange(1, 81), np.arange(80) == 40),
    ],
)
def test_it_stays_finite_and_near_the_life_table(model, time, event):
    x, y = np.random.default_rng(0).normal(size=(80, 1)), make_target(time, event)
    assert np.isfinite(model.fit(x, y).baseline_).all()
    survival = dsurv.life_table(y)["survival"]
    assert_allclose(model.predict_survival(x).mean(axis=0), survival, atol=0.04)


def test_a_rare_cause_is_smooth_beside_a_common_one_that_leaps():
    periods = np.arange(1, 21)
    truth = np.array([-3.2 + 1.5 * (periods % 5 == 0), np.full(20, -7.5)])
    x = np.zeros((6000, 0))
    y = dsurv.simulate.discrete_hazard(x, np.zeros((2, 0)), truth, random_state=0).y
    errors = np.abs(HazardRegression().fit(x, y).baseline_ - truth).max(axis=1)
    assert (errors < [0.3, 0.9]).all()


def test_one_heavy_sampling_weight_makes_no_peak():
    rng = np.random.default_rng(0)
    x, y = follow(rng, 2000, np.full(200, logit(0.002)), 0.0)
    weight = np.full(2000, 0.5)
    weight[np.flatnonzero(y["event"])[0]] = 10
    assert np.ptp(HazardRegression().fit(x, y, weight).baseline_) < 1.5


def test_a_column_of_the_period_alone_is_named():
    x, y = follow(np.random.default_rng(0), 500, np.full(12, -2.5))
    X, spells, _ = split_spells(x, y, 0)
    table = dsurv.to_person_period(pd.DataFrame({"x": x[:, 0]}), y)
    cells = make_target(table.period, table.event, entry=table.period - 1, subject=table.subject)
    frame = table[["x"]].assign(renewal=table.period % 4 == 0)
    with pytest.raises(ValueError, match=r"'renewal' of X is the same for all .*PSpline\(\)"):
        HazardRegression().fit(frame, cells)
    assert HazardRegression(baseline=PSpline()).fit(frame, cells).summary().std_error.max() < 0.3
    assert_allclose(HazardRegression().fit(X, spells).coef_, HazardRegression().fit(x, y).coef_)


@pytest.mark.parametrize("kind", [HazardRegression, HazardLasso, HazardBoosting])
@pytest.mark.parametrize(("size", "degree"), [(1, 0), (2, 0), (2, 1), (3, 2)])
def test_the_smallest_splines_are_polynomials(kind, size, degree):
    x, y = follow(np.random.default_rng(0), 300, np.linspace(-3, -1, 6))
    baseline = kind(baseline=PSpline(size, degree)).fit(x, y).baseline_
    if degree:
        assert_allclose(np.diff(baseline, degree + 1), 0, atol=1e-9)
    else:
        assert len(np.unique(baseline.round(9))) == size


def test_cross_validation_with_causes_ignores_a_columns_origin():
    X = np.random.default_rng(1).normal(size=(150, 3))
    coef, baseline = [[1, 0, 0], [0, -1, 0]], np.full((2, 14), -2.2)
    y = dsurv.simulate.discrete_hazard(X, coef, baseline, random_state=1).y
    model = HazardLasso(alpha="cv", baseline=PerPeriod(), n_alphas=12)
    expected = model.fit(X, y).criterion_
    assert_allclose(model.fit(X + np.array([-3000, 3000, 0]), y).criterion_, expected, rtol=1e-5)


@pytest.mark.parametrize(("weekend", "is_wide"), [(0.05, True), (1, False)])
def test_weekdays_widen_the_intervals_though_few_days_have_an_event(weekend, is_wide):
    hazards = 6e-4 * np.resize([1, 1, 1, 1, weekend, weekend, weekend], 1500)
    for seed in range(10):
        x, y = follow(np.random.default_rng(seed), 800, logit(hazards), effect=0)
        lower, upper = HazardRegression().fit(x, y).predict_hazard_interval(0 * x[:1])
        assert (np.median(upper / lower) > 3) == is_wide


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["steep", "humped"])
def test_an_early_turn_is_followed_though_most_enter_late(baseline):
    covered = []
    for seed in range(200):
        draw = designs.draw(baseline, 2000, "late entry", seed)
        model = suite.fit("regression", draw.X, draw.y, draw)
        covered.append(suite.hazard_coverage(SimpleNamespace(model=model, draw=draw)))
    assert np.mean(covered) > suite.LEAST_COVERED
