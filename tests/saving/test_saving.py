"""Saved models. FUZZ_ROUNDS=3000 runs the fuzz tests for longer."""

import datetime as dt
import enum
import io
import json
import os
import pickle
import random
import re
import stat
import warnings
import zipfile
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, config_context, model_selection
from sklearn.exceptions import NotFittedError

import dsurv
from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression, PerPeriod, PSpline
from dsurv.data.covariates import Covariates
from dsurv.terms.encoder import Encoder

FIXTURES = Path(__file__).parents[1] / "fixtures" / "model-format-1"
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 30))
N = 240

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(1, 3, N),
        "âge (years)": rng.normal(40, 8, N),
        "z": rng.normal(size=N),
        "paid": rng.random(N) < 0.5,
        "code": rng.integers(1, 4, N),
        "region": rng.choice(["north", "south", "west"], N),
        "site": rng.choice(list("abcdefghijkl"), N),
    }
)
X = FRAME[["x", "z", "âge (years)"]].to_numpy()
TIME = rng.geometric(0.1 * FRAME.x * np.where(FRAME.site < "e", 1.7, 0.8).clip(max=3) / 1.2)
TIME, EVENT = np.minimum(TIME, 7), TIME <= 7
Y = dsurv.make_target(TIME, EVENT)
CAUSES = dsurv.make_target(TIME, EVENT, cause=rng.choice(["job", "école"], N))
ONE_CAUSE = dsurv.make_target(TIME + 3, EVENT, entry=3, cause=np.full(N, 7))
REAL = dsurv.make_target(TIME + rng.random(N), EVENT, entry=rng.random(N) * (TIME > 3))
WEIGHT = rng.integers(0, 3, N)
RICH = (
    "s(z) + tv(paid) + np.log(x) + center(`âge (years)`):paid + C(code, contr.sum) + region"
    " + poly(x, 2):z + cr(`âge (years)`, df=3, constraints='center')"
)
CASES = {
    "regression": (HazardRegression(formula=RICH, prior_scale=2.5), FRAME, Y),
    "regression-array": (HazardRegression(link="probit", baseline=PerPeriod()), X, ONE_CAUSE),
    "regression-empty": (HazardRegression(), X[:, :0], Y),
    "regression-robust": (HazardRegression(cluster="site", link="cloglog"), FRAME, Y, WEIGHT),
    "regression-causes": (HazardRegression(formula="s(x) + tv(region)"), FRAME, CAUSES),
    "regression-frailty": (HazardRegression(formula="x + region", frailty="site"), FRAME, Y),
    "regression-fixed-sd": (HazardRegression(formula="x", frailty="code", frailty_sd=1), FRAME, Y),
    "lasso": (HazardLasso(formula="s(x) + region", frailty="site", n_alphas=20), FRAME, Y),
    "lasso-array": (HazardLasso(alpha="cv", cv=3, groups=np.array([0, 1, 0])), X, ONE_CAUSE),
    "lasso-causes": (HazardLasso(formula="tv(x) + region", alpha="bic"), FRAME, CAUSES),
    "lasso-fixed": (HazardLasso(alpha=0.01, refit=False, baseline=PSpline(df=3)), FRAME, Y),
    "boosting": (
        HazardBoosting(formula="s(x) + tv(z) + region", cv=2, max_estimators=60),
        FRAME,
        CAUSES,
    ),
    "boosting-across": (HazardBoosting(n_estimators=30, across_causes=True), FRAME, CAUSES),
    "boosting-array": (
        HazardBoosting(n_estimators=30, baseline=PerPeriod(), refit=True),
        X,
        ONE_CAUSE,
    ),
    "boosting-frailty": (HazardBoosting(frailty="site", n_estimators=30), FRAME, Y),
    "boosting-none": (HazardBoosting(n_estimators=0), X, Y),
    "aalen": (
        AalenRidge(formula="bs(x, df=3) + region", alpha=0, cluster="site"),
        FRAME,
        Y,
        WEIGHT,
    ),
    "aalen-array": (AalenRidge(), X.astype(np.float32), REAL),
    "aalen-cv": (
        AalenRidge(alpha="cv", cv=2, standardize=False, robust=True),
        X,
        ONE_CAUSE,
        WEIGHT,
    ),
}
KINDS = ["regression", "lasso", "boosting", "aalen"]


