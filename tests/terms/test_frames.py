"""DataFrames, factors and formulas, in every estimator."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from problems import random_problem

from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression, make_target

X, Y, _ = random_problem(0, n=300, p=3, entry=False)
REGION = np.array(["north", "Süd", "west [1]"])[pd.qcut(X[:, 1], 3, labels=False)]
FRAME = pd.DataFrame({"age (years)": X[:, 0], "region": REGION, "paid": X[:, 2] > X[:, 2].mean()})
CODED = np.column_stack([X[:, 0], REGION == "north", REGION == "west [1]", FRAME["paid"]])
NAMES = ["age (years)", "region[T.north]", "region[T.west [1]]", "paid"]


@pytest.fixture(params=[HazardRegression, HazardLasso, HazardBoosting, AalenRidge])
def estimator(request):
    return request.param


def test_factors_in_every_form(estimator):
    tied = {"groups": [0, 1, 1, 2]} if "groups" in estimator().get_params() else {}
    if estimator is AalenRidge:  # its ridge treats a factor as one term, and dummies as several
        estimator = partial(AalenRidge, standardize=False)
    expected = estimator(**tied).fit(CODED, Y)
    unused = pd.CategoricalDtype(["east", "Süd", "north", "moon", "west [1]"])
    polars = pl.DataFrame(FRAME.to_dict("list"))
    for frame in [
        FRAME,
        FRAME.astype({"region": object, "paid": object}),
        FRAME.astype({"region": "string", "paid": "boolean"}).set_axis(["same"] * 300),
        FRAME.astype({"region": unused}),
        polars,
        polars.cast({"region": pl.Categorical}),
        polars.cast({"region": pl.Enum(unused.categories.tolist())}),
    ]:
        for formula in (None, ".", "~ `age (years)` + region + paid - 1"):
            model = pickle.loads(pickle.dumps(estimator(formula=formula).fit(frame, Y)))
            assert model.coef_names_ == NAMES == model.summary().index.tolist()[-4:]
            assert_allclose(model.coef_, expected.coef_)
            assert_allclose(model.predict(FRAME[5:6].iloc[:, ::-1]), expected.predict(CODED[5:6]))


def test_a_formula_repeats_its_transforms_on_new_rows(estimator):
    frame = FRAME.assign(x=np.exp(X[:, 2] / 5), code=np.arange(300) % 3, note=None)
    formula = "np.log(x) + center(`age (years)`):paid + C(code) "
    formula += "+ C(region, contr.treatment('north')) + bs(x, df=4)"
    model = estimator(formula=formula).fit(frame, Y)
    assert "C(code)[T.2]" in model.coef_names_
    assert model.feature_names_in_.tolist() == ["x", "code", "region", "age (years)", "paid"]
    assert_allclose(model.predict(frame[7:9]), model.predict(frame)[7:9])
    with pytest.raises(ValueError, match=r"C\(code\).* level 7 in row 1"):
        model.predict(frame[:2].assign(code=[0, 7]))


@pytest.mark.parametrize("formula", [None, "region", "C(region)"])
def test_a_new_level_is_an_error(estimator, formula):
    frame = FRAME.assign(region=np.append("east", REGION[1:]))
    model = estimator(formula=formula).fit(frame, Y, np.arange(300) > 0)
    assert_allclose(model.coef_, estimator(formula=formula).fit(frame[1:], Y[1:]).coef_, atol=0.1)
    with pytest.raises(ValueError, match=r"'region' of X has the level 'east' in row 0"):
        model.predict(frame)


@pytest.mark.parametrize(
    "model",
    [HazardLasso(alpha=0.01, refit=False, tol=1e-8), HazardBoosting(n_estimators=40)],
    ids=str,
)
def test_a_factor_is_selected_whole_whatever_its_reference(model):
    expected = model.fit(FRAME, Y).predict_survival(FRAME)
    chosen = model.path_.coefs[:, 1:3] != 0
    assert chosen.any()
    assert (chosen[:, 0] == chosen[:, 1]).all()
    other = FRAME.astype({"region": pd.CategoricalDtype(["west [1]", "north", "Süd"])})
    assert_allclose(model.fit(other, Y).predict_survival(FRAME), expected, atol=1e-7)


def test_groups_and_penalty_factors_go_by_term():
    for factors in ([1, 0, 1], {"region": 0}, pd.Series({"paid": 1, "region": 0})):
        model = HazardLasso(alpha=10, penalty_factor=factors).fit(FRAME, Y)
        assert model.summary()["selected"].tolist() == [False, True, True, False]
    path = HazardLasso(groups={"region": "a", "paid": "a"}).fit(FRAME, Y).path_
    assert set(np.count_nonzero(path.coefs[:, 1:], axis=1)) == {0, 3}
    with pytest.raises(ValueError, match="penalty_factor names 'area'"):
        HazardLasso(penalty_factor={"area": 0}).fit(FRAME, Y)
    with pytest.raises(ValueError, match="each of the 3 terms"):
        HazardLasso(groups=[0, 1, 1, 2]).fit(FRAME, Y)


@pytest.mark.parametrize(
    "model", [HazardLasso(alpha="cv"), HazardBoosting(), AalenRidge(alpha="cv")], ids=str
)
def test_resampling_keeps_clusters_whole(model):
    frame = FRAME.assign(site=[f"s{i // 10}" for i in range(300)])
    assert model.set_params(cluster="site").fit(frame, Y).coef_names_ == NAMES
    assert model.predict(FRAME).shape == (300,)
    with pytest.raises(ValueError, match="on both sides"):
        model.set_params(cv=[(np.arange(155), np.arange(155, 300))]).fit(frame, Y)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2", "2,5"], "numbers as text: row 0 holds '1,5'"),
        (["0", "1", "n/a"], "numbers as text: row 2 holds 'n/a'"),
        (["12%", "$3", "1 000"], "numbers as text"),
        ([f"p{i}" for i in range(60)], "60 values, like an id"),
        (["male", "female", "Male "], "two ways: row 2 holds 'Male ', and row 0 holds 'male'"),
        (["male", "female", " "], "missing values: row 2"),
        (["male", "female", None], "missing or infinite in column 'extra', first in row 2"),
        (["male", 1, 2], "not numeric: row 0"),
    ],
)
def test_text_that_is_no_factor(estimator, values, message):
    frame = FRAME.assign(extra=values * (300 // len(values)))
    with pytest.raises((TypeError, ValueError), match=message):
        estimator().fit(frame, Y)
    assert estimator(formula="region").fit(frame, Y).coef_names_ == NAMES[1:3]


def test_declared_factors_may_look_like_numbers():
    frame = FRAME.assign(code=["1", "2", "3"] * 100)
    assert len(HazardRegression(formula="C(code)").fit(frame, Y).coef_) == 2
    assert len(HazardRegression().fit(frame.astype({"code": "category"}), Y).coef_) == 6


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("wage", r"'wage', which is not among"),
        ("np.log(wage)", "wage"),
        ("age (years) +", "backticks"),
        ("y ~ paid", "no outcome"),
        ("np.log(`age (years)`)", r"missing, infinite .* 'np.log\(`age \(years\)`\)'"),
        ("s(region)", "one column of numbers"),
        ("s(paid):region", "stands alone"),
        ("s(paid, region)", "one plain term"),
        ("tv(s(paid))", "one plain term"),
        ("s(paid, k=3)", "takes numbers for"),
        ("tv(paid, n_basis=1000)", "n_basis in tv"),
        ("tv(paid, df=2) + tv(paid)", "twice"),
        ("np.where(paid, 'a', 'b')", r"Write a factor as C\("),
        (["paid"], "must be text"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HazardRegression(formula=formula).fit(FRAME, Y)


def test_what_a_formula_needs():
    with pytest.raises(TypeError, match="DataFrame"):
        HazardLasso(formula="x0").fit(X, Y)
    with pytest.raises(TypeError, match="DataFrame"):
        HazardLasso().fit(FRAME, Y).predict(CODED)
    with pytest.raises(ValueError, match="discrete-time models"):
        AalenRidge(formula="tv(paid)").fit(FRAME, Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (HazardLasso, "a:b:C(k)"),
        (HazardLasso, "bs(x, df=500):bs(k, df=500)"),
        (HazardLasso, "*".join(f"I(x + {k})" for k in range(24))),
        (HazardLasso, "(.)**12"),
        (HazardRegression, "tv(a)"),
        (AalenRidge, None),
    ],
)
def test_too_many_columns_are_refused_before_they_are_made(model, formula):
    k = np.arange(50_000) % 1000
    X = pd.DataFrame({"a": pd.Categorical(k), "b": pd.Categorical(k[::-1]), "k": k, "x": k / 7})
    with pytest.raises(ValueError, match=r"past the limit|too large"):
        model(formula=formula).fit(X, make_target(k % 9 + 1, k % 2))


def test_a_prediction_counts_the_columns_that_the_formula_makes(monkeypatch):
    frame, y = pd.DataFrame({"x": np.arange(100.0)}), make_target([1, 2] * 50, [1, 0] * 50)
    model = HazardLasso(formula="poly(x, 8)", alpha=0.1).fit(frame, y)
    monkeypatch.setattr("dsurv.data.checks.MAX_OUTPUT", 500)
    with pytest.raises(ValueError, match="once it is coded"):
        model.predict(frame)
