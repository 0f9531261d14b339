"""Each plot's lines, bands, bars and boxes, against numbers that were obtained without it."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import FillBetweenPolyCollection, LineCollection
from matplotlib.colors import same_color
from numpy.testing import assert_allclose
from scipy import stats

import dsurv
from dsurv import metrics, plot, simulate
from dsurv.plot.style import COLOURS

DATA = simulate.design(300, [1, -0.7, 0], n_periods=6, censoring=0.05, random_state=0)
X, Y = pd.DataFrame(DATA.X, columns=["a", "b", "c"]), DATA.y
PERIODS = np.arange(1, 7)
CAUSES = simulate.design(300, [[1, 0], [0, 1]], n_causes=2, n_periods=6, random_state=0)
REGRESSION = dsurv.HazardRegression().fit(X, Y)
LASSO = dsurv.HazardLasso(alpha="bic").fit(X, Y)
BOOSTING = dsurv.HazardBoosting(cv=3).fit(X, Y)
CONTINUOUS = simulate.aalen_design(80, 0.5, random_state=0)
Z = pd.DataFrame(CONTINUOUS.X, columns=["a", "b", "c", "d"])
AALEN = dsurv.AalenRidge(alpha="lcurve").fit(Z, CONTINUOUS.y)


def assert_line(line, x, y):
    assert_allclose(np.asarray(line.get_xydata(), float), np.column_stack([x, y]), atol=1e-12)


def assert_band(band, x, lower, upper, is_step=False):
    """The outline has these corners, and no others."""
    assert isinstance(band, FillBetweenPolyCollection)
    x, limits = np.asarray(x, float), np.array([lower, upper], float)
    corners = [np.column_stack([x, side]) for side in limits]
    if is_step:
        corners += [np.column_stack([x[1:], side[:-1]]) for side in limits]
    drawn = np.concatenate([path.vertices for path in band.get_paths()])
    is_near = np.isclose(drawn[:, None], np.concatenate(corners)).all(axis=2)
    assert is_near.any(axis=0).all()
    assert is_near.any(axis=1).all()


def assert_segments(collection, x0, y0, x1, y1):
    assert isinstance(collection, LineCollection)
    drawn = np.array(collection.get_segments(), float).reshape(-1, 4)
    assert_allclose(drawn, np.column_stack([x0, y0, x1, y1]))


def assert_boxes(ax, samples):
    """Quartiles and medians, in the order of drawing. Returns the boxes' centres."""
    outlines = [patch.get_path().vertices for patch in ax.patches]
    medians = [line.get_ydata()[0] for line in ax.lines if line.get_linewidth() == 1.6]
    drawn = [
        (box[:, 1].min(), mid, box[:, 1].max()) for box, mid in zip(outlines, medians, strict=True)
    ]
    assert_allclose(drawn, [np.quantile(sample, [0.25, 0.5, 0.75]) for sample in samples])
    return np.array([(box[:, 0].min() + box[:, 0].max()) / 2 for box in outlines])


def texts(labels):
    return [label.get_text() for label in labels]


def test_life_table():
    hazard = np.array([Y["event"][Y["time"] == t].sum() / (Y["time"] >= t).sum() for t in PERIODS])
    table = dsurv.life_table(Y, level=0.8)
    ax = plot.life_table(Y, level=0.8)
    assert_line(ax.lines[0], PERIODS, hazard)
    assert_band(ax.collections[0], PERIODS, table["hazard_lower"], table["hazard_upper"])
    ax = plot.life_table(Y, kind="incidence", level=0.8)
    assert_line(ax.lines[0], range(7), [0, *(1 - np.cumprod(1 - hazard))])
    lower, upper = ([0, *(1 - table[f"survival_{side}"])] for side in ("upper", "lower"))
    assert_band(ax.collections[0], range(7), lower, upper, is_step=True)


def test_life_table_by_cause():
    y = CAUSES.y  # censored only at the end, so incidence is a plain share
    ax = plot.life_table(y, kind="incidence")
    for line, cause in zip(ax.lines, [1, 2], strict=True):
        shares = [np.mean((y["cause"] == cause) & (y["time"] <= t)) for t in range(7)]
        assert_line(line, range(7), shares)


def test_hazard_is_weighted_by_who_is_still_at_risk():
    weight = np.arange(300) % 3
    survival = np.append(1, np.average(REGRESSION.predict_survival(X), axis=0, weights=weight))
    (line,) = plot.hazard(REGRESSION, X, sample_weight=weight).lines
    assert_line(line, PERIODS, 1 - survival[1:] / survival[:-1])


def test_hazard_with_changing_covariates_is_the_mean_of_each_periods_rows():
    data = simulate.design(100, [1], change=0.5, n_periods=6, random_state=0)
    model = dsurv.HazardRegression().fit(data.X, data.y)
    hazard = model.predict_hazard(data.X)
    means = [hazard[data.y["time"] == t, t - 1].mean() for t in PERIODS]
    assert_line(plot.hazard(model, data.X, spells=data.y).lines[0], PERIODS, means)