@cache
def fitted(case):
    estimator, *data = CASES[case]
    return clone(estimator).fit(*data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dsurv"


def reloaded(model, path, **options):
    model.save(path, **options)
    return dsurv.load(path)


def uses(model, rows):
    """Calls for all that a fitted model gives."""
    yield lambda: model.predict(rows)
    yield lambda: model.predict_survival(rows)
    yield lambda: model.predict_hazard(rows)
    yield lambda: model.predict_median(rows, given=model.times_[0])
    yield model.summary
    if isinstance(model, AalenRidge):
        yield from (model.tests, model.intervals, lambda: model.ridge_curves(2))
        return
    yield lambda: model.predict_cumulative_incidence(rows)
    yield lambda: model.marginal().predict_survival(rows)
    cause = None if model.causes_ is None else model.causes_[-1]
    for term in model.fit_.encoder.curves.by_name if model.fit_.encoder.curves else []:
        yield lambda term=term: model.effect(term, cause=cause)
    if isinstance(model, HazardRegression):
        yield from (model.wald_tests, model.baseline_band)
        if not model.frailty_sd_:
            yield lambda: model.predict_hazard_interval(rows)
    if isinstance(model, HazardBoosting):
        yield from (lambda: model.importances_, lambda: model.path_.baselines)
        yield lambda: model.at(model.n_estimators_ // 2).predict_hazard(rows)


def uncached(thing):
    return {
        name: own
        for name, own in vars(thing).items()
        if not isinstance(getattr(type(thing), name, None), cached_property)
    }


def assert_same(ours, theirs, place="model"):
    """To the bit, through every attribute of every object."""
    if isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
        assert ours.attrs == theirs.attrs
    elif isinstance(theirs, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, check_exact=True)
    elif isinstance(theirs, pd.Index):
        assert ours.tolist() == theirs.tolist(), place
    elif isinstance(theirs, np.ndarray):
        assert_array_equal(ours, theirs, place, strict=True)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), place
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{place}.{key}")
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs), place
        assert_same(dict(enumerate(ours)), dict(enumerate(theirs)), place)
    elif isinstance(theirs, Encoder):  # its private attributes serve only the fit
        assert vars(ours).keys() == vars(theirs).keys()
        for name in ("inputs", "levels", "names", "terms", "curves"):
            assert_same(getattr(ours, name), getattr(theirs, name), f"{place}.{name}")
    elif hasattr(theirs, "__dict__"):
        assert type(ours) is type(theirs), place
        assert_same(uncached(ours), uncached(theirs), place)
    else:
        assert ours == theirs or (ours != ours and theirs != theirs), place


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_answers_as_the_fitted_one(case, path):
    model, (_, *data) = fitted(case), CASES[case]
    loaded, rows = reloaded(model, path, include_data=True), data[0][WEIGHT > 0]
    for ours, theirs in zip(uses(loaded, rows), uses(model, rows), strict=True):
        assert_same(ours(), theirs())
    assert_same(pickle.loads(pickle.dumps(loaded)).predict(rows), model.predict(rows))
    assert_same(clone(loaded).fit(*data).coef_, model.coef_)
    content = path.read_bytes()
    loaded.save(path, include_data=True)
    assert path.read_bytes() == content


def change_rows(model, **changes):
    rows = model.fit_.rows
    model.fit_ = replace(model.fit_, rows=rows._replace(sample=rows.sample._replace(**changes)))


