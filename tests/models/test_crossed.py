"""Every metric and plot takes every kind of model, or says why not."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import dsurv
from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression, metrics, plot

RNG, N = np.random.default_rng(0), 300
X = pd.DataFrame({"a": RNG.random(N), "b": RNG.integers(2, size=N), "site": np.arange(N) // 10})
TIME = RNG.exponential(6 / (0.3 + X.a + X.b) / RNG.gamma(2, 0.5, 30)[X.site])
REAL = dsurv.make_target(np.minimum(TIME, 6), TIME <= 6)
WHOLE = dsurv.make_target(np.ceil(REAL["time"]), REAL["event"])
CAUSES = dsurv.make_target(WHOLE["time"], WHOLE["event"], cause=RNG.choice(["x", "y"], N))
ESTIMATORS = {
    "regression": HazardRegression,
    "lasso": HazardLasso,
    "boosting": lambda **options: HazardBoosting(cv=2, **options),
}
VARIANTS = {
    "plain": ({"formula": "a + b"}, WHOLE),
    "causes": ({"formula": "a + b"}, CAUSES),
    "frailty": ({"formula": "a + b", "frailty": "site"}, WHOLE),
    "tv": ({"formula": "tv(a) + b"}, WHOLE),
}
MODELS = {
    f"{name} {variant}": (estimator(**options), y)
    for name, estimator in ESTIMATORS.items()
    for variant, (options, y) in VARIANTS.items()
} | {
    "aalen whole": (AalenRidge(formula="a + b"), WHOLE),
    "aalen real": (AalenRidge(formula="a + b"), REAL),
}


def draw(function, *arguments, **options):
    return function(*arguments, **options, ax=Figure().add_subplot())


def values(ax):
    return np.concatenate([np.ravel(line.get_ydata()) for line in ax.lines] or [[0]])


def scored(name):
    return lambda model, y: metrics.scorer(name)(model, X, y)


def of_hazard(metric):
    return lambda model, y: np.hstack([metric(y, model.predict_hazard(X), model.times_)])


def of_rows(function):
    return lambda model, y: values(draw(function, model, X, by="b"))


def of_model(function, *arguments):
    return lambda model, y: values(draw(function, model, *arguments))


REAL_TIMES = (lambda name: name == "aalen real"), "whole period"
NEVER = (lambda name: False), ""
# A call; the models that it refuses, and the reason that it gives.
CALLS = {
    "harrell": (scored("harrell"), *NEVER),
    "uno": (scored("uno"), *NEVER),
    "discrete": (scored("discrete"), *REAL_TIMES),
    "neg_brier": (scored("neg_brier"), *NEVER),
    "neg_deviance": (scored("neg_deviance"), *REAL_TIMES),
    "auc": (lambda model, y: metrics.auc(y, model.predict(X))[:-1], *REAL_TIMES),
    "calibration": (of_hazard(lambda *given: metrics.calibration(*given).slope), *REAL_TIMES),
    "residuals": (of_hazard(metrics.residuals), *REAL_TIMES),
    "plot.calibration": (lambda model, y: values(draw(plot.calibration, model, X, y)), *NEVER),
    "plot.residuals": (lambda model, y: values(draw(plot.residuals, model, X, y)), *NEVER),
    "plot.hazard": (of_rows(plot.hazard), *NEVER),
    "plot.survival": (of_rows(plot.survival), *NEVER),
    "plot.incidence": (of_rows(plot.incidence), *NEVER),
    "plot.coefficients": (lambda model, y: values(draw(plot.coefficients, {1: model})), *NEVER),
    "plot.baseline": (of_model(plot.baseline), lambda name: "aalen" in name, "cumulative_coef"),
    "plot.effect": (of_model(plot.effect, "a"), lambda name: "tv" not in name, "tv|cumulative_c"),
    "plot.cluster_effects": (
        of_model(plot.cluster_effects),
        lambda name: "frailty" not in name,
        "frailty",
    ),
    "plot.path": (of_model(plot.path), lambda name: name.startswith(("regr", "aalen")), "needs a"),
    "plot.cv_risk": (of_model(plot.cv_risk), lambda name: "boosting" not in name, "needs a"),
    "plot.importance": (of_model(plot.importance), lambda name: "boosting" not in name, "needs a"),
}


@cache
def fitted(name):
    model, y = MODELS[name]
    return model.fit(X, y), y


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("call", CALLS)
def test_a_model_is_taken_or_refused_with_a_reason(call, name):
    function, refuses, reason = CALLS[call]
    if refuses(name):
        with pytest.raises((TypeError, ValueError), match=reason):
            function(*fitted(name))
    else:
        assert np.isfinite(function(*fitted(name))).all()


def test_the_discrete_index_counts_any_cause():
    found, expected = (
        metrics.concordance_index(y, X.a, method="discrete") for y in (CAUSES, WHOLE)
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("check", [plot.calibration, plot.residuals])
def test_checks_leave_out_the_clusters_effects(check):
    model, y = fitted("regression frailty")
    default = values(draw(check, model, X, y))
    assert_allclose(default, values(draw(check, model, X.drop(columns="site"), y)))
    assert not np.array_equal(default, values(draw(check, model, X, y, cluster_effects=True)))


def test_a_true_additive_model_passes_its_checks():
    rng = np.random.default_rng(1)
    x, entry = rng.random((8000, 1)), rng.random(8000) * (rng.random(8000) < 0.5)
    time, lost = entry + rng.exponential(1 / (0.2 + x[:, 0])), entry + rng.uniform(0, 4, 8000)
    y = dsurv.make_target(np.minimum(time, lost), time < lost, entry=entry)
    model = AalenRidge(alpha=0).fit(x[:4000], y[:4000])
    predicted, observed = draw(plot.calibration, model, x[4000:], y[4000:]).lines[-1].get_data()
    assert_allclose(observed, predicted, atol=0.025)
    times, rates = draw(plot.hazard, model, np.full((1, 1), 0.5)).lines[0].get_data()
    assert times[-1] > 3
    assert rates.mean() == pytest.approx(0.7, rel=0.06)
    assert_allclose(rates, 0.7, rtol=4 / np.sqrt(y["event"][:4000].sum() / 20))
    normal, found = draw(plot.residuals, model, x[4000:], y[4000:], level=None).lines[-1].get_data()
    assert abs(found - normal)[abs(normal) < 2].max() < 0.15


@pytest.mark.parametrize("function", [plot.hazard, plot.survival, plot.incidence])
@pytest.mark.parametrize("name", ["regression causes", "regression frailty", "aalen whole"])
@pytest.mark.parametrize("options", [{}, {"by": "a"}], ids=str)
@pytest.mark.parametrize("n", [3, N])
def test_a_table_gives_the_picture_of_its_subjects(function, name, options, n):
    model, weight = fitted(name)[0], 1 + np.arange(n) % 3
    table = dsurv.to_person_period(X[:n], WHOLE[:n])
    y = dsurv.make_target(table.period, table.event, entry=table.period - 1, subject=table.subject)
    found = draw(
        function, model, table[list(X)], spells=y, sample_weight=weight[table.subject], **options
    )
    assert_allclose(
        values(found), values(draw(function, model, X[:n], sample_weight=weight, **options))
    )


def test_rows_are_not_taken_for_subjects_after_a_fit_to_spells():
    table = dsurv.to_person_period(X, WHOLE)
    y = dsurv.make_target(table.period, table.event, entry=table.period - 1, subject=table.subject)
    model = HazardRegression(formula="a + b").fit(table, y)
    with pytest.raises(ValueError, match="spells=y"):
        draw(plot.survival, model, table)
    expected = values(draw(plot.survival, model, table, spells=y))
    assert_allclose(values(draw(plot.survival, model, X)), expected)
    assert np.isfinite(values(draw(plot.survival, model, X[:50], spells=False))).all()


def test_changing_covariates_give_the_life_table():
    """Carrying on the last covariates of those who failed would keep them exposed for good."""
    rng, periods = np.random.default_rng(0), np.arange(1, 9)
    is_exposed = periods <= rng.integers(1, 5, (2000, 1))
    fails = rng.random(is_exposed.shape) < np.where(is_exposed, 0.3, 0.05)
    who, before = np.nonzero(fails.cumsum(axis=1) - fails == 0)
    y = dsurv.make_target(before + 1, fails[who, before], entry=before, subject=who)
    x = 1.0 * is_exposed[who, before, None]
    model, table = HazardRegression(baseline=dsurv.PerPeriod()).fit(x, y), dsurv.life_table(y)
    assert_allclose(values(draw(plot.hazard, model, x, spells=y)), table.hazard, atol=1e-6)
    assert_allclose(
        values(draw(plot.survival, model, x, spells=y))[1:-1], table.survival, atol=1e-6
    )


def test_incidence_needs_causes_to_be_called_so():
    for name, label in [("plain", "1 \N{MINUS SIGN} survival"), ("causes", "Cumulative incidence")]:
        model, y = fitted(f"regression {name}")
        assert draw(plot.incidence, model, X).get_ylabel() == label
        assert draw(plot.life_table, y, kind="incidence").get_ylabel() == label


def test_a_life_table_by_two_columns():
    by = pd.DataFrame({"b": X.b, "high": X.a > 0.5})
    ax = draw(plot.life_table, WHOLE, by=by)
    assert ax.get_legend().texts[-1].get_text() == "1: True"
    assert_allclose(ax.lines[-1].get_ydata(), dsurv.life_table(WHOLE[by.all(axis=1)]).hazard)
