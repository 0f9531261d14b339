"""Awkward inputs, each with its right outcome."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracle import LINKS
from problems import random_problem
from scipy import sparse

from dsurv import (
    AalenRidge,
    HazardBoosting,
    HazardLasso,
    HazardRegression,
    PerPeriod,
    PSpline,
    make_target,
)

BAD = (TypeError, ValueError)
X, Y, _ = random_problem(0, n=60, p=4, entry=False)
X = np.round(X * 4)  # exact in every type
NAMES = ["age (years)", "größe", "x[1]", "a b"]
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(params=[HazardRegression, HazardLasso, HazardBoosting, AalenRidge])
def estimator(request):
    return request.param


discrete = pytest.mark.parametrize("estimator", [HazardRegression, HazardLasso, HazardBoosting])


def is_survival(curves):
    return ((curves >= 0) & (curves <= 1)).all() and (np.diff(curves) <= 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": [3, -1, 2]}, "time is negative in row 1"),
        ({"time": [3, np.nan, 2]}, "time is missing or infinite in row 1"),
        ({"time": [3, 2, np.inf]}, "time is missing or infinite in row 2"),
        ({"time": pd.array([3, None, 2], "Int64")}, "time is missing or infinite in row 1"),
        ({"time": np.ma.array([3, 1, 2], mask=[0, 1, 0])}, "time is missing or infinite in row 1"),
        ({"time": [3, 0, 2]}, r"row 1 .* pass time \+ 1"),
        ({"time": ["3", "n/a", "2"]}, "row 1 holds 'n/a'"),
        ({"time": pd.to_timedelta([1, 2, 3], "D")}, r"\.dt\.days"),
        ({"time": [True, True, True]}, "other way round"),
        ({"time": [], "event": []}, "no rows"),
        ({"entry": [1, 1, 1]}, "row 1 .* pass entry - 1"),
        ({"entry": [0, 0]}, "entry has 2 rows"),
        ({"event": [1, 2, 1]}, r"row 1 is 2\..*status == 2"),
        ({"event": ["dead", "alive", "dead"]}, "status == 'dead'"),
        ({"event": pd.array([True, None, False], "boolean")}, "event is missing .* row 1"),
        ({"event": [1, 0]}, "event has 2 rows"),
        ({"subject": ["ann", "bo", "ann"]}, "subject 'ann' overlap"),
        ({"subject": ["ann", None, "bo"]}, "subject is missing in row 1"),
        (
            {"time": pd.Series([3, 1, 2]), "event": pd.Series([1, 0, 1], index=[0, 2, 1])},
            "indexes of time and event disagree, first in row 1",
        ),
    ],
)
def test_bad_outcomes(arguments, message):
    with pytest.raises(BAD, match=message):
        make_target(**{"time": [3, 1, 2], "event": [1, 0, 1]} | arguments)


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([3, 2.5, 1], [1, 0, 1], "row 1 is 2.5.*discretize"),
        ([3, 2, 1], [0, 0, 0], "event is False in every row"),
        ([1.7e9, 1.6e9, 1], [1, 0, 1], "limit of 100,000 periods"),
        ([1e300, 1, 1], [1, 0, 1], "limit of 100,000 periods"),
    ],
)
@discrete
def test_outcomes_that_a_discrete_model_refuses(estimator, time, event, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(X[:3], make_target(time, event))


def test_outcomes_as_people_type_them(estimator):
    expected = estimator().fit(X, Y).coef_
    time, event = Y["time"], Y["event"]
    for y in [
        make_target(time.astype(int).tolist(), event.astype(int).tolist()),
        make_target(np.nextafter(time, 0), event.astype(float)),
        make_target(pd.Series(time, dtype="Int64"), pd.Series(event, dtype="boolean")),
        make_target(pl.Series(time), pl.Series(event)),
        make_target(time[:, None].astype(np.uint8), event, subject=[f"s{i}" for i in range(60)]),
        np.array(list(zip(event, time, strict=True)), dtype=[("died", "?"), ("days", "f4")]),
    ]:
        assert_allclose(estimator().fit(X, y).coef_, expected, rtol=1e-12)
    assert make_target(time, event).dtype.names == ("event", "time")


def test_matrices_as_people_bring_them(estimator):
    expected = estimator().fit(X, Y).coef_
    frozen = X.copy()
    frozen.flags.writeable = False
    for given in [
        X.astype(np.float32),
        X.astype(np.int16),
        X.astype(">f8"),
        X.astype(object),
        X.tolist(),
        frozen,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        sparse.csr_array(X),
        FRAME.astype({"a b": "Int64", "größe": "Float32"}),
        FRAME.set_axis(["same"] * 60),
        FRAME.set_axis(np.arange(60)[::-1]),
        pl.DataFrame(X, schema=NAMES),
    ]:
        assert np.array_equal(estimator().fit(given, Y).coef_, expected)
    assert np.array_equal(estimator().fit(X > 0, Y).coef_, estimator().fit(1.0 * (X > 0), Y).coef_)


def test_the_callers_data_is_untouched(estimator):
    given = (np.asfortranarray(X), Y.copy(), np.full(60, 2.0))
    before = [array.copy() for array in given]
    estimator().fit(*given)
    assert all(map(np.array_equal, given, before, strict=True))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (FRAME.assign(größe=FRAME["größe"].mask(FRAME.index == 7)), "'größe', first in row 7"),
        (np.where(np.arange(4) >= 2, np.inf, X), "column 2, 3, first in row 0"),
        (FRAME.assign(pay=["1"] * 59 + ["1,5"]), "'pay' .* row 59 holds '1,5'"),
        (FRAME.assign(id=[f"s{i}" for i in range(60)]), "'id' .* row 0 holds 's0'"),
        (FRAME.assign(day=pd.Timestamp("2020-01-01")), "'day'"),
        (pl.DataFrame({"pay": [1.0] * 59 + [None]}), "'pay', first in row 59"),
        (FRAME.set_axis(["a", "a", "b", "c"], axis=1), "more than one column named 'a'"),
        (X + 1j, "complex"),
        (X[:, 0], "reshape"),
        (X[:59], "X has 59 rows, but y has 60"),
    ],
)
def test_bad_matrices(estimator, given, message):
    with pytest.raises(BAD, match=message):
        estimator().fit(given, Y)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (np.where(np.arange(60) == 3, -1, 1), "-1 in row 3"),
        (np.zeros(60), "zero in every row"),
        (np.full(60, np.nan), "missing"),
        (np.ones(59), "59 rows"),
        (pd.Series(np.ones(60), index=np.arange(60)[::-1]), "indexes of X and sample_weight"),
    ],
)
def test_bad_weights(estimator, weight, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(FRAME, Y, weight)


@pytest.mark.parametrize(
    "model",
    [
        HazardLasso(alpha=-1),
        HazardLasso(alpha="best"),
        HazardLasso(alpha=np.nan),
        HazardLasso(link="log"),
        HazardLasso(baseline="spline"),
        HazardLasso(l1_ratio=2),
        HazardLasso(groups=[0, 1]),
        HazardLasso(penalty_factor=[1, 1, -1, 1]),
        HazardLasso(penalty_factor=[1, 2, 1, 1], groups=[0, 0, 1, 2]),
        HazardLasso(refit="no"),
        HazardLasso(tol=0),
        HazardLasso(n_alphas=10**9),
        HazardLasso(prior_scale=0),
        HazardBoosting(n_estimators=-1),
        HazardBoosting(n_estimators=10**12),
        HazardBoosting(n_estimators=2.5),
        HazardBoosting(learning_rate=0),
        HazardBoosting(cv="loo"),
        HazardBoosting(n_jobs=0),
        HazardBoosting(random_state=-1),
        AalenRidge(alpha=-1),
        AalenRidge(alpha="bic"),
        AalenRidge(standardize="yes"),
        AalenRidge(robust="yes"),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(model):
    changed = str(model).split("(")[1].split("=")[0]
    with pytest.raises(BAD, match=f"{changed}|penalty_factor differs"):
        model.fit(X, Y)


def test_bad_baselines():
    for settings in [{"n_basis": 3}, {"penalty": -1}, {"df": 1}, {"df": 4, "penalty": 1}]:
        with pytest.raises(ValueError, match=next(iter(settings))):
            PSpline(**settings)


def test_names_stay_as_typed_and_match_columns_at_prediction(estimator):
    model = estimator().fit(FRAME, Y)
    assert model.summary().index.tolist()[-4:] == NAMES
    assert_allclose(model.summary()["estimate"][-4:], model.coef_)
    for given in (FRAME[NAMES[::-1]].assign(id="text"), pl.DataFrame(X, schema=NAMES)[NAMES[::-1]]):
        assert_allclose(model.predict(given), model.predict(X))
    with pytest.raises(ValueError, match="lacks the column 'a b'"):
        model.predict(FRAME[NAMES[:3]])
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match=r"knows only the .* to 8"):
        model.predict_survival(X, [9])


def test_periods_without_events_stay_on_the_grid():
    y, nothing = make_target([1, 2, 5, 5, 6], [1, 1, 1, 0, 1]), np.empty((5, 0))
    steps = HazardLasso(baseline=PerPeriod()).fit(nothing, y)
    assert steps.times_.tolist() == [1, 2, 3, 4, 5, 6]
    assert_allclose(steps.predict_hazard(nothing)[0], [1 / 5, 1 / 4, 0, 0, 1 / 3, 1], atol=1e-6)
    assert steps.predict_survival(nothing)[0, -1] == 0
    smooth = HazardLasso().fit(nothing, y)
    assert np.isfinite(smooth.baseline_).all()
    assert 0 < smooth.predict_hazard(nothing)[0, 2] < 0.3


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("baseline", [PSpline(), PSpline(order=3), PerPeriod()])
@pytest.mark.parametrize("last", [1, 2, 3])
@pytest.mark.parametrize("all_fail", [False, True])
@discrete
def test_few_periods(estimator, link, baseline, last, all_fail):
    y = make_target(np.minimum(Y["time"], last), Y["event"] | all_fail)
    model = estimator(link=link, baseline=baseline)
    if estimator is HazardRegression and last == 1 and all_fail:  # X then has no effect to estimate
        model.set_params(prior_scale=2.5)
    model.fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert is_survival(model.predict_survival(X))
    assert model.predict_hazard(X)[:, 0].mean() == pytest.approx(
        np.mean(y["event"] & (y["time"] == 1)), abs=0.25
    )


@pytest.mark.parametrize("baseline", [PSpline(), PerPeriod()])
@pytest.mark.parametrize("n_events", [1, 3])
def test_no_resample_aborts_a_fit_with_few_events(baseline, n_events):
    y = make_target(Y["time"], np.arange(60) < n_events)
    for model in (HazardLasso(alpha="cv"), HazardBoosting()):
        assert is_survival(model.set_params(baseline=baseline).fit(X, y).predict_survival(X))


@pytest.mark.parametrize(
    "estimator", [HazardLasso, HazardBoosting, partial(AalenRidge, alpha="lcurve")]
)
def test_constant_and_duplicated_columns(estimator):
    padded = np.column_stack([X, np.where(np.arange(60) % 2, 0.1 + 0.2, 0.3), X[:, 0]])
    model = estimator().fit(padded, Y)
    assert model.coef_[4] == 0
    assert_allclose(
        model.predict_survival(padded), estimator().fit(X, Y).predict_survival(X), atol=0.05
    )


@pytest.mark.parametrize("link", LINKS)
def test_separation_gives_finite_estimates(link):
    y = make_target(np.repeat([1, 4], 30), np.repeat([1, 0], 30))
    separating = np.column_stack([y["event"] * np.linspace(1, 1.2, 60), X])
    for model in [
        HazardLasso(),
        HazardLasso(alpha=0, refit=False),
        HazardLasso(penalty_factor=[0, 1, 1, 1, 1], refit=False),
        HazardBoosting(),
    ]:
        assert 2 < model.set_params(link=link).fit(separating, y).coef_[0] < 100


def test_pure_noise_gives_an_empty_model_that_predicts():
    noise = np.random.default_rng(1).normal(size=(60, 20))
    model = HazardLasso().fit(noise, Y)
    assert not model.coef_.any()
    alone = HazardLasso().fit(noise[:, :0], Y)
    assert_allclose(model.predict_hazard(noise[:2]), alone.predict_hazard(noise[:2, :0]), rtol=1e-6)