@pytest.mark.parametrize("case", CASES)
def test_every_fitted_attribute_is_saved(case, path):
    estimator, *data = CASES[case]
    model = clone(estimator).fit(*data)
    loaded = reloaded(model, path, include_data=True)
    if isinstance(model, AalenRidge):  # inference needs no causes or names
        covariates, outcome, *_ = model.fit_.rows.sample
        change_rows(
            model,
            covariates=Covariates(covariates.values, model.coef_names_),
            outcome=outcome._replace(cause=None, causes=None),
        )
        loaded.fit_ = replace(loaded.fit_, std_errors=None)
    for fitted in (loaded, model):
        fitted.fit_ = replace(fitted.fit_)  # without what it has cached
    assert_same(loaded, model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "draw"),
    [
        ("regression", lambda model: dsurv.plot.effect(model, "s(z)")),
        ("regression", lambda model: dsurv.plot.coefficients({"one": model})),
        ("lasso", dsurv.plot.cluster_effects),
        ("lasso-array", dsurv.plot.path),
        ("boosting", dsurv.plot.path),
        ("boosting", dsurv.plot.importance),
        ("aalen-array", lambda model: dsurv.plot.cumulative_coef(model, "x0")),
    ],
)
def test_plots_are_the_same(case, draw, path):
    def pixels(model):
        pyplot.figure()
        canvas = draw(model).figure.canvas
        canvas.draw()
        return bytes(canvas.buffer_rgba())

    assert pixels(reloaded(fitted(case), path, include_data=True)) == pixels(fitted(case))


@pytest.mark.parametrize("kind", [HazardRegression, HazardLasso, HazardBoosting])
@pytest.mark.parametrize("cause", [None, FRAME.paid, FRAME.paid | (TIME == 7)], ids=range(3))
def test_periods_that_nobody_or_everybody_survives(kind, cause, path):
    y = dsurv.make_target(2 * TIME, np.ones(N), cause=cause)
    model = kind(baseline=PerPeriod()).fit(X, y)
    assert_same(reloaded(model, path).predict_hazard(X), model.predict_hazard(X))


def test_loaded_models_can_be_tested_against_each_other(path):
    small, large = HazardRegression(formula="x").fit(FRAME, Y), fitted("regression-frailty")
    test = reloaded(small, path).likelihood_ratio_test(reloaded(large.marginal(), path))
    assert test == small.likelihood_ratio_test(large)


def test_copies_and_later_parameters_are_saved_as_they_stand(path):
    earlier = fitted("boosting-frailty").at(7).set_params(link="probit", formula="z")
    loaded = reloaded(earlier, path)
    assert (loaded.link, loaded.n_estimators_, len(loaded.cluster_effects_)) == ("probit", 7, 0)
    assert_same(loaded.predict_survival(FRAME), earlier.predict_survival(FRAME))


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "~ . - site - 1",
        "(x + z + region)**2 + region:C(code) + paid/x",
        "region:C(code):z + 2.5:x",
        "C(region, contr.treatment('south')) + C(code, contr.poly)"
        " + C(site, contr.helmert(scale=True))",
        "C(region, Treatment(reference='west')) + C(code, levels=[3, 1, 2]) + C(paid, Sum)",
        "C(region, [[1, 0], [0, 1], [-1, -1]]) + C(code, {'up': [-1, 0, 1]}):z",
        "C(region, contr.custom(np.array([[1.5], [0], [-1]]), names=['a']))"
        " + C(x > 2) + C(code // 2)",
        "C(np.where(z > 0, 'high', 'low')) + C(np.digitize(x, [1.5, 2.5]))",
        "center(x) + scale(z) + standardize(code) + scale(`âge (years)`, center=40, scale=False)",
        "I(center(x) ** 2) + scale(np.log(center(z) + 9)) + I(center(x) * scale(`âge (years)`))",
        "bs(x, df=5) + bs(z, knots=[-0.5, 0.5], degree=2, extrapolation='clip'):paid",
        "bs(x, 4, include_intercept=True, lower_bound=0, upper_bound=4)",
        "poly(x, 3) + poly(z, degree=2, raw=True) + poly(code)",
        "cr(x, df=4) + cc(z, df=3, constraints='center') + cs(`âge (years)`, knots=[40])",
        "I(x**2 / 10**3 - -z) + {x % 1} + log(x) + np.sqrt(abs(z)) + np.sin(2 * np.pi * x)",
        "I((x > 2) & ~paid) + np.maximum(z, 0) + np.clip(x, 1.5, 2)",
        'C(np.where(paid, "O\'Brien", "other")) + I(region == "north")',
        "I(region.isin(['north'])) + I(x.between(1, 2).astype(int)) + I(z.clip(lower=0))"
        " + np.round(x, 1)",
        "Q('âge (years)') + s(np.log(x), n_basis=6, df=3) + tv(C(code), n_basis=4) + tv(z)",
    ],
)
def test_formulas(formula, path):
    model = HazardLasso(formula=formula, alpha=1e-3).fit(FRAME, Y)
    loaded = reloaded(model, path)
    for rows in (FRAME, FRAME[:1], pl.DataFrame(FRAME[5:9].to_dict("list"))):
        assert_same(loaded.fit_.encoder.transform(rows), model.fit_.encoder.transform(rows))
        assert_same(loaded.predict_hazard(rows), model.predict_hazard(rows))


