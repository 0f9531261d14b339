"""Regression against R 4.4 (glm, mgcv 1.9-4), and against statsmodels on the expanded table."""

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from peers import GLM, glm
from problems import random_problem, split_spells
from scipy import stats

import dsurv
from dsurv import HazardRegression, PerPeriod, PSpline, make_target


@pytest.mark.parametrize("link", GLM)
def test_glm_on_unemployment(unemployment, link):
    model = HazardRegression(link=link, baseline=PerPeriod()).fit(*unemployment)
    assert_allclose(model.coef_, GLM[link][0], atol=2e-6)
    assert model.deviance_ == pytest.approx(GLM[link][1], abs=1e-3)
    assert model.aic_ == pytest.approx(model.deviance_ + 2 * 34)
    assert model.bic_ == pytest.approx(model.deviance_ + np.log(20887) * 34)
    if link == "logit":
        errors = [0.0034743, 0.0675125, 0.4554443, 0.5210165, 0.0978440, 0.0061234]
        assert_allclose(model.summary()["std_error"], errors, atol=2e-7)


def test_singer_and_willett(singer_willett):
    data = singer_willett("first_sex")
    y = make_target(data.grade, 1 - data.censor, entry=6)
    empty, one, both, cloglog = (
        HazardRegression(formula=formula, link=link, baseline=PerPeriod()).fit(data, y)
        for formula, link in [
            ("1", "logit"),
            ("parental_transition", "logit"),
            ("parental_transition + parental_antisociality", "logit"),
            ("parental_transition", "cloglog"),
        ]
    )
    deviances = [model.deviance_ for model in (empty, one, both, cloglog)]
    assert_allclose(deviances, [651.96, 634.66, 629.147, 634.50], atol=5e-3)
    assert_allclose(one.summary().iloc[0, :2], [0.8736, 0.2174], atol=5e-5)
    assert_allclose(both.summary()["std_error"], [0.2367, 0.1254], atol=5e-5)
    assert cloglog.summary()["hazard_ratio"].iloc[0] == pytest.approx(np.exp(0.7854), rel=1e-4)
    test = empty.likelihood_ratio_test(both)
    assert test == both.likelihood_ratio_test(empty)
    assert_allclose(test, [22.81, 2, stats.chi2(2).sf(22.81)], rtol=5e-3)

    data = singer_willett("first_depression_1")
    y = make_target(data.age, data.event, entry=data.age - 1, subject=data.id)
    model = HazardRegression(formula="parental_divorce + female", baseline=PerPeriod()).fit(data, y)
    assert_allclose(model.summary()["std_error"], [0.1621500, 0.1094604], atol=1e-6)

    data = singer_willett("tenure")
    y = make_target(data.years, 1 - data.censor)
    line, free = (
        HazardRegression(formula="1", baseline=baseline).fit(data, y)
        for baseline in (PSpline(penalty=1e300), PerPeriod())
    )
    assert_allclose(line.likelihood_ratio_test(free)[:2], [867.46 - 831.20, 7], atol=0.01)


@given(seed=st.integers(0, 10**6), link=st.sampled_from(oracle.LINKS))
def test_against_statsmodels(seed, link):
    X, y, weight = random_problem(seed, n=300, p=4, n_periods=4, link=link)
    table = oracle.expand(X, y, weight)
    design = np.hstack([table.X, np.eye(4)[table.period]])
    expected = glm(table, design, link)
    model = HazardRegression(link=link, baseline=PerPeriod(), weight_type="frequency").fit(
        X, y, weight
    )
    rows = pd.concat([model.summary(0.9), model.baseline_band(0.9)])
    assert_allclose(rows[["lower", "upper"]], expected.conf_int(0.1), atol=1e-5)
    assert_allclose(rows["p_value"][:4], expected.pvalues[:4], atol=1e-5)
    assert_allclose(model.covariance_, expected.cov_params()[:4, :4], rtol=1e-4, atol=1e-9)
    limits = np.array(model.predict_hazard_interval(X))[:, table.row, table.period]
    assert_allclose(limits.T, expected.get_prediction(design).conf_int(), atol=1e-5)


@pytest.mark.parametrize("link", oracle.LINKS)
def test_cluster_robust_errors(link, monkeypatch, plain_sandwich):
    monkeypatch.setattr("dsurv.solvers.regression.sandwich._BATCH_NUMBERS", 1)
    X, y, weight = random_problem(0, n=600, p=3, n_periods=4, link=link)
    site = np.random.default_rng(0).integers(0, 40, 600)
    table = oracle.expand(X, y, weight)
    design = np.hstack([table.X, np.eye(4)[table.period]])
    fit = glm(table, design, link)
    slopes = table.weight * oracle.loss_and_gradient(link, design @ fit.params, table.event)[1]
    sums = np.eye(40)[site[table.row]].T @ (design * slopes[:, None])
    expected = np.sqrt(np.diag(fit.cov_params() @ sums.T @ sums @ fit.cov_params()))
    model = HazardRegression(
        link=link, baseline=PerPeriod(), cluster="site", weight_type="frequency"
    )
    model.fit(pd.DataFrame(X).assign(site=site), y, weight)
    assert_allclose(
        pd.concat([model.summary(), model.baseline_band()])["std_error"], expected, 1e-5
    )
    with pytest.raises(ValueError, match="wald_tests"):
        model.likelihood_ratio_test(model)