def test_aalens_hazard_is_a_rate_that_adds_up_to_the_survival():
    times, rates = plot.hazard(AALEN, Z).lines[0].get_data()
    survival = AALEN.predict_survival(Z, times[1:]).mean(axis=0)
    assert_allclose(np.exp(-np.cumsum(rates[:-1] * np.diff(times))), survival)


def test_survival():
    ax = plot.survival(REGRESSION, X, by="a", values=[-1, 1])
    for line, value in zip(ax.lines, [-1, 1], strict=True):
        mean = REGRESSION.predict_survival(X.assign(a=value)).mean(axis=0)
        assert_line(line, [0, *PERIODS, 6], [1, *mean, mean[-1]])


def test_incidence():
    model = dsurv.HazardRegression().fit(CAUSES.X, CAUSES.y)
    means = model.predict_cumulative_incidence(CAUSES.X).mean(axis=0)
    for line, mean in zip(plot.incidence(model, CAUSES.X).lines, means, strict=True):
        assert_line(line, [0, *PERIODS, 6], [0, *mean, mean[-1]])
    (line,) = plot.incidence(model, CAUSES.X, cause=2).lines
    assert_allclose(line.get_ydata()[1:-1], means[1])


def test_baseline():
    ax, band = plot.baseline(REGRESSION, level=0.8), REGRESSION.baseline_band(0.8)
    assert_line(ax.lines[0], PERIODS, REGRESSION.baseline_)
    assert_band(ax.collections[0], PERIODS, band["lower"], band["upper"])


@pytest.mark.parametrize("term", ["s(a)", "tv(b)"])
def test_effect(term):
    model = dsurv.HazardRegression(formula="s(a) + tv(b)").fit(X, Y)
    ax, table = plot.effect(model, term, level=0.8), model.effect(term, level=0.8)
    assert_line(ax.lines[0], table.index, table["estimate"])
    assert_band(ax.collections[0], table.index, table["lower"], table["upper"])