def test_a_loaded_formula_refuses_bad_rows(path):
    loaded = reloaded(fitted("regression"), path)
    with pytest.raises(ValueError, match=r"C\(code, contr.sum\).*level 9 in row 0"):
        loaded.predict(FRAME.assign(code=9))
    with pytest.raises(ValueError, match=r"infinite.*np.log\(x\)"):
        loaded.predict(FRAME.assign(x=-1))
    with pytest.raises(ValueError, match="lacks the column 'z'"):
        loaded.predict(FRAME.drop(columns="z"))


DAYS = pd.date_range("2020-03-28", periods=3)


@pytest.mark.parametrize("formula", [None, "C(f):x"])
@pytest.mark.parametrize(
    "levels",
    [
        ["b", "", "a\n\ud7ff'\""],
        [3, 1, 2**62],
        np.array([0.1, 0.2, np.inf], np.float32),
        [True, False],
        [1, "one", 2.5],
        pd.array([1, 2, 3], "Int64"),
        pd.Index([(1, "a"), (2, "b")], tupleize_cols=False),
        [Decimal("0.10"), Decimal("2")],
        [b"a", b"\xff"],
        DAYS,
        DAYS.tz_localize("Europe/Berlin"),
        DAYS.tz_localize("UTC"),
        DAYS.date,
        DAYS.to_period(),
        DAYS - DAYS[0],
        [dt.time(8), dt.time(20, 30)],
        pd.interval_range(0.0, 1.5, 3),
    ],
    ids=lambda levels: type(levels[-1]).__name__,
)
def test_levels_of_any_usual_type(levels, formula, path):
    factor = pd.Categorical.from_codes(np.arange(N) % len(levels), levels, ordered=True)
    frame = FRAME[["x"]].assign(f=factor)
    model = HazardRegression(formula=formula).fit(frame, Y)
    loaded = reloaded(model, path)
    assert_same(loaded.predict(frame), model.predict(frame))
    assert_same(loaded.summary(), model.summary())


@pytest.mark.parametrize("names", [[2, 0, 1], [0.5, "a", DAYS[0]], [("a", 1), ("a", 2), ("b", 1)]])
def test_column_names_that_are_not_text(names, path):
    frame = FRAME[["x", "z", "region"]].set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    model = HazardBoosting(n_estimators=20).fit(frame, CAUSES)
    loaded = reloaded(model, path)
    assert_same(loaded.predict(frame.iloc[:, ::-1]), model.predict(frame))
    assert_same(loaded.importances_, model.importances_)