def test_robust_errors_by_subject_match_statsmodels(plain_sandwich):
    X, y, _ = random_problem(1, n=400, p=3, n_periods=4)
    table = oracle.expand(X, y)
    design = np.hstack([table.X, np.eye(4)[table.period]])
    keywords = {"groups": table.row, "use_correction": False}
    expected = (
        sm.Logit(table.event, design).fit(disp=0, cov_type="cluster", cov_kwds=keywords).bse[:3]
    )
    model = HazardRegression(baseline=PerPeriod(), robust=True).fit(*split_spells(X, y, 0)[:2])
    assert_allclose(model.summary()["std_error"], expected, rtol=1e-6)


def test_a_wald_test_takes_a_factor_whole():
    X, y, _ = random_problem(2, n=400, p=2, n_periods=4)
    frame = pd.DataFrame({"x": X[:, 0], "group": pd.qcut(X[:, 1], 4, list("abcd"))})
    table = oracle.expand(pd.get_dummies(frame, drop_first=True), y)
    fit = glm(table, np.hstack([table.X, np.eye(4)[table.period]]), "logit")
    expected = fit.wald_test(np.eye(8)[1:4], scalar=True)
    tests = HazardRegression(baseline=PerPeriod()).fit(frame, y).wald_tests()
    assert_allclose(tests.loc["group"], [3, expected.statistic, 3, expected.pvalue], rtol=1e-4)


@pytest.mark.parametrize(
    ("link", "baseline", "errors", "df"),
    [
        (
            "logit",
            [-4.326545, -4.843122, -4.839464, -4.551645, -5.417435, -3.377976],
            [0.3301567, 0.3309551, 0.3360334, 0.3484403, 0.4389817, 0.7902036],
            12.00434,
        ),
        (
            "cloglog",
            [-4.287953, -4.793836, -4.793389, -4.519077, -5.361684, -3.408596],
            [0.3152677, 0.3159693, 0.3210487, 0.3332987, 0.4239828, 0.7561033],
            11.97452,
        ),
    ],
)
def test_the_smooth_baseline_agrees_with_mgcv(unemployment, link, baseline, errors, df):
    """gam(y ~ s(t, bs="ps", k=14) + age + ui + logwage, method="REML"), on the same knots."""
    model = HazardRegression(formula="age + ui + logwage", link=link, baseline=PSpline()).fit(
        *unemployment
    )
    band = model.baseline_band().loc[[1, 3, 7, 14, 21, 28]]
    assert_allclose(band["estimate"], baseline, atol=0.01)
    assert_allclose(band["std_error"], errors, rtol=0.002)
    assert model.df_ == pytest.approx(df, abs=0.03)


def test_smooth_and_varying_effects_agree_with_mgcv(unemployment):
    """gam() with "ps" terms s(t, k=6), s(age, k=10) and s(t, by=ui - mean(ui), k=6)."""
    model = HazardRegression(formula="s(age) + tv(ui) + logwage", baseline=PSpline(6))
    model.fit(*unemployment)
    age, ui = (
        model.effect("s(age)", [20, 28, 36, 44, 52, 61]),
        model.effect("ui", [1, 3, 7, 14, 21, 28]),
    )
    assert_allclose(
        age["estimate"], [0.02590, 0.12919, 0.10419, -0.04342, -0.24266, -0.48591], atol=2e-3
    )
    assert_allclose(
        age["std_error"], [0.09048, 0.03689, 0.03777, 0.04541, 0.06041, 0.15238], rtol=5e-3
    )
    assert_allclose(
        ui["estimate"], [-2.25369, -1.02952, -0.26118, -0.31434, 0.15071, 0.49586], atol=5e-3
    )
    assert_allclose(
        ui["std_error"], [0.11363, 0.09966, 0.12654, 0.21010, 0.40019, 1.50636], rtol=5e-3
    )
    assert_allclose([model.df_, model.deviance_], [10.36855, 7884.03536], atol=0.02)


@pytest.mark.parametrize("robust", [False, True])
def test_splitting_and_repeating_rows_change_no_inference(robust):
    X, y, _ = random_problem(3, n=300, p=3)
    weight = np.random.default_rng(0).integers(0, 4, 300)

    def results(X, y, weight=None):
        model = HazardRegression(formula="s(a) + tv(b) + c", robust=robust)
        model.fit(pd.DataFrame(X, columns=list("abc")), y, weight)
        tables = [
            model.summary(),
            model.baseline_band(),
            model.wald_tests(),
            [model.aic_, model.bic_],
        ]
        return np.concatenate(tables, axis=None)

    expected, repeated = results(X, y, weight), np.repeat(np.arange(300), weight)
    split_X, split_y, row = split_spells(X, y, 0)
    assert_allclose(results(X[repeated], y[repeated]), expected, atol=1e-4)
    assert_allclose(results(split_X, split_y, weight[row]), expected, atol=1e-4)


