"""Each kind of awkward input, at every public entry that takes it."""

import re
import tracemalloc
from functools import cache
from itertools import repeat

import numpy as np
import pandas as pd
import polars as pl
import pytest
from awkward import is_clear
from numpy.testing import assert_allclose
from oracle import LINKS
from problems import random_problem
from scipy import sparse
from sklearn.model_selection import LeaveOneOut

import dsurv
from dsurv import (
    AalenRidge,
    HazardBoosting,
    HazardLasso,
    HazardRegression,
    PerPeriod,
    PSpline,
    make_target,
    metrics,
    plot,
    simulate,
)

N = 60
X, Y, _ = random_problem(0, n=N, p=4, entry=False)
X = np.round(X * 4)  # exact in every type
NAMES = ["age (years)", "größe", "x[1]", "a b"]
FRAME = pd.DataFrame(X, columns=NAMES)
TIMES = np.arange(1, 9)


def with_causes(y):
    """By time, so that a repeated row has the same one."""
    plain = {name: y[name] for name in y.dtype.names}
    return make_target(**plain, cause=np.nan_to_num(y["time"], posinf=0).round() % 2)


def with_sites(X, y):
    frame = X if hasattr(X, "columns") else pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(site=sites(y))
    return frame.assign(site=sites(y))


def sites(y):
    return np.nan_to_num(y["time"].astype(float), posinf=0).round() % 3


def risk(y):
    return np.cos(sites(y) + y["event"].astype(float))


def hazard(y):
    return 0.2 + 0.1 * np.outer(risk(y), np.sin(TIMES))


@cache
def fitted(estimator=HazardRegression):
    return estimator().fit(FRAME, Y)


def drawn(ax):
    values = np.concatenate([np.ravel(line.get_ydata()) for line in ax.lines])
    ax.figure.clear()
    return values


def fits(name, model):
    """The model as it is, with causes, and with a frailty."""
    frail = type(model)(**model.get_params() | {"frailty": "site", "frailty_sd": 0.5})
    return {
        name: lambda X, y, w: model.fit(X, y, w).coef_,
        f"{name} causes": lambda X, y, w: model.fit(X, with_causes(y), w).coef_,
        f"{name} frailty": lambda X, y, w: frail.fit(with_sites(X, y), y, w).coef_,
    }


