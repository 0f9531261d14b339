"""Large draws have the properties that were asked for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import dsurv
from dsurv import HazardRegression, PerPeriod, simulate

N = 60_000


def fit(draw, **settings):
    return HazardRegression(baseline=PerPeriod(), **settings).fit(draw.X, draw.y)


def test_kinds_of_covariate():
    kinds = ["normal", "uniform", "binary", "categorical"]
    X = simulate.covariates(
        N, 4, kinds, correlation=0.5, prevalence=0.2, n_levels=4, random_state=0
    )
    assert stats.kstest(X["x0"], "norm").pvalue > 0.001
    assert stats.kstest(X["x1"], "uniform").pvalue > 0.001
    assert X["x2"].mean() == pytest.approx(0.2, abs=0.006)
    assert_allclose(X["x3"].value_counts(normalize=True), 0.25, atol=0.006)
    assert X["x0"].groupby(X["x3"], observed=True).mean().is_monotonic_increasing
    for kind, structure, expected in [
        ("uniform", "equal", [0.6, 0.6]),
        ("normal", "ar1", [0.6, 0.36]),
    ]:
        X = simulate.covariates(N, 3, kind, correlation=0.6, structure=structure, random_state=1)
        assert_allclose(np.corrcoef(X.T)[0, 1:], expected, atol=0.012)


@pytest.mark.parametrize(
    "options",
    [
        {"link": "cloglog", "late_entry": 0.5},
        {"covariates": ["binary", "categorical"], "censoring": [0.3, 0, 0.1, 0]},
        {"change": 0.5, "late_entry": 0.3, "censored_share": 0.5},
        {"data": pd.DataFrame({"age": np.arange(40) / 20, "site": list("abca") * 10})},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_fit_recovers_the_truth(options):
    draw = simulate.design(N, [0.5, -0.4], baseline=[-2, -1, -1.5, -1], random_state=0, **options)
    model = fit(draw, link=draw.link)
    assert_allclose(model.coef_, draw.coef, atol=0.05)
    assert_allclose(model.baseline_, draw.baseline, atol=0.06)
    assert draw.names in (None, model.coef_names_)
    table = dsurv.life_table(draw.y)
    lost = table["censored"] / (table["at_risk"] - table["events"])
    assert_allclose(lost[:-1], draw.censoring[:-1], atol=0.01)


def test_effects_that_vary():
    coef = [[1.0], [0.5], [0.0], [-0.5]]
    draw = simulate.design(N, coef, n_periods=4, random_state=0)
    model = HazardRegression(formula="tv(x)").fit(pd.DataFrame({"x": draw.X[:, 0]}), draw.y)
    assert_allclose(model.effect("x")[["estimate"]], coef, atol=0.05)


@pytest.mark.parametrize("share", [0.4, 0.7])
def test_a_target_share_is_censored(share):
    draw = simulate.design(N, [1], censored_share=share, late_entry=0.1, random_state=0)
    assert 1 - draw.y["event"].mean() == pytest.approx(share, abs=0.007)


def test_frailty_is_shared_and_acts_on_the_hazard():
    draw = simulate.design(N, [0.5], frailty_sd=1.2, cluster_size=3, random_state=0)
    assert (draw.frailty[::3] == draw.frailty.reshape(-1, 3).T).all()
    assert draw.cluster[:4].tolist() == [0, 0, 0, 1]
    assert draw.frailty.std() == pytest.approx(1.2, abs=0.03)
    known = HazardRegression().fit(np.column_stack([draw.X, draw.frailty]), draw.y)
    assert_allclose(known.coef_, [0.5, 1], atol=0.025)


def test_event_times_against_the_exact_distribution():
    baseline = np.array([-1.0, 0.5, -2.0])
    y = simulate.discrete_hazard(np.empty((N, 0)), [], baseline, random_state=0).y
    chances = -np.diff(np.cumprod(expit(-baseline)), prepend=1, append=0)
    counts = np.bincount((y["time"] + ~y["event"]).astype(int))[1:]
    assert stats.chisquare(counts, N * chances).pvalue > 0.001


@pytest.mark.parametrize(
    "model",
    [HazardRegression(formula="gender + tv(other_drugs)"), dsurv.AalenRidge(formula="gender")],
    ids=str,
)
def test_outcomes_from_a_fitted_model(model):
    students = simulate.bere_cohort(random_state=0)
    model.fit(students, dsurv.make_target(students.age, students.drank, entry=9))
    draw = simulate.from_model(model, students, n=N, censoring=0.05, random_state=0)
    observed = dsurv.life_table(draw.y)["survival"][model.times_.astype(int)]
    assert_allclose(observed, model.predict_survival(students).mean(axis=0), atol=0.01)
    assert draw.coef is model.coef_


@pytest.mark.parametrize(
    "options",
    [
        {"coef": [1, 2, 3], "p": 2},
        {"coef": [[1], [2]]},
        {"coef": ["a"]},
        {"covariates": "poisson"},
        {"correlation": -0.5},
        {"censoring": [0.1, 0.2]},
        {"censoring": 2},
        {"censoring": 0.1, "censored_share": 0.5},
        {"n_periods": 3, "baseline": [-1, -1]},
        {"change": 0.5, "covariates": "categorical"},
        {"cluster_size": 0},
        {"cluster_column": "x0"},
        {"cluster_column": True},
        {"censored_share": 0.5, "recurrent": True},
        {"coef": [1], "n_causes": 2},
        {"n_causes": 0},
        {"n_causes": 3, "baseline": [[-1, -1], [-2, -2]]},
        {"baseline": [[-1, -1], [-2]]},
        {"link": "probit", "coef": [[1], [2]], "n_causes": 2},
        {"n": 2.5},
        {"data": []},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        simulate.design(**{"n": 10, "coef": [1]} | options)


@pytest.mark.parametrize("extra", [{"p": 2}, {"covariates": ["binary"]}, {"correlation": 0.5}])
def test_data_is_refused_with_what_it_would_override(extra):
    with pytest.raises(ValueError, match=f"leave out .?{next(iter(extra))}"):
        simulate.design(10, [1], data=np.eye(2), **extra)


def cause_chances(predictors):
    """The multinomial-logit hazards, with the causes along the last axis but one."""
    return np.exp(predictors) / (1 + np.exp(predictors).sum(axis=-2, keepdims=True))


def test_causes_and_times_against_the_exact_distribution():
    baseline, coef = np.array([[-1, 0.5, -2], [-2, -1, 0]]), np.array([[0.5], [-1]])
    draw = simulate.discrete_hazard(np.ones((N, 1)), coef, baseline, random_state=0)
    assert (draw.coef == coef).all()
    assert (draw.baseline == baseline).all()
    hazard = cause_chances(baseline + coef)
    survival = np.cumprod([1, *(1 - hazard.sum(axis=0))])
    y = draw.y
    cells = np.where(y["event"], 3 * (y["cause"] - 1) + y["time"] - 1, 6).astype(int)
    chances = np.append(hazard * survival[:-1], survival[-1])
    assert stats.chisquare(np.bincount(cells), N * chances).pvalue > 0.001


@pytest.mark.parametrize(
    "options",
    [{}, {"change": 0.5}, {"recurrent": True}, {"recurrent": True, "change": 0.5}],
    ids=str,
)
def test_each_cause_against_no_event_is_a_logit(options):
    settings = {"baseline": [[-1], [-2]], "n_causes": 2, "n_periods": 3, "censoring": 0.2}
    draw = simulate.design(
        N, [[0.5], [-0.7]], p=2, late_entry=0.3, random_state=0, **settings, **options
    )
    y = draw.y
    for cause, (coef, baseline) in enumerate(zip(draw.coef, draw.baseline, strict=True), 1):
        time = y["time"] - (y["event"] & (y["cause"] != cause))
        kept = time > y["entry"]
        of_cause = dsurv.make_target(time[kept], y["cause"][kept] == cause, entry=y["entry"][kept])
        model = HazardRegression(baseline=PerPeriod()).fit(draw.X[kept], of_cause)
        assert_allclose(model.coef_, coef, atol=0.05)
        assert_allclose(model.baseline_, baseline, atol=0.08)


def test_one_cause_is_the_plain_draw():
    plain = simulate.design(200, [1], censoring=0.1, random_state=0).y
    single = simulate.design(200, [[1]], n_causes=1, censoring=0.1, random_state=0).y
    assert single[["event", "time"]].tolist() == plain.tolist()
    assert (single["cause"] == plain["event"]).all()


def test_a_lone_column_of_levels_holds_periods():
    assert simulate.design(5, [1], baseline=[[-1], [-2]]).baseline.tolist() == [-1, -2]


def test_recurrent_events_are_binomial_given_the_frailty():
    draw = simulate.design(N, [0], n_periods=4, frailty_sd=1.5, recurrent=True, random_state=0)
    y = draw.y
    assert (np.bincount(y["subject"], y["time"] - y["entry"]) == 4).all()
    assert (draw.cluster == y["subject"]).all()
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    chances = stats.binom.pmf(np.arange(5)[:, None], 4, expit(1.5 * nodes - 2)) @ weights
    counts = np.bincount(np.bincount(y["subject"], y["event"]).astype(int))
    assert stats.chisquare(counts, N * chances / weights.sum()).pvalue > 0.001


@pytest.mark.parametrize(
    "options",
    [{}, {"change": 0.5}, {"covariates": ["normal", "categorical"], "recurrent": True}],
    ids=str,
)
def test_clusters_come_as_a_column(options):
    settings = {"frailty_sd": 0.7, "cluster_size": 3, "random_state": 0} | options
    plain = simulate.design(90, [1, 1], **settings)
    draw = simulate.design(90, [1, 1], cluster_column="clinic", **settings)
    assert (draw.y == plain.y).all()
    assert (draw.cluster_effects[draw.X["clinic"]] == plain.frailty).all()
    assert (draw.frailty_sd, len(draw.cluster_effects)) == (0.7, 30)
    assert HazardRegression(cluster="clinic").fit(draw.X, draw.y).coef_names_ == draw.names


class TwoCauses:
    """Stands in for a fit that starts in period 3."""

    causes_, times_ = np.array(["death", "relapse"]), np.array([3, 4])
    coef_, baseline_ = np.array([[1.0], [-1.0]]), np.array([[-1.0, -2.0], [-2.0, 0.0]])

    def predict(self, X):
        return X[:, 0]

    def predict_hazard(self, X):
        return cause_chances((X @ self.coef_.T)[:, :, None] + self.baseline_)

    def predict_survival(self, X):
        return np.cumprod(1 - self.predict_hazard(X).sum(axis=1), axis=1)


def test_causes_from_a_fitted_model():
    model, rows = TwoCauses(), np.array([[0.0], [1.0]])
    draw = simulate.from_model(model, rows, n=N, censoring=0.1, random_state=0)
    for x, hazard in zip(rows[:, 0], model.predict_hazard(rows), strict=True):
        y = draw.y[draw.X[:, 0] == x]
        observed = [
            [np.mean(((y["time"] == t) & (y["cause"] == cause))[y["time"] >= t]) for t in (3, 4)]
            for cause in model.causes_
        ]
        assert_allclose(observed, hazard, atol=0.015)
    assert_allclose(draw.baseline, [[np.nan, np.nan, -1, -2], [np.nan, np.nan, -2, 0]])


def test_a_frailty_model_is_refused():
    model = TwoCauses()
    model.frailty_sd_ = 0.5
    with pytest.raises(ValueError, match="frailty_sd=model"):
        simulate.from_model(model, np.zeros((3, 1)))
