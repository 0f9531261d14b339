"""A sparse X gives the fit of its dense copy, and stays sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from problems import random_problem
from scipy import sparse
from sklearn.base import clone

import dsurv
from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression, PerPeriod
from dsurv._core.likelihood.indicators import as_indicators

MODELS = [
    HazardRegression(prior_scale=1.0, robust=True),
    HazardLasso(),
    HazardLasso(alpha="cv", cv=3, n_alphas=8, baseline=PerPeriod(1.0), tol=1e-7),
    HazardLasso(alpha=0.003, groups=np.arange(24) % 9, refit=False, tol=1e-7),
    HazardLasso(alpha=0.003, groups=np.arange(24) % 9, standardize=False, tol=1e-7),
    HazardBoosting(cv=3, groups=np.arange(24) % 9),
    HazardBoosting(n_estimators="probe"),
    AalenRidge(),
    AalenRidge(alpha="cv", cv=3),
]


def problem(seed, n=700, p=24, density=0.04):
    """Also with an empty column, a constant one, and a full one far from zero."""
    X, y, weight = random_problem(seed, n, p)
    rng = np.random.default_rng(seed)
    X[:, 1:] *= rng.random((n, p - 1)) < density
    X[:, 0] += 1e6
    X[:, -2:] = 0, 3
    return X, y, weight * (rng.random(n) < 0.9)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("density", [0.04, 0.4])
@pytest.mark.parametrize("has_causes", [False, True])
def test_the_fit_is_that_of_the_dense_copy(model, density, has_causes):
    X, y, weight = problem(0, density=density)
    if has_causes and not isinstance(model, AalenRidge):
        y = dsurv.make_target(y["time"], y["event"], entry=y["entry"], cause=np.arange(len(y)) % 2)
    rows = sparse.csr_array(X)
    found, expected = clone(model).fit(rows, y, weight), clone(model).fit(X, y, weight)
    assert_allclose(found.coef_, expected.coef_, atol=2e-6)
    assert_allclose(
        found.summary().astype(float), expected.summary().astype(float), rtol=1e-3, atol=1e-5
    )
    # A column's origin is 1e6, so a score near zero is a difference of large numbers.
    assert_allclose(found.predict(rows), found.predict(X), atol=1e-9)
    for options in ({}, {"spells": y}):
        assert_allclose(
            found.predict_survival(rows, **options),
            expected.predict_survival(X, **options),
            atol=1e-5,
        )


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(8, 60),
    density=st.sampled_from([0.02, 0.2, 0.6]),
    frailty=st.booleans(),
)
def test_paths_agree_on_small_problems(seed, n, density, frailty):
    X, y, _ = problem(seed, n, 30, density)
    options = (
        {"frailty": np.arange(n) // 4, "frailty_sd": 0.5, "frailty_at": "origin"} if frailty else {}
    )
    found, expected = (
        dsurv.lasso_path(
            own,
            y,
            n_alphas=5,
            alpha_min_ratio=0.3,
            l1_ratio=0.9,
            tol=1e-8,
            baseline=PerPeriod(1.0),
            **options,
        )
        for own in (sparse.csc_array(X), X)
    )
    assert_allclose(found.alphas, expected.alphas, rtol=1e-4)
    assert_allclose(found.deviances, expected.deviances, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("density", [0.03, 0.3])
def test_more_columns_in_play_than_a_gram_matrix_holds(density):
    X, y, _ = problem(1, 100, 4000, density)
    found, expected = (
        dsurv.lasso_path(own, y, alphas=[0.3], l1_ratio=0, tol=1e-6)
        for own in (sparse.csr_array(X), X)
    )
    assert np.count_nonzero(found.coefs) > 2500
    assert_allclose(found.coefs * found.scales, expected.coefs * found.scales, atol=1e-7)


@pytest.mark.parametrize(
    "kind",
    [sparse.coo_array, sparse.csc_matrix, sparse.lil_array, sparse.dok_array, sparse.bsr_array],
)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_any_format_and_type(kind, dtype):
    X, y, _ = problem(2, 100, 8, 0.3)
    X = (X[:, 1:] > 0).astype(dtype)
    assert_allclose(
        dsurv.boost_path(kind(X), y, n_estimators=30).coefs,
        dsurv.boost_path(X, y, n_estimators=30).coefs,
        atol=1e-12,
    )


def test_repeated_and_unsorted_entries_add_up_and_stay_as_they_were():
    _, y, _ = random_problem(0, 4, entry=False)
    X = sparse.csr_array(([1.0, 2, 3, 0, 5], [1, 0, 1, 0, 1], [0, 3, 4, 4, 5]), (4, 2))
    model = HazardLasso(alpha=1e-3).fit(X, y)
    assert_array_equal(X.indices, [1, 0, 1, 0, 1])
    assert_allclose(model.coef_, clone(model).fit(X.toarray(), y).coef_, atol=1e-6)


def test_a_missing_value_is_named():
    X, y, _ = problem(0, 50)
    X[[7, 9], [5, 3]] = np.nan
    with pytest.raises(ValueError, match="column 3, 5, first in row 9"):
        HazardLasso().fit(sparse.csc_array(X), y)


@pytest.mark.slow
@pytest.mark.parametrize("model", [HazardLasso(), HazardBoosting(n_estimators=20)], ids=str)
def test_a_matrix_of_80_gigabytes_if_dense(model):
    rng, n = np.random.default_rng(0), 100_000
    X = sparse.csr_array(
        (np.ones(3 * n), (np.arange(n).repeat(3), rng.zipf(1.2, 3 * n) % n)), (n, n)
    )
    y = dsurv.simulate.discrete_hazard(
        X[:, [1]].toarray(), [1.0], np.full(5, -2.0), random_state=0
    ).y
    tracemalloc.start()
    model.fit(X, y).predict_survival(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.argmax(model.coef_) == 1
    assert peak < 3e8


@pytest.mark.parametrize("layout", [sparse.coo_matrix, sparse.csc_array, sparse.csr_matrix])
def test_plots_and_generators_take_any_sparse_format(layout):
    draw = dsurv.simulate.design(200, [1, -1], covariates="binary", random_state=0)
    model = HazardRegression().fit(draw.X, draw.y)
    for use in (
        lambda X: dsurv.plot.survival(model, X, ax=Figure().add_subplot()).lines[0].get_ydata(),
        lambda X: dsurv.simulate.from_model(model, X, random_state=0).y["time"],
        lambda X: dsurv.simulate.from_model(model, X, n=50, random_state=0).y["time"],
        lambda X: dsurv.simulate.design(50, [1], data=X, random_state=0).y["time"],
        lambda X: dsurv.simulate.design(50, [1], data=X, change=0.5, random_state=0).X,
    ):
        assert_allclose(use(layout(draw.X)), use(draw.X))


def with_wide_factor(seed, n=1500, n_levels=90):
    """Levels of very different sizes, some of a single row, and some rows without weight."""
    rng = np.random.default_rng(seed)
    level = np.minimum(rng.geometric(3 / n_levels, n), n_levels) - 1
    level[level == 0] = rng.choice([0, 1], p=[0.1, 0.9], size=np.count_nonzero(level == 0))
    X = pd.DataFrame({"x": rng.normal(size=n), "site": pd.Categorical(level)})
    eta = 0.6 * X.x + rng.normal(size=n_levels)[level]
    y = dsurv.simulate.discrete_hazard(np.c_[eta], [1], np.full(6, -1.5), random_state=rng).y
    return X, y, rng.integers(4, size=n)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "model",
    [
        HazardRegression(prior_scale=1.0, robust=True),
        HazardRegression(prior_scale=1.0, formula="x + C(site, contr.SAS)"),
        HazardLasso(),
        HazardLasso(alpha="cv", cv=3, n_alphas=6, refit=False, tol=1e-8),
        HazardLasso(alpha=0.0002, standardize=False, refit=False, tol=1e-8),
        HazardBoosting(cv=3, n_estimators=150, baseline=dsurv.PSpline()),
    ],
    ids=str,
)
def test_a_wide_factor_is_kept_sparse_and_fits_as_its_dense_columns(monkeypatch, model, seed):
    X, y, weight = with_wide_factor(seed)
    found = clone(model).fit(X, y, weight)
    seen = pd.concat([X[weight > 0]] * 2)
    assert sparse.issparse(found.fit_.encoder.transform(seen))
    survival = found.predict_survival(seen)
    monkeypatch.setattr("dsurv.terms.formula._SPARSE_SHARE", 0.0)
    expected = clone(model).fit(X, y, weight)
    assert np.count_nonzero(expected.coef_) > 50
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)
    assert_allclose(survival, expected.predict_survival(seen), atol=1e-6)
    assert_allclose(
        found.summary().astype(float), expected.summary().astype(float), rtol=1e-4, atol=1e-5
    )
    for name in {"cv_risk_", "criterion_"} & set(dir(expected)):
        if getattr(expected, name, None) is not None:
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6)


@given(
    seed=st.integers(0, 10**6),
    has_reference=st.booleans(),
    rotate=st.booleans(),
    n_held=st.sampled_from([0, 20]),
)
def test_indicators_are_orthonormal_and_span_the_levels(seed, has_reference, rotate, n_held):
    rng = np.random.default_rng(seed)
    level = rng.integers(1 - has_reference, 13, 30 + n_held)
    X, weight = 1.0 * (level[:, None] == np.arange(1, 13)), rng.dirichlet(np.ones(30))
    factor = as_indicators(sparse.csc_array(X), weight, rotate)
    Z = (factor.lifted.toarray() - factor.lifts)[:30]
    assert_allclose(weight @ Z, 0, atol=1e-12)
    standardised = (X[:30] - weight @ X[:30]) / np.where(factor.scale, factor.scale, 1)
    assert_allclose(standardised @ factor.rotation.T, Z, atol=1e-9)
    if rotate:
        gram = Z.T * weight @ Z
        assert_allclose(gram, np.diag(Z.any(axis=0) * 1.0), atol=1e-9)
        assert factor.rank == len(set(level[:30])) - 1 == round(gram.trace())
        assert factor.lifted.nnz <= 2 * len(level) + 12 * n_held