# Each entry is a function of X, y and the weights that returns numbers.
PLAIN_FITS = {
    "lasso_path": lambda X, y, w: dsurv.lasso_path(X, y, n_alphas=4, sample_weight=w).coefs,
    "lasso_path frailty": lambda X, y, w: (
        dsurv.lasso_path(X, y, n_alphas=4, sample_weight=w, frailty=sites(y), frailty_sd=0.5).coefs
    ),
    "boost_path": lambda X, y, w: dsurv.boost_path(X, y, n_estimators=9, sample_weight=w).at(9)[0],
    "debiased_intervals": lambda X, y, w: HazardLasso().debiased_intervals(X, y, w),
    "stability_selection": lambda X, y, w: (
        dsurv.stability_selection(HazardLasso(), X, y, w, n_selected=2, n_pairs=2).frequencies
    ),
}
DISCRETE_FITS = (
    fits("regression", HazardRegression())
    | fits("lasso", HazardLasso())
    | fits("boosting", HazardBoosting(n_estimators=20))
    | PLAIN_FITS
)
FITS = DISCRETE_FITS | {
    "aalen": lambda X, y, w: AalenRidge().fit(X, y, w).coef_,
    "aalen_path": lambda X, y, w: dsurv.aalen_path(X, y, sample_weight=w).increments[:, 1:],
}
DISCRETE_SCORES = {
    "neg_deviance": lambda X, y, w: metrics.scorer("neg_deviance")(fitted(), X, y, w),
    "discrete scorer": lambda X, y, w: metrics.scorer("discrete")(fitted(), X, y, w),
    "plot.calibration": lambda X, y, w: drawn(plot.calibration(fitted(), X, y, sample_weight=w)),
}
SCORES = DISCRETE_SCORES | {
    "score": lambda X, y, w: fitted().score(X, y, w),
    "uno scorer": lambda X, y, w: metrics.scorer("uno")(fitted(), X, y, w),
    "neg_brier": lambda X, y, w: metrics.scorer("neg_brier")(fitted(), X, y, w),
    "neg_brier aalen": lambda X, y, w: metrics.scorer("neg_brier")(fitted(AalenRidge), X, y, w),
}
DISCRETE_MEASURES = {
    "auc": lambda X, y, w: metrics.auc(y, risk(y), sample_weight=w),
    "deviance": lambda X, y, w: metrics.predictive_deviance(y, hazard(y), sample_weight=w),
    "calibration": lambda X, y, w: metrics.calibration(y, hazard(y), sample_weight=w).observed,
    "residuals": lambda X, y, w: np.nanmax(
        metrics.residuals(y, hazard(y), kind="deviance", sample_weight=w)
    ),
    "envelope": lambda X, y, w: metrics.residual_envelope(
        y, hazard(y), n_simulations=3, sample_weight=w
    ),
    "life_table": lambda X, y, w: dsurv.life_table(y, sample_weight=w),
    "plot.life_table": lambda X, y, w: drawn(plot.life_table(y, sample_weight=w)),
}
MEASURES = DISCRETE_MEASURES | {
    "concordance": lambda X, y, w: metrics.concordance_index(y, risk(y), sample_weight=w),
    "brier": lambda X, y, w: metrics.integrated_brier_score(y, hazard(y), TIMES, sample_weight=w),
    "discretize": lambda X, y, w: (
        dsurv.discretize(y["time"], y["event"], quantiles=3, sample_weight=w).cuts
    ),
}
CURVES = {
    "plot.hazard": lambda X, y, w: drawn(plot.hazard(fitted(), X, sample_weight=w)),
    "plot.survival": lambda X, y, w: drawn(plot.survival(fitted(AalenRidge), X, sample_weight=w)),
    "plot.incidence": lambda X, y, w: drawn(plot.incidence(fitted(), X, sample_weight=w)),
}
PREDICTIONS = {
    f"{estimator.__name__}.{method}": lambda X, y, w, estimator=estimator, method=method: getattr(
        fitted(estimator), method
    )(X, **{"return_array": True} if method.endswith("function") else {})
    for estimator in (HazardRegression, AalenRidge)
    for method in dir(estimator)
    if method.startswith("predict")
}
UNWEIGHTED = {
    "to_person_period": lambda X, y, w: dsurv.to_person_period(None, y)[["period", "event"]],
    "plot.residuals": lambda X, y, w: drawn(plot.residuals(fitted(), X, y, level=None)),
}
ALONG_SPELLS = {"spells": lambda X, y, w: fitted().predict_survival(X, spells=y)}

TAKE_PERIODS = DISCRETE_FITS | DISCRETE_SCORES | DISCRETE_MEASURES | UNWEIGHTED
TAKE_Y = FITS | SCORES | MEASURES | UNWEIGHTED | ALONG_SPELLS
TAKE_WEIGHTS = FITS | SCORES | MEASURES | CURVES
TAKE_NEW_ROWS = SCORES | CURVES | PREDICTIONS
TAKE_X = FITS | TAKE_NEW_ROWS


def each(entries, *, but=()):
    kept = {name: entry for name, entry in entries.items() if name not in but}
    return pytest.mark.parametrize("entry", kept.values(), ids=kept)


def refuses(message, function, *arguments):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        function(*arguments)
    assert is_clear(caught.value)


def edited(time=Y["time"], **fields):
    """An outcome that has not passed through `make_target`."""
    columns = {"event": Y["event"], "time": time} | fields
    return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)


def in_row_7(value, values=Y["time"]):
    return np.where(np.arange(N) == 7, value, values)


@each(TAKE_Y, but=["discretize"])
def test_bad_outcomes(entry):
    for y, message in [
        (edited(in_row_7(-1)), "negative in row 7"),
        (edited(in_row_7(np.nan)), "missing or infinite in row 7"),
        (edited(in_row_7(np.inf)), "missing or infinite in row 7"),
        (edited(in_row_7(0)), r"row 7 .* time \+ 1"),
        (edited(entry=in_row_7(Y["time"], 0)), "row 7 .* entry - 1"),
        (edited(event=Y["event"] + 1), "status == 2"),
        (edited(subject=in_row_7(6, np.arange(N))), "subject 6 overlap"),
    ]:
        refuses(message, entry, FRAME, y, None)
    refuses("no rows", entry, FRAME[:0], Y[:0], None)


@each(TAKE_PERIODS)
def test_times_that_are_no_periods(entry):
    refuses("row 7 is 2.5.*discretize", entry, FRAME, edited(in_row_7(2.5)), None)