@pytest.mark.parametrize("labels", [np.arange(3, dtype=np.uint8), [0.5, 1.5, 2.5], DAYS])
def test_cluster_labels(labels, path):
    frame = FRAME[["x"]].assign(ward=np.tile(labels, N // 3))
    model = HazardRegression(frailty="ward", frailty_sd=0.5).fit(frame, Y)
    loaded = reloaded(model, path, include_data=True)
    assert_same(loaded.cluster_effects_, model.cluster_effects_)
    assert_same(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    "parameters",
    [
        lambda: {"penalty_factor": {"x0": 0, "x1": np.inf}, "groups": ("a", "b", "c")},
        lambda: {"penalty_factor": pd.Series({"x2": 0.5}, name="f"), "groups": range(3)},
        lambda: {"penalty_factor": pd.Series([1, 0.0, 1]), "groups": np.array(["a", "b", "a"])},
        lambda: {"cv": [(np.arange(100), np.arange(100, N))], "l1_ratio": np.float32(0.5)},
        lambda: {"cv": model_selection.StratifiedKFold(3, shuffle=True, random_state=4)},
        lambda: {"cv": model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=4)},
        lambda: {"cv": model_selection.GroupShuffleSplit(2, random_state=np.random.RandomState(1))},
        lambda: {"random_state": np.random.default_rng(3)},
        lambda: {"random_state": np.random.Generator(np.random.Philox(3))},
        lambda: {"random_state": np.random.SeedSequence(2**100).spawn(2)[1]},
    ],
)
def test_parameters_give_the_same_refit(parameters, path):
    model = HazardLasso(alpha="cv", cv=3, n_alphas=5).set_params(**parameters()).fit(X, Y)
    assert_same(reloaded(model, path).fit(X, Y).criterion_, model.fit(X, Y).criterion_)


def test_routing_requests_are_kept(path):
    with config_context(enable_metadata_routing=True):
        model = HazardRegression().set_fit_request(sample_weight="w").fit(X, Y)
    assert reloaded(model, path).get_metadata_routing().fit.requests == {"sample_weight": "w"}


def test_what_a_file_cannot_hold_is_refused(path):
    class Mine(HazardRegression):
        pass

    splits = model_selection.KFold(2).split(X)
    model = HazardLasso(alpha="cv", cv=splits, n_alphas=5).fit(X, Y)
    with pytest.raises(TypeError, match=r"cv cannot be saved.*set_params\(cv="):
        model.save(path)
    with pytest.raises(TypeError, match="Mine cannot be saved"):
        Mine().fit(X, Y).save(path)
    with pytest.raises(NotFittedError):
        HazardLasso().save(path)
    arms = pd.Categorical.from_codes(np.arange(N) % 2, list(enum.Enum("Arm", "a b")))
    with pytest.raises(TypeError, match="levels, a model file cannot hold a Arm"):
        HazardRegression().fit(pd.DataFrame({"arm": arms}), Y).save(path)
    assert not list(path.parent.iterdir())
    assert reloaded(model.set_params(cv=2), path).alpha_ == model.alpha_


def read(path):
    """The file's JSON, with the arrays in place."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(
            archive.read("model.json"),
            object_hook=lambda own: (
                np.load(io.BytesIO(archive.read(own["npy"]))) if "npy" in own else own
            ),
        )


def write(path, fields, compression=zipfile.ZIP_STORED):
    """Bytes in `fields` become an array's member as they are."""
    with zipfile.ZipFile(path, "w", compression) as archive:

        def member(value):
            name = f"{len(archive.namelist())}.npy"
            with archive.open(name, "w") as file:
                file.write(value) if isinstance(value, bytes) else np.save(file, value)
            return {"npy": name}

        archive.writestr("model.json", json.dumps(fields, default=member))


def slots(value):
    """Every (container, key) within `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("case", CASES)
def test_no_training_rows_by_default(case, path):
    model = fitted(case)
    if getattr(model, "cluster_effects_", None) is not None:
        with pytest.raises(
            ValueError, match=rf"'{model.frailty}'.*marginal\(\).*include_data=True"
        ):
            model.save(path)
        assert not path.exists()
    (model.coarsen() if isinstance(model, AalenRidge) else model.marginal()).save(path)
    if frailty := read(path)["fit"].get("frailty"):
        assert frailty["effects"].size == frailty["std_errors"].size == 0
        assert not len(frailty["clusters"]["value"])
    fields = read(path)
    assert fields["data"] is None
    assert not any(N in getattr(own[key], "shape", ()) for own, key in slots(fields))


def test_aalen_without_its_data(path):
    model = fitted("aalen")
    loaded = reloaded(reloaded(model.coarsen(), path), path)
    assert_same(loaded.summary(), model.summary())
    assert dsurv.plot.cumulative_coef(loaded, "Intercept", level=None).lines
    for use in (loaded.tests, loaded.intervals, lambda: loaded.ridge_curves(2)):
        with pytest.raises(ValueError, match="include_data=True"):
            use()
    with pytest.raises(ValueError, match="saved without"):
        loaded.save(path, include_data=True)
    assert_same(loaded.fit(FRAME, Y).summary(), clone(model).fit(FRAME, Y).summary())


def test_sparse_training_rows(path):
    model = AalenRidge(alpha=1.0).fit(rows := sparse.csr_array(X * (X > 1.5)), Y)
    expected = model.tests()
    change_rows(model, covariates=Covariates(rows, None))
    assert_allclose(reloaded(model, path, include_data=True).tests(), expected)
    fields = read(path)
    assert_array_equal(fields["data"]["X"]["values"], rows.data)
    fields["data"]["X"]["columns"][0] = 3
    write(path, fields)
    with pytest.raises(ValueError, match=r"data\.X\.columns must be from 0 to 2"):
        dsurv.load(path)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(error, path, monkeypatch):
    def fail(_):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        fitted("regression-array").save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")
def test_paths_behave_as_for_any_file(path, monkeypatch):
    model, (plain, link) = fitted("regression-array"), (path.with_name(n) for n in "ab")
    monkeypatch.setenv("HOME", str(path.parent))
    plain.touch()
    model.save("~/model.dsurv")
    assert path.stat().st_mode == plain.stat().st_mode
    plain.chmod(0o640)
    link.symlink_to("a")
    model.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(plain.stat().st_mode) == 0o640
    assert_same(dsurv.load("~/a").coef_, model.coef_)
    for use in (model.save, dsurv.load):
        with pytest.raises(FileNotFoundError, match=r"nowhere/m'"):
            use(path.parent / "nowhere" / "m")
        with pytest.raises(ValueError, match="is not a file"):
            use(path.parent)


REFUSED = [
    "I(open('made', 'w'))",
    "I(np.save('made', x))",
    "I(x.to_csv('made'))",
    "I(x.__class__)",
    "I([v for v in x])",
    "I(x[0])",
    "np.log(x, z)",
    "np.log(x, out=z)",
    "I(x + 9**9**9)",
    "I(x + I(9)**I(9)**I(9))",
    "I(x + ((1 < 2) + (1 < 2))**2**40)",
    "I(np.where(x, x, z).clip([[1], [2]]))",
    "I(x + (1 << 10**12))",
    "I('a' * 10**12)",
    "I(x + [0] * 10**12)",
    "I('%1000000000000d' % x)",
    "I(x.astype('U1000000000'))",
    "I(x.round(10**9))",
    "I(poly(x, 1) * z)",
    "bs(x, df=10**9)",
    "bs(x, 5, None, 10**9)",
    "poly(x, 10**9, raw=True)",
    "center(x, _state=1)",
    "C(x, levels=range(10**12))",
    "C(x, **{'levels': 1})",
    "I(" + "-" * 5000 + "x)",
]


@pytest.mark.parametrize("code", REFUSED, ids=lambda code: code[:30])
@pytest.mark.parametrize("place", ["fit", "parameter", "curve"])
def test_unknown_code_is_refused(code, place, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    fields = read(FIXTURES / "regression.dsurv")
    if place == "fit":
        fields["covariates"]["formula"]["parts"][0].update(kind="expression", text=code)
    else:
        fields["parameters"]["formula"] = code if place == "parameter" else f"s({code})"
    write(path, fields)

    def use():
        model = dsurv.load(path)
        model.predict(FRAME)
        model.fit(FRAME, Y)

    with pytest.raises(ValueError, match=r"formula has|missing, infinite"):
        use()
    assert list(path.parent.iterdir()) == [path]


def test_text_in_a_column_is_never_multiplied(path):
    HazardRegression(formula="I(x * 2) + region").fit(FRAME, Y).save(path)
    fields = read(path)
    fields["covariates"]["formula"]["parts"][0]["text"] = "I(np.where(x, region, region) * 10**12)"
    write(path, fields)
    with pytest.raises(ValueError, match="needs numbers"):
        dsurv.load(path).predict(FRAME)


def header_only(shape, descr="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "place", "value", "message"),
    [
        ("lasso", "version", 3, "format 3.*Upgrade dsurv"),
        ("lasso", "format", "other", "not a dsurv model"),
        ("lasso", "estimator", "Pipeline", "estimator must be"),
        ("lasso", "fit.coef", header_only((10**12,)), "header"),
        ("lasso", "fit.coef", np.array([print], object), "header"),
        ("lasso", "fit.coef", np.zeros(2), r"fit\.coef must be of shape"),
        ("boosting", "fit.coef", np.full((2, 17), 1e308), r"fit\.coef must be from"),
        ("boosting", "fit.baseline", np.full((2, 7), np.inf), "below inf"),
        ("lasso", "fit.frailty.sd", 1e9, r"fit\.frailty\.sd must be"),
        ("lasso", "parameters.cv", {"type": "eval", "value": "1"}, "no known type"),
        ("regression", "fit.times", np.arange(7, 0, -1), "consecutive"),
        ("regression", "covariates.formula.products", [[99]], "products must be"),
        ("boosting", "fit.path.learners", np.array([99]), "learners must be"),
        ("boosting", "fit.path.basis_size", 10**9, "basis_size must be"),
        ("aalen", "data.clusters.of_row", np.full(N, -1), "of_row must be"),
        ("aalen", "data.X", np.zeros((N, 2)), r"data\.X must be of shape"),
        ("aalen", "data.X", np.full((N, 5), np.nan), "X is missing"),
        ("aalen", "data.time", np.ones(N), r"data\.time must be"),
        ("aalen", "data.weight", -np.ones(N), "sample_weight is -1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inconsistent_files_are_refused(kind, place, value, message, path):
    fields = section = read(FIXTURES / f"{kind}.dsurv")
    *outer, name = place.split(".")
    for key in outer:
        section = section[key]
    section[name] = value
    write(path, fields)
    with pytest.raises(ValueError, match=message):
        dsurv.load(path)


def test_foreign_and_compressed_files_are_refused(path):
    whole, arrays = (FIXTURES / "lasso.dsurv").read_bytes(), io.BytesIO()
    np.savez(arrays, X)
    for content in (b"", b"x,y\n1,2\n", pickle.dumps(X), arrays.getvalue(), whole[:-30]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.dsurv cannot be loaded: it is not a dsurv"):
            dsurv.load(path)
    write(path, {"bomb": np.zeros(10**6)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        dsurv.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_fuzzed_bytes_are_refused_or_change_nothing(kind, path):
    whole, chance = (FIXTURES / f"{kind}.dsurv").read_bytes(), random.Random(kind)
    expected = dsurv.load(FIXTURES / f"{kind}.dsurv").summary()
    for _ in range(3 * ROUNDS):
        # The zip's directory, at the end, has no checksum.
        start = chance.randrange(chance.choice([0, len(whole) - 1500]), len(whole))
        size = chance.choice([1, 1, 4, 50])
        patch = chance.choice([chance.randbytes(size), b"\xff" * size, b"\0" * size, b""])
        path.write_bytes(whole[:start] + patch + whole[start + size :])
        try:
            loaded = dsurv.load(path)
        except ValueError:
            continue
        assert_same(loaded.summary(), expected)


ODD = [None, True, -1, 0, 1, 3, 10**12, 10**400, 1e308, 1e-320, "nan", "inf", "", "x", [], {}, [[]]]


def mutate(fields, chance):
    places = list(slots(fields))
    arrays = [(own, key) for own, key in places if isinstance(own[key], np.ndarray)]
    (container, key), (other, name) = (
        chance.choice(chance.choice([places, arrays or places])),
        chance.choice(places),
    )
    value, action = container[key], chance.randrange(8)
    if isinstance(value, np.ndarray) and value.size and action < 5:
        odd = [0, -1, 1, 2**40] + [np.nan, np.inf, -np.inf, 1e308, 1e-320] * (
            value.dtype.kind == "f"
        )
        with np.errstate(all="ignore"):
            value.flat[chance.randrange(value.size) if action else slice(None)] = chance.choice(odd)
    elif isinstance(value, np.ndarray) and value.ndim:
        shapes = [value[1:], value[..., :0], value[::-1], value.T, value[None], value != 0]
        container[key] = chance.choice([*shapes, np.concatenate([value, value])])
    elif isinstance(value, list) and action < 4:
        container[key] = chance.choice([value[1:], value[::-1], deepcopy(value * 2)])
    elif action == 6:
        del container[key]
    else:
        container[key] = deepcopy(other[name] if action == 7 else chance.choice(ODD))


@pytest.mark.slow
@pytest.mark.parametrize("case", [*KINDS, "regression-causes", "boosting-array", "aalen-array"])
def test_fuzzed_fields_are_refused_or_usable(case, path):
    fitted(case).save(path, include_data=True)
    whole, rows, n_loaded = read(path), CASES[case][1][WEIGHT > 0][:6], 0
    for seed in range(ROUNDS):
        fields, chance = deepcopy(whole), random.Random(f"{case} {seed}")
        for _ in range(chance.choice([1, 1, 2])):
            mutate(fields, chance)
        write(path, fields)
        with warnings.catch_warnings(action="ignore"):
            try:
                loaded = dsurv.load(path)
            except ValueError:
                continue
            n_loaded += 1
            for number, use in enumerate(uses(loaded, rows)):
                try:
                    result = use()
                except TypeError, ValueError:
                    continue
                if number in (1, 2):
                    assert ((result >= 0) & (result <= 1 + 1e-9)).all(), seed
    assert 0 < n_loaded < ROUNDS


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_format_still_open(kind, version):
    folder = FIXTURES.with_name(f"model-format-{version}")
    model = dsurv.load(folder / f"{kind}.dsurv")
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    rows, summary = pd.DataFrame(expected["rows"]), model.summary()
    assert_allclose(model.predict_survival(rows), expected[kind]["survival"], 1e-9)
    assert summary.index.get_level_values(-1).tolist() == expected[kind]["terms"]
    for column, values in expected[kind]["summary"].items():
        assert_allclose(summary[column], values, 1e-9)
    assert all(len(use()) for use in uses(model, rows))


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_format_1_is_saved_again_as_it_was(kind, path):
    old, rows = dsurv.load(FIXTURES / f"{kind}.dsurv"), FRAME.head(20)
    again = reloaded(old, path, include_data=True)
    assert_array_equal(again.predict_survival(rows), old.predict_survival(rows))
    pd.testing.assert_frame_equal(again.summary(), old.summary())


def test_a_formula_of_format_1_keeps_its_arithmetic():
    """Flags add as "or", ^ is exclusive, whole numbers overflow, and "__" hides a level."""
    expected = json.loads((FIXTURES / "arithmetic.json").read_text(encoding="utf-8"))
    rows = pd.DataFrame(expected["rows"])
    assert_allclose(dsurv.load(FIXTURES / "arithmetic.dsurv").predict(rows), expected["risk"], 1e-9)


def test_a_model_of_format_1_is_refitted_with_its_old_baseline():
    old = dsurv.load(FIXTURES / "regression.dsurv")
    curves = old.predict_survival(FRAME)
    assert_allclose(clone(old).fit(FRAME, Y).predict_survival(FRAME), curves, atol=1e-5)
    assert np.abs(fitted("regression").predict_survival(FRAME) - curves).max() > 0.01


def test_the_manual_names_every_field(path):
    manual = (Path(__file__).parents[2] / "docs" / "model-format.md").read_text(encoding="utf-8")
    names = set()
    for case in CASES:
        fitted(case).save(path, include_data=True)
        names |= {
            key for _, key in slots(read(path) | {"parameters": None}) if isinstance(key, str)
        }
    assert names <= set(re.findall(r"`(\w+)`", manual))