@pytest.mark.parametrize("baseline", [PSpline(), PerPeriod()])
def test_a_dependent_column_is_named(baseline):
    X, y, _ = random_problem(4, p=2, entry=False)
    frame = pd.DataFrame(X, columns=["a", "b"])
    for extra in (7.0, frame["a"], frame["a"] - 2 * frame["b"] + 1):
        with pytest.raises(ValueError, match=r"Column 'extra' .*prior_scale"):
            HazardRegression(baseline=baseline).fit(frame.assign(extra=extra), y)
        model = HazardRegression(baseline=baseline, prior_scale=2.5).fit(
            frame.assign(extra=extra), y
        )
        assert np.isfinite(model.coef_).all()
    table = oracle.expand(X, y)
    y = make_target(table.period + 1, table.event, entry=table.period, subject=table.row)
    with pytest.raises(ValueError, match=r"Column 'period' .* follows from the period"):
        HazardRegression(baseline=baseline).fit(
            frame.iloc[table.row].assign(period=table.period), y
        )


@pytest.mark.parametrize("link", oracle.LINKS)
@pytest.mark.parametrize("baseline", [PSpline(), PerPeriod()])
@pytest.mark.parametrize("kind", ["complete", "no event", "only events"])
def test_a_separating_column_is_named(link, baseline, kind):
    X, y, _ = random_problem(5, n=2000, p=2, entry=False)
    at_once = y["event"] & (y["time"] == 1)
    if kind == "complete":
        y["event"] = at_once
    chosen = ~y["event"] if kind == "no event" else at_once
    frame = pd.DataFrame(X).assign(flag=chosen & (kind == "complete" or np.cumsum(chosen) <= 2))
    if kind == "complete":  # a copy of the event would be refused as such
        frame["flag"] += np.linspace(0, 0.1, len(y))
    with pytest.raises(ValueError, match=r"'flag' of X separates .*prior_scale"):
        HazardRegression(link=link, baseline=baseline).fit(frame, y)
    model = HazardRegression(link=link, baseline=baseline, prior_scale=2.5).fit(frame, y)
    assert np.isfinite(model.summary().iloc[:, :6]).all(axis=None)


def test_the_prior_is_that_of_the_refit():
    X, y, weight = random_problem(6)
    baseline = PSpline(6, penalty=3)
    coef, deviance, df = oracle.refit(
        oracle.expand(X, y, weight), np.arange(6), baseline, prior_scale=0.3
    )
    model = HazardRegression(baseline=baseline, prior_scale=0.3, weight_type="frequency").fit(
        X, y, weight
    )
    assert_allclose([*model.coef_, model.deviance_, model.df_], [*coef, deviance, df], atol=1e-5)


def test_models_that_cannot_be_compared():
    X, y, _ = random_problem(7)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = HazardRegression(formula="a + b").fit(frame, y)
    with pytest.raises(ValueError, match="every column of the other"):
        model.likelihood_ratio_test(HazardRegression(formula="c").fit(frame, y))
    with pytest.raises(ValueError, match="the same baseline"):
        model.likelihood_ratio_test(
            HazardRegression(formula="a", baseline=PerPeriod()).fit(frame, y)
        )
    with pytest.raises(ValueError, match="same outcome"):
        model.likelihood_ratio_test(HazardRegression(formula="a").fit(frame[1:], y[1:]))
    assert "p_value" not in dsurv.HazardLasso().fit(frame, y).summary()


@pytest.mark.slow
def test_ordinary_data_are_never_taken_for_separated():
    covered = []
    for seed in range(400):
        draw = dsurv.simulate.design(
            500, [0.8, -0.5], p=6, correlation=0.4, censoring=0.05, random_state=seed
        )
        table = HazardRegression().fit(draw.X, draw.y).summary()
        covered.append((table["lower"] < draw.coef) & (draw.coef < table["upper"]))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


@pytest.mark.slow
def test_a_bend_is_tested_at_its_level_and_its_smoothness_settles():
    p_values = []
    for seed in range(300):
        draw = dsurv.simulate.design(300, [0.5, 0.5], random_state=seed)
        frame = pd.DataFrame(draw.X, columns=["x", "b"])
        line, curve = (
            HazardRegression(formula=text).fit(frame, draw.y) for text in ("x + b", "s(x) + b")
        )
        p_values.append(
            [curve.likelihood_ratio_test(line).p_value, curve.wald_tests()["p_value"]["s(x)"]]
        )
    assert (np.mean(np.less(p_values, 0.05), axis=0) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 300)).all()


@pytest.mark.parametrize("formula", ["s(x)", "s(x, df=4)"])
def test_an_outlier_under_a_curve_is_no_separation(formula):
    for seed in range(10):
        draw = dsurv.simulate.design(400, [0.5], random_state=seed)
        x = draw.X[:, 0].copy()
        x[np.argmax(draw.y["event"] & (draw.y["time"] == 1))] = 100
        model = HazardRegression(formula=formula).fit(pd.DataFrame({"x": x}), draw.y)
        assert np.diff(model.effect("x", [-1, 1])["estimate"])[0] == pytest.approx(1, abs=0.5)