@each(TAKE_Y)
def test_outcomes_as_people_type_them(entry):
    expected = entry(FRAME, Y, None)
    for y in [edited(np.nextafter(Y["time"], 0)), edited(Y["time"].astype("u1"), event=Y["event"])]:
        assert_allclose(entry(FRAME, y, None), expected, rtol=1e-9)


@each(FITS)
def test_no_event(entry):
    refuses("event is False in every row", entry, FRAME, edited(event=np.zeros(N, bool)), None)
    refuses("event is False in every row", entry, FRAME, Y, ~Y["event"])


@each(TAKE_WEIGHTS)
def test_bad_weights(entry):
    for weight, message in [
        (in_row_7(-1, 1), "-1 in row 7"),
        (in_row_7(np.nan, 1), "missing or infinite in row 7"),
        (in_row_7(1e51, 1), "to 1e50"),
        (np.zeros(N), "zero in every row"),
        (np.ones(N - 1), "59 rows"),
    ]:
        refuses(message, entry, FRAME, Y, weight)


@each(TAKE_WEIGHTS, but=["stability_selection", "envelope"])  # these draw at random
def test_weights_are_frequencies(entry):
    weight = np.arange(N) % 3
    rows = np.arange(N).repeat(weight)
    assert_allclose(entry(FRAME, Y, weight), entry(FRAME.iloc[rows], Y[rows], None), 1e-4, 1e-9)


@each(FITS | SCORES | CURVES)
def test_indexes_that_disagree(entry):
    weight = pd.Series(1.0, np.arange(N)[::-1])
    refuses("indexes of X and sample_weight disagree", entry, FRAME, Y, weight)


@each(TAKE_X)
def test_bad_matrices(entry):
    for given, message in [
        (FRAME.assign(größe=in_row_7(np.nan, 1)), "'größe', first in row 7"),
        (FRAME.assign(größe=in_row_7(1e141, 1)), r"1e\+140 in column 'größe'"),
        (FRAME.assign(größe=in_row_7("1,5", "2")), "'größe' .* row 7 holds '1,5'"),
        (FRAME.assign(größe=[f"s{i}" for i in range(N)]), "'größe' .* row 0 holds 's0'"),
    ]:
        refuses(message, entry, given, Y, None)


@each(FITS | SCORES, but=[name for name in FITS if "frailty" in name])
def test_lengths_that_disagree(entry):
    refuses("59", entry, FRAME[1:], Y, None)


@each(TAKE_X)
def test_matrices_as_people_bring_them(entry):
    frozen, y, weight = np.asfortranarray(X), Y.copy(), np.full(N, 2.0)
    for array in (frozen, y, weight):
        array.flags.writeable = False
    expected = entry(FRAME, Y, weight)
    for given in [
        frozen,
        np.repeat(X.astype(np.float32), 2, axis=1)[:, ::2],
        sparse.coo_array(X.astype(np.int16)),
        FRAME.set_axis(["same"] * N),
        pl.DataFrame(X, schema=NAMES),
    ]:
        assert_allclose(entry(given, y, weight), expected, rtol=1e-5, atol=1e-12)
    assert np.array_equal(frozen, X)


@each(TAKE_NEW_ROWS)
def test_columns_are_matched_by_name(entry):
    assert_allclose(entry(FRAME[NAMES[::-1]], Y, None), entry(FRAME, Y, None))
    refuses("lacks the column 'a b'", entry, FRAME[NAMES[:3]], Y, None)


@each(FITS, but=["stability_selection", "debiased_intervals"])
def test_units_and_origin_do_not_matter(entry):
    expected = entry(X, Y, None)
    assert_allclose(entry(X + 1e6, Y, None), expected, rtol=1e-6, atol=1e-12)
    assert_allclose(entry(X * 1e6, Y, None) * 1e6, expected, rtol=1e-6, atol=1e-12)


SEPARATING = Y["event"] & (Y["time"] == 1)


@each(FITS, but=["regression", "regression causes", "regression frailty", "debiased_intervals"])
def test_constant_duplicated_and_separating_columns(entry):
    awkward = np.column_stack([X, X[:, 0], SEPARATING, np.ones(N)])
    assert np.isfinite(entry(awkward, Y, None)).all()


@each({name: FITS[name] for name in ["regression causes", "regression frailty"]})
def test_regression_names_such_columns(entry):
    for column in (1.0, X[:, 0], SEPARATING):
        refuses("'extra' .* prior_scale", entry, FRAME.assign(extra=column), Y, None)


