"""The plots draw what the models and metrics say."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import random_problem

import dsurv
from dsurv import metrics, plot

X, Y, _ = random_problem(0, n=300, p=3, entry=False)
NAME, GROUP = "_pay $\\bad$", "$\\worse$"
FRAME = pd.DataFrame(
    {NAME: X[:, 0], "b": X[:, 1], GROUP: np.where(X[:, 2] > X[:, 2].mean(), "_$\\x$", "low")}
)
REGRESSION = dsurv.HazardRegression(formula=". + s(b) + tv(b)").fit(FRAME, Y)
LASSO, BOOSTING = dsurv.HazardLasso().fit(FRAME, Y), dsurv.HazardBoosting().fit(FRAME, Y)
AALEN = dsurv.AalenRidge(alpha="lcurve").fit(FRAME, Y)
HAZARD, TIME = REGRESSION.predict_hazard(FRAME), AALEN.times_[2]


def step(values):
    return np.concatenate([[1], values, values[-1:]])


def hazard_of_mean(model, X):
    survival = np.append(1, model.predict_survival(X).mean(axis=0))
    return 1 - survival[1:] / survival[:-1]


@pytest.mark.parametrize(
    ("draw", "arguments", "options", "expected"),
    [
        (plot.life_table, [Y], {}, lambda: dsurv.life_table(Y)["hazard"]),
        (
            plot.life_table,
            [Y],
            {"by": FRAME[GROUP], "kind": "survival"},
            lambda: [1, *dsurv.life_table(Y[FRAME[GROUP] == "low"])["survival"]],
        ),
        (plot.hazard, [REGRESSION, FRAME], {}, lambda: hazard_of_mean(REGRESSION, FRAME)),
        (plot.hazard, [REGRESSION, FRAME[:2]], {}, lambda: HAZARD[1]),
        (
            plot.hazard,
            [LASSO, FRAME],
            {"by": GROUP},
            lambda: hazard_of_mean(LASSO, FRAME.assign(**{GROUP: "low"})),
        ),
        (
            plot.survival,
            [AALEN, FRAME],
            {"by": NAME, "values": [2]},
            lambda: step(AALEN.predict_survival(FRAME.assign(**{NAME: 2})).mean(axis=0)),
        ),
        (plot.baseline, [REGRESSION], {}, lambda: REGRESSION.baseline_),
        (plot.baseline, [LASSO], {}, lambda: LASSO.baseline_),
        (plot.effect, [REGRESSION, "tv(b)"], {}, lambda: REGRESSION.effect("tv(b)")["estimate"]),
        (plot.effect, [REGRESSION, "s(b)"], {}, lambda: REGRESSION.effect("s(b)")["estimate"]),
        (plot.path, [LASSO], {}, lambda: LASSO.path_.coefs[:, 0] * LASSO.path_.scales[0]),
        (plot.path, [BOOSTING], {}, lambda: BOOSTING.path_.coefs[:, 0] * BOOSTING.path_.scales[0]),
        (plot.cv_risk, [BOOSTING], {}, lambda: BOOSTING.cv_risk_),
        (
            plot.coefficients,
            [{GROUP: REGRESSION, "_": LASSO}],
            {},
            lambda: REGRESSION.summary()["estimate"][
                [NAME, "b", REGRESSION.coef_names_[2], "tv(b)[trend]"]
            ],
        ),
        (
            plot.calibration,
            [REGRESSION, FRAME, Y],
            {},
            lambda: metrics.calibration(Y, HAZARD).observed,
        ),
        (plot.residuals, [REGRESSION, FRAME, Y], {}, lambda: np.sort(metrics.residuals(Y, HAZARD))),
        (plot.cumulative_coef, [AALEN, NAME], {}, lambda: [0, *AALEN.cumulative_coef_[:, 1]]),
        (plot.ridge, [AALEN], {}, lambda: AALEN.alpha_),
        (plot.l_curve, [AALEN, TIME], {}, lambda: AALEN.ridge_curves(TIME)["solution_norm"]),
        (plot.gcv_curve, [AALEN, TIME], {}, lambda: AALEN.ridge_curves(TIME)["gcv"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_plot_draws_its_values_and_keeps_names_as_text(draw, arguments, options, expected):
    figure = Figure()
    ax = figure.subplots()
    assert draw(*arguments, **options, ax=ax) is ax
    figure.draw_without_rendering()  # the names would fail as mathematics
    values = np.asarray(expected())

    def follows(drawn):  # long lines are thinned
        is_near = np.isclose(np.asarray(drawn, dtype=float)[:, None], values)
        return len(drawn) >= min(len(values), 100) and is_near.any(axis=1).all() and is_near[-1, -1]

    assert any(follows(line.get_ydata()) or follows(line.get_xdata()) for line in ax.lines)


def test_the_table_of_coefficients():
    table = dsurv.coefficient_table({"a": LASSO, "b": REGRESSION})
    assert_allclose(table["b"], REGRESSION.coef_)
    assert_allclose(table["a"], [*LASSO.coef_, *np.full(len(table) - 3, np.nan)])
    assert dsurv.coefficient_table({"a": LASSO, "b": REGRESSION}, "p_value")["a"].isna().all()


def test_what_cannot_be_drawn():
    with pytest.raises(ValueError, match="by must name a column"):
        plot.hazard(LASSO, FRAME, by="sex")
    with pytest.raises(ValueError, match="limit of 28"):
        plot.life_table(Y, by=np.arange(300))
    with pytest.raises(ValueError, match="n_estimators='cv'"):
        plot.cv_risk(dsurv.HazardBoosting(n_estimators=5).fit(X, Y))
    with pytest.raises(ValueError, match=r"one of 's\(b\)', 'tv\(b\)'"):
        plot.effect(REGRESSION, "b")


def test_the_synthetic_cohort_has_the_papers_frequencies_and_effects():
    students = dsurv.simulate.bere_cohort(60_000, random_state=0)
    assert students["other_drugs"].mean() == pytest.approx(108 / 745, abs=0.005)
    y = dsurv.make_target(students.pop("age"), students.pop("drank"), entry=9)
    model = dsurv.HazardLasso(baseline=dsurv.PerPeriod()).fit(students, y)
    assert_allclose(model.coef_[model.coef_ != 0], [0.38, 0.67, 0.34, 0.56, 0.35], atol=0.06)
    assert model.times_[np.argmax(model.baseline_)] == 18


def test_causes_and_clusters_are_drawn_by_name():
    data = dsurv.simulate.design(400, [[1, 0], [0, 1]], n_causes=2, random_state=0)
    frame = pd.DataFrame(data.X, columns=["a", "b"])
    y = dsurv.make_target(
        data.y["time"], data.y["event"], cause=np.where(data.y["cause"] == 1, "$x$", "y")
    )
    models = {
        "regression": dsurv.HazardRegression(formula="s(a) + b").fit(frame, y),
        "lasso": dsurv.HazardLasso(formula="s(a) + b").fit(frame, y),
        "boosting": dsurv.HazardBoosting(formula="s(a) + b", cv=2).fit(frame, y),
    }
    for model in models.values():
        for ax in (plot.baseline(model), plot.effect(model, "a"), plot.incidence(model, frame)):
            assert [text.get_text() for text in ax.get_legend().texts] == [r"\$x\$", "y"]
    for ax in (plot.coefficients(models), plot.importance(models["boosting"])):
        assert "y: b" in [text.get_text() for text in ax.get_yticklabels()]
    for name in ("lasso", "boosting"):
        assert "y: b" in [text.get_text() for text in plot.path(models[name]).get_legend().texts]
    data = dsurv.simulate.design(
        400, [1], frailty_sd=1, cluster_size=40, cluster_column="id", random_state=0
    )
    model = dsurv.HazardLasso(frailty="id").fit(data.X, data.y)
    order = model.cluster_effects_.sort_values("estimate").index.astype(str).tolist()
    assert [text.get_text() for text in plot.cluster_effects(model).get_xticklabels()] == order


def test_residuals_leave_out_a_subject_who_enters_after_the_last_period():
    end, entry, time = LASSO.times_[-1], np.zeros(len(Y)), Y["time"].copy()
    entry[0], time[0] = end + 1, end + 3
    y = dsurv.make_target(time, Y["event"], entry=entry)
    points = plot.residuals(LASSO, FRAME, y, ax=Figure().add_subplot()).lines[-1].get_xydata()
    assert np.isfinite(points).all()
    assert_allclose(points[0, 0], -points[-1, 0])


def test_the_path_says_what_its_dashed_line_marks():
    for model, meaning in [
        (LASSO, "start of the search"),
        (dsurv.HazardLasso(refit=False).fit(FRAME, Y), "chosen penalty"),
        (BOOSTING, f"stop at {BOOSTING.n_estimators_:,}"),
    ]:
        legend = plot.path(model, ax=Figure().add_subplot()).get_legend()
        assert meaning in [text.get_text() for text in legend.texts]


def test_aalens_plots_name_the_model_that_they_need(unemployment):
    model = dsurv.HazardLasso().fit(*unemployment)
    for draw, *more in [(plot.ridge,), (plot.l_curve, 2), (plot.cumulative_coef, "age")]:
        with pytest.raises(TypeError, match="needs an AalenRidge"):
            draw(model, *more)