@pytest.mark.parametrize("n_clusters", [10, 40])
def test_cluster_effects(n_clusters):
    options = {"frailty_sd": 1, "cluster_size": 400 // n_clusters, "cluster_column": "id"}
    data = simulate.design(400, [1], **options, random_state=0)
    model = dsurv.HazardRegression(frailty="id").fit(data.X, data.y)
    table, ranks = model.cluster_effects_.sort_values("estimate"), np.arange(n_clusters) + 1
    lower, upper = stats.norm.interval(0.8, table["estimate"], table["std_error"])
    ax = plot.cluster_effects(model, level=0.8)
    assert_line(ax.lines[0], ranks, table["estimate"])
    if n_clusters == 10:
        assert_segments(ax.collections[0], ranks, lower, ranks, upper)
    else:
        assert_band(ax.collections[0], ranks, lower, upper)


def test_coefficients():
    ax = plot.coefficients({"regression": REGRESSION, "lasso": LASSO})
    _, regression, _, kept, dropped = ax.lines
    rows, table = np.arange(3) - 0.175, REGRESSION.summary()
    assert texts(ax.get_yticklabels()) == ["a", "b", "c"]
    assert_line(regression, REGRESSION.coef_, rows)
    assert_segments(ax.collections[0], table["lower"], rows, table["upper"], rows)
    assert_line(kept, LASSO.coef_[:2], [0.175, 1.175])
    assert_line(dropped, [0], [2.175])


def test_calibration():
    bins = metrics.calibration(Y, REGRESSION.predict_hazard(X), n_bins=5)
    ax = plot.calibration(REGRESSION, X, Y, n_bins=5)
    assert_line(ax.lines[-1], bins.predicted, bins.observed)
    assert_segments(ax.collections[0], bins.predicted, bins.lower, bins.predicted, bins.upper)


def test_residuals():
    hazard, generator = REGRESSION.predict_hazard(X), np.random.default_rng(1)
    values = np.sort(metrics.residuals(Y, hazard, random_state=generator))
    lower, median, upper = metrics.residual_envelope(Y, hazard, level=0.8, random_state=generator)
    normal = stats.norm.ppf((np.arange(300) + 0.5) / 300)
    ax = plot.residuals(REGRESSION, X, Y, level=0.8, random_state=1)
    assert_line(ax.lines[0], normal, median)
    assert_line(ax.lines[1], normal, values)
    assert_band(ax.collections[0], normal, lower, upper)


def test_cumulative_coef():
    ax, table = plot.cumulative_coef(AALEN, "b", level=0.8), AALEN.intervals(level=0.8)
    table = table.loc["b"].dropna()
    for band, side in zip(ax.collections, ["band_", ""], strict=True):
        assert_band(band, table.index, table[f"{side}lower"], table[f"{side}upper"], is_step=True)
    _, least_squares, ridge = ax.lines
    shown = AALEN.times_ <= table.index[-1]
    assert_line(least_squares, table.index, table["estimate"])
    assert_line(ridge, [0, *AALEN.times_[shown]], [0, *AALEN.cumulative_coef_[shown, 2]])


def test_ridge():
    assert_line(plot.ridge(AALEN).lines[0], AALEN.times_, AALEN.alpha_)


def test_l_curve_and_gcv_curve():
    time = AALEN.times_[5]
    curves = AALEN.ridge_curves(time)
    for ax, x, y, best in [
        (plot.l_curve(AALEN, time), "residual_norm", "solution_norm", curves["curvature"].argmax()),
        (plot.gcv_curve(AALEN, time), "alpha", "gcv", curves["gcv"].argmin()),
    ]:
        assert_line(ax.lines[0], curves[x], curves[y])
        assert_line(ax.lines[1], curves[x].iloc[best], curves[y].iloc[best])


def test_cv_risk():
    *resamples, mean, stop = plot.cv_risk(BOOSTING).lines
    steps = mean.get_xdata()
    assert (steps[0], steps[-1], len(resamples)) == (0, len(BOOSTING.cv_risk_) - 1, 3)
    assert_line(mean, steps, BOOSTING.cv_risk_[steps])
    assert_allclose(np.mean([line.get_ydata() for line in resamples], 0), BOOSTING.cv_risk_[steps])
    assert_allclose(stop.get_xdata(), BOOSTING.n_estimators_)


def test_the_path_of_the_lasso():
    ax, path = plot.path(LASSO), LASSO.path_
    a, b, _, chosen = ax.lines
    assert_line(a, path.alphas, path.coefs[:, 0] * path.scales[0])
    assert_line(b, path.alphas, path.coefs[:, 1] * path.scales[1])
    assert_allclose(ax.collections[0].get_segments()[0][:, 1], path.coefs[:, 2] * path.scales[2])
    assert_allclose(chosen.get_xdata(), LASSO.alpha_)
    assert_line(ax.figure.axes[1].lines[0], path.alphas, LASSO.criterion_)
    assert len(plot.path(LASSO, criterion=False).figure.axes) == 1


def test_the_path_of_boosting():
    ax = plot.path(BOOSTING)
    steps, values = ax.lines[0].get_data()
    stopped = dsurv.HazardBoosting(n_estimators=int(steps[10])).fit(X, Y)
    assert values[10] == pytest.approx(stopped.coef_[0] * BOOSTING.path_.scales[0])
    assert_allclose(ax.lines[-1].get_xdata(), BOOSTING.n_estimators_)
    steps, risks = ax.figure.axes[1].lines[0].get_data()
    assert_allclose(risks, BOOSTING.cv_risk_[steps])


def test_importance():
    top = BOOSTING.importances_.sort_values(ascending=False)[:2]
    ax = plot.importance(BOOSTING, n_terms=2)
    assert_allclose([bar.get_width() for bar in ax.patches], top)
    assert texts(ax.get_yticklabels()) == list(top.index)


def test_stability():
    result = dsurv.stability_selection(dsurv.HazardLasso(), X, Y, n_selected=1)
    top, ax = result.frequencies.sort_values(ascending=False, kind="stable"), plot.stability(result)
    assert_allclose([bar.get_width() for bar in ax.patches], top)
    assert texts(ax.get_yticklabels()) == list(top.index)
    is_marked = [same_color(bar.get_facecolor(), COLOURS[0]) for bar in ax.patches]
    assert is_marked == list(top >= result.threshold)
    assert_allclose(ax.lines[0].get_xdata(), result.threshold)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study = dsurv.Study(
        fixed={"coef": [1, -1]},
        scenarios={"n": [40, 20], "correlation": [0, 0.5]},
        methods={"first": lambda X, y: X[0], "mean": lambda X, y: X.mean(axis=0)},
        measures=["mse_beta"],
    )
    return study.run(tmp_path_factory.mktemp("study"), 8, n_jobs=None)


def errors(results, method, n):
    rows = pd.read_csv(results.path / "replicates.csv").query("correlation == 0.5")
    return rows.loc[(rows["method"] == method) & (rows["n"] == n), "mse_beta"]


def test_boxes(results):
    ax = plot.boxes(results, "mse_beta", where={"correlation": 0.5})
    samples = [errors(results, method, n) for method in ("first", "mean") for n in (40, 20)]
    assert assert_boxes(ax, samples).round().tolist() == [0, 1, 0, 1]
    assert texts(ax.get_xticklabels()) == ["40", "20"]


def test_by_scenario(results):
    ax = plot.by_scenario(results, "mse_beta", "n", where={"correlation": 0.5})
    for (line, _, (bars,)), method in zip(ax.containers, ["first", "mean"], strict=True):
        samples = [errors(results, method, n) for n in (20, 40)]
        mean, margin = np.mean(samples, axis=1), 1.96 * stats.sem(samples, axis=1)
        assert_line(line, [20, 40], mean)
        assert_segments(bars, [20, 40], mean - margin, [20, 40], mean + margin)


def test_estimates():
    one, other = np.random.default_rng(0).normal(size=(2, 30, 2))
    ax = plot.estimates({"one": one, "other": other}, [0.5, -1], ["a", "b"])
    assert assert_boxes(ax, [*one.T, *other.T]).round().tolist() == [0, 1, 0, 1]
    assert_segments(ax.collections[0], [-0.46, 0.54], [0.5, -1], [0.46, 1.46], [0.5, -1])