@each(FITS, but=["stability_selection"])
def test_no_covariate(entry):
    assert np.size(entry(X[:, :0], Y, None)) == 0


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("variant", ["plain", "causes", "frailty"])
def test_extreme_predictors(link, variant):
    link, y = ("logit", with_causes(Y)) if variant == "causes" else (link, Y)
    frailty = {"frailty": "site", "frailty_sd": 1.0} if variant == "frailty" else {}
    frame = with_sites(FRAME, Y)
    model = HazardRegression(formula="größe", link=link, **frailty).fit(frame, y)
    far = pd.DataFrame({"größe": np.resize([-800, -40, 40, 800], N) / model.coef_.flat[0]})
    for chances in [
        model.predict_hazard(far),
        model.predict_survival(far, given=2),
        model.predict_event_probability(far),
        model.predict_cumulative_incidence(far),
    ]:
        assert ((chances >= 0) & (chances <= 1)).all()
    for name in ("neg_deviance", "neg_brier", "uno"):
        assert np.isfinite(metrics.scorer(name)(model, far, y))
    for kind in metrics.diagnostics.KINDS:
        assert np.isfinite(metrics.residuals(y, model.predict_hazard(far), kind=kind)).all()


@pytest.mark.parametrize("estimator", [HazardRegression, AalenRidge])
def test_every_prediction_states_its_range(estimator):
    model = fitted(estimator)
    for name in filter(re.compile("predict_(?!median|.*function).*").fullmatch, dir(model)):
        refuses("knows only .* to 8", getattr(model, name), FRAME, 9)
    refuses("knows only .* to 8", lambda: model.predict_median(FRAME, given=9))


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "0.9"])
def test_bad_levels(level):
    for call in [
        lambda: fitted().summary(level),
        lambda: fitted().predict_hazard_interval(X, level=level),
        lambda: fitted(AalenRidge).intervals(level=level),
        lambda: HazardLasso().debiased_intervals(X, Y, level=level),
        lambda: dsurv.life_table(Y, level=level),
        lambda: metrics.calibration(Y, hazard(Y), level=level),
        lambda: metrics.residual_envelope(Y, hazard(Y), level=level),
    ]:
        refuses("level must be", call)


def refuses_before_allocating(message, function, *arguments, most=30e6):
    tracemalloc.start()
    try:
        refuses(message, function, *arguments)
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


# The others score the periods that the model knows, all of which were survived.
@each(TAKE_PERIODS, but=["neg_deviance", "plot.calibration", "plot.residuals"])
def test_unix_seconds(entry):
    y = edited(Y["time"] + 1.7e9)
    refuses_before_allocating("past the limit|hazard has 8 columns", entry, FRAME, y, None)


def lasting(periods, n=N, n_causes=None):
    """Everyone fails, over that many periods."""
    cause = None if n_causes is None else np.arange(n) % n_causes
    return make_target(np.linspace(1, periods, n).round(), np.ones(n), cause=cause)


def zeros(n, p):
    return np.broadcast_to(0.0, (n, p))


@each(PLAIN_FITS | {"life_table": MEASURES["life_table"]})
def test_too_many_person_periods_or_hazards(entry):
    y = make_target(np.full(100_001, 100_000), np.ones(100_001))
    refuses_before_allocating("10,000,000,000", entry, zeros(len(y), 2), y, None)
    refuses_before_allocating("200,000 in all", entry, X, lasting(10_001, n_causes=20), None)


def many_levels(count):
    return pd.DataFrame({"id": pd.Categorical(np.arange(count) * 7 % count)})


LIMITS = {
    "causes": (lambda: lasting(8, n_causes=21), "limit of 20"),
    "hazards": (lambda: HazardRegression().fit(X, lasting(10**5, n_causes=3)), "200,000"),
    "path": (
        lambda: dsurv.lasso_path(X, lasting(10**5), n_alphas=10_000),
        "limit of 1,000,000,000",
    ),
    "boosting path": (
        lambda: dsurv.boost_path(X, lasting(2000), n_estimators=10**6, baseline=PerPeriod()),
        "limit of 1,000,000,000",
    ),
    "hazard matrix": (
        lambda: fitted().predict_hazard(zeros(20_000, 4), np.ones(50_001)),
        "limit of 1,000,000,000",
    ),
    "survival matrix": (
        lambda: fitted(AalenRidge).predict_survival(zeros(20_000, 4), np.ones(50_001)),
        "limit of 1,000,000,000",
    ),
    "times": (lambda: metrics.auc(Y, risk(Y), range(1, 1_700_000_000)), "limit of 10,000,000"),
    "alphas": (lambda: dsurv.lasso_path(X, Y, alphas=np.ones(10_001)), "to 10,000"),
    "folds": (lambda: AalenRidge(alpha="cv", cv=10_001).fit(X, Y), "to 10,000"),
    "pairs": (lambda: dsurv.stability_selection(HazardLasso(), X, Y, n_pairs=10_001), "to 10,000"),
    "splitter": (
        lambda: HazardBoosting(cv=LeaveOneOut()).fit(zeros(10_001, 1), lasting(8, 10_001)),
        "limit of 10,000",
    ),
    "endless splits": (
        lambda: HazardLasso(alpha="cv", cv=repeat(([0, 1], [2]))).fit(X, Y),
        "limit of 10,000",
    ),
    "search": (lambda: HazardBoosting(max_estimators=10**6 + 1).fit(X, Y), "to 1,000,000"),
    "B-splines": (lambda: PSpline(n_basis=501), "to 500"),
    "levels": (lambda: HazardLasso().fit(many_levels(5001), lasting(8, 5001)), "limit of 5,000"),
    "coefficients": (
        lambda: HazardRegression().fit(zeros(N, 1251), lasting(8, n_causes=2)),
        "limit of 2,500",
    ),
    "intercepts": (
        lambda: HazardRegression(baseline=PerPeriod(1)).fit(X, lasting(5001)),
        "limit of 5,000",
    ),
    "intercepts with a frailty": (
        lambda: dsurv.boost_path(X, lasting(501), baseline=PerPeriod(), frailty=sites(Y)),
        "limit of 500",
    ),
    "weight of a cluster": (
        lambda: dsurv.lasso_path(
            X, Y, sample_weight=np.full(N, 1e12), weight_type="frequency", frailty=sites(Y)
        ),
        "limit of 10,000,000,000 in one cluster",
    ),
    "sparse table": (
        lambda: dsurv.to_person_period(sparse.coo_array((N, 10**8)), Y),
        "limit of 1,000,000,000",
    ),
    "envelope": (
        lambda: metrics.residual_envelope(
            Y, hazard(Y), n_simulations=1, sample_weight=np.full(N, 1e7), weight_type="frequency"
        ),
        "limit of 100,000,000",
    ),
    "drawn rows": (lambda: simulate.design(10**9, [1]), "to 100,000,000"),
    "drawn cohort": (lambda: simulate.bere_cohort(10**9), "to 10,000,000"),
    "drawn additive rows": (lambda: simulate.aalen_design(10**9), "to 100,000,000"),
    "drawn periods": (lambda: simulate.design(10**5 + 1, [1], n_periods=10**5), "person-periods"),
    "huge parameter": (lambda: HazardLasso(alpha=10**400).fit(X, Y), "alpha must be a finite"),
    "huge time": (lambda: make_target([1, 10**400], [1, 1]), "infinite in row 1"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("call", "message"), LIMITS.values(), ids=LIMITS)
def test_limits(call, message):
    refuses_before_allocating(message, call)


def test_recurrent_events_are_counted_as_they_are_drawn(monkeypatch):
    monkeypatch.setattr(simulate.events, "MAX_DRAWN", 250)
    refuses("By period 3", lambda: simulate.design(100, [0], baseline=30, recurrent=True))


@pytest.mark.parametrize("estimator", [HazardRegression, AalenRidge])
def test_predictions_count_times_before_reading_them(estimator):
    refuses_before_allocating("10,000,000", fitted(estimator).predict_survival, X, range(10**7 + 1))


@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_constant_column_changes_nothing_in_aalens_search_and_inference(place):
    padded = FRAME.copy()
    padded.insert(place, "constant", 1.0)
    model, expected = (AalenRidge(alpha="cv").fit(frame, Y) for frame in (padded, FRAME))
    assert_allclose(model.path_.search, expected.path_.search)
    assert_allclose(model.tests().drop("constant"), expected.tests())


@pytest.mark.parametrize("baseline", [PSpline(), PerPeriod(), PerPeriod(1)], ids=str)
def test_folds_with_causes(baseline):
    model = HazardLasso(alpha="cv", baseline=baseline, n_alphas=5, cv=3).fit(X, with_causes(Y))
    assert np.isfinite(model.criterion_).all()
