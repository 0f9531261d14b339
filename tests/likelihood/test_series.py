"""Long spells are swept by a series, which must give what the plain sweep gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import LINKS, loss_and_gradient
from scipy import sparse

import dsurv
from dsurv import HazardBoosting, HazardLasso, HazardRegression, PerPeriod, PSpline
from dsurv._core.likelihood import cells
from dsurv._core.likelihood.loss import Loss
from dsurv.spec.splines import b_splines

LOW = {"logit": -7.0, "cloglog": -7.0, "probit": -3.2}  # about one event in a thousand days


@pytest.mark.parametrize("link", LINKS)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(150, 300),
    q=st.integers(150, 400),
    spread=st.sampled_from([0.0, 0.3, 1.0, 4.0]),
    shift=st.sampled_from([-30.0, -3.0, 0.0, 3.0, 6.0]),
    spikes=st.sampled_from([0.0, 0.02, 0.5]),
    enters_late=st.booleans(),
    apart=st.sampled_from([0.0, 0.0, 200.0, -1000.0, 1000.0]),
)
def test_matches_every_cell(link, seed, n, q, spread, shift, spikes, enters_late, apart):
    rng, t = np.random.default_rng(seed), np.arange(q)
    stop = np.sort(rng.integers(1, q + 1, n))
    first = (stop * rng.random(n) * rng.integers(2, size=n) * enters_late).astype(np.intp)
    weight, event = rng.uniform(0.1, 3, n), rng.random(n) < 0.5
    baseline = LOW[link] + shift + np.sin(t / 20) / 2 + 5 * (rng.random(q) < spikes)
    eta = rng.normal(0, spread, n)
    loss = Loss(cells.Cells(first, stop, weight, weight * event, np.empty((q, 0)), link))
    value, by_period, (by_row,) = loss.gradients(baseline + apart, eta[None] - apart)
    at_risk = weight[:, None] * (first[:, None] <= t) * (t < stop[:, None])
    failed = event[:, None] & (t == stop[:, None] - 1)
    losses, gradients = at_risk * loss_and_gradient(link, baseline + eta[:, None], failed)
    assert_allclose(
        [value, loss.value(baseline + apart, eta[None] - apart)], losses.sum(), rtol=1e-10
    )
    assert_allclose(by_period, gradients.sum(axis=0), rtol=1e-9, atol=1e-10)
    assert_allclose(by_row, gradients.sum(axis=1), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    "kind", ["logit", "cloglog", 2, 3, 5, pytest.param(9, marks=pytest.mark.slow)]
)
@given(
    seed=st.integers(0, 10**6),
    spread=st.sampled_from([0.0, 0.3, 1.0, 3.0]),
    shift=st.sampled_from([-30.0, -2.0, 0.0, 2.0]),
    spikes=st.sampled_from([0.0, 0.02, 0.5]),
    enters_late=st.booleans(),
    apart=st.sampled_from([0.0, 0.0, 200.0, -1000.0, 1000.0]),
)
def test_layers_match_every_cell(kind, seed, spread, shift, spikes, enters_late, apart):
    """A link has effects that vary as cubic splines, and a number is one of causes."""
    rng, n, q = np.random.default_rng(seed), 1200, 700 if kind == 9 else 400
    link, n_causes, t = (
        ("logit", kind, np.arange(q)) if isinstance(kind, int) else (kind, 1, np.arange(q))
    )
    stop = np.sort(q - rng.integers(q, size=n) // rng.integers(1, 9, n))
    first = (stop * rng.random(n) * (rng.random(n) < 0.1) * enters_late).astype(np.intp)
    weight, cause = rng.uniform(0.1, 3, n), rng.integers(n_causes, size=n)
    event = rng.random(n) < rng.choice([0.02, 0.5])
    splines = b_splines(t / (q - 1), 6, 3).toarray()
    profiles = np.ascontiguousarray(splines[:, : 6 * (n_causes == 1)])
    baseline = shift - 7 - np.log(n_causes) + 5 * (rng.random((n_causes, q)) < spikes)
    baseline += np.sin(t / 20 + np.arange(n_causes)[:, None]) / 2
    eta = rng.normal(0, spread, (n_causes + profiles.shape[1], n))
    pieces = t, np.array([1, 2]) * (q - 1) / 3
    loss = Loss(
        cells.Cells(
            first, stop, weight, weight * event, profiles, link, False, cause, n_causes, 1, pieces
        )
    )
    moved = eta - apart * (np.arange(len(eta)) < n_causes)[:, None]
    value, by_period, by_row = loss.gradients(baseline.ravel() + apart, moved)
    at_risk = weight[:, None] * (first[:, None] <= t) * (t < stop[:, None])
    failed = event[:, None] & (t == stop[:, None] - 1)
    predictor = baseline[:, None] + eta[:n_causes, :, None] + eta[n_causes:].T @ profiles.T
    if n_causes == 1:
        losses, gradients = at_risk * loss_and_gradient(link, predictor, failed[None])
    else:
        failed = failed & (cause == np.arange(n_causes)[:, None])[..., None]
        total = np.exp(predictor).sum(axis=0)
        losses = at_risk * (np.log1p(total) - (predictor * failed).sum(axis=0))
        gradients = at_risk * (np.exp(predictor) / (1 + total) - failed)
    assert_allclose([value, loss.value(baseline.ravel() + apart, moved)], losses.sum(), rtol=1e-9)
    assert_allclose(by_period, gradients.sum(axis=1).ravel(), rtol=1e-8, atol=1e-8)
    expected = np.vstack([gradients.sum(axis=2), (gradients[0] @ profiles).T])
    assert_allclose(by_row, expected, rtol=1e-8, atol=1e-8)


def daily(seed, n=1200, q=300, *, enters_late=False):
    """With a spike on the first day and on each hundredth, and one subject far out."""
    rng, t = np.random.default_rng(seed), np.arange(q)
    X = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x")
    X.iloc[0, 0], group = 9.0, rng.integers(60, size=n)
    eta = 0.7 * X.x0 - 0.4 * X.x1 + 0.6 * rng.normal(size=60)[group]
    fails = rng.random((n, q)) < np.exp(eta.to_numpy()[:, None] - 6.5 + 3 * (t % 100 == 0))
    time = np.minimum(
        np.where(fails.any(axis=1), fails.argmax(axis=1) + 1, q), rng.integers(50, 3 * q, n)
    )
    entry = np.floor(time * rng.random(n) * rng.integers(2, size=n) * enters_late)
    y = dsurv.make_target(time, fails[np.arange(n), time - 1], entry=entry)
    return X, y, group, rng.uniform(0.5, 2, n)


def both_ways(monkeypatch, fit):
    by_series = fit()
    monkeypatch.setattr(cells, "SPELL_COST", 10**9)
    plain = fit()
    assert not all(map(np.array_equal, by_series, plain, strict=True))  # the series was used
    for found, expected in zip(by_series, plain, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("enters_late", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"baseline": PSpline()},
        {"baseline": PerPeriod()},
        {"cluster": "group"},
        {"weight_type": "sampling"},
        {"frailty": "group", "frailty_at": "origin"},
        {"frailty": "group", "frailty_at": "origin", "robust": True},
    ],
    ids=str,
)
def test_regression_is_the_same(monkeypatch, link, enters_late, settings):
    X, y, group, weight = daily(0, enters_late=enters_late)
    X = X.assign(group=group) if "group" in settings.values() else X

    def fit():
        model = HazardRegression(link=link, **settings)
        model.fit(X, y, weight if "weight_type" in settings else None)
        return model.coef_, model.summary()["std_error"], model.predict_survival(X[:20]), model.aic_

    both_ways(monkeypatch, fit)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "model",
    [
        HazardLasso(),
        HazardLasso(alpha="cv", cv=3, n_alphas=10, refit=False, tol=1e-8),
        HazardBoosting(cv=3),
        HazardBoosting(n_estimators=100, baseline=PSpline(), refit=True),
    ],
    ids=str,
)
def test_selection_is_the_same(monkeypatch, link, model):
    X, y, _, weight = daily(1, enters_late=True)

    def fit():
        model.set_params(link=link).fit(X, y, weight)
        return model.coef_, model.predict_survival(X[:20])

    both_ways(monkeypatch, fit)


def with_causes(y, n_causes):
    cause = np.random.default_rng(0).integers(1, n_causes + 1, len(y)) * y["event"]
    return dsurv.make_target(y["time"], y["event"], entry=y["entry"], cause=cause)


@pytest.mark.slow
@pytest.mark.parametrize("enters_late", [False, True])
@pytest.mark.parametrize(
    ("n_causes", "model"),
    [
        (2, HazardRegression()),
        (3, HazardRegression(cluster="group", baseline=PSpline())),
        (2, HazardRegression(baseline=PerPeriod())),
        (2, HazardLasso()),
        (3, HazardLasso(alpha="bic", across_causes=True, n_alphas=10, tol=1e-8)),
        (2, HazardBoosting(n_estimators=50)),
        (1, HazardRegression(formula="x0 + tv(x1) + tv(x2, n_basis=5)")),
        (1, HazardRegression(formula="x0 + tv(x1)", link="cloglog", cluster="group")),
        (1, HazardRegression(formula="x0 + tv(x1, df=3)", baseline=PerPeriod(penalty=0.01))),
        (1, HazardRegression(formula="x0 + tv(x1, df=3)", frailty="group", frailty_at="origin")),
        (2, HazardRegression(formula="x0 + tv(x1, df=3)")),
        (2, HazardRegression(formula="x0 + tv(x1, df=3)", baseline=PSpline(df=5), cluster="group")),
        (2, HazardLasso(formula="x0 + tv(x1)")),
        (1, HazardLasso(formula="x0 + tv(x0) + tv(x1)")),
        (1, HazardBoosting(formula="x0 + tv(x0) + tv(x1)", n_estimators=50, baseline=PSpline())),
    ],
    ids=str,
)
def test_causes_and_varying_effects_are_the_same(monkeypatch, n_causes, model, enters_late):
    X, y, group, _ = daily(5, 2000, 500, enters_late=enters_late)
    group = np.arange(2000) // 4 if model.frailty else group  # large ones would have lost members
    X = X.assign(group=group) if "group" in model.get_params().values() else X
    y = with_causes(y, n_causes) if n_causes > 1 else y
    monkeypatch.setattr(cells, "SPELL_COST", 10)  # so that the longest series is taken too

    def fit():
        model.fit(X, y)
        errors = [model.summary()["std_error"]] if isinstance(model, HazardRegression) else []
        return model.coef_, model.predict_survival(X[:20]), *errors

    both_ways(monkeypatch, fit)


@pytest.mark.parametrize("link", LINKS)
def test_very_rare_events_are_the_same(monkeypatch, link):
    X, y, *_ = daily(4)
    weight = np.where(y["event"], 1, 30_000)  # about one event in ten million periods

    def fit():
        model = HazardRegression(link=link, weight_type="frequency").fit(X, y, weight)
        return model.coef_, model.summary()["std_error"], model.baseline_

    both_ways(monkeypatch, fit)


@pytest.mark.parametrize("density", [0.05, 0.5])
def test_a_sparse_path_is_the_same(monkeypatch, density):
    X, y, *_ = daily(2)
    X = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < density))
    both_ways(monkeypatch, lambda: [dsurv.lasso_path(X, y, n_alphas=10, tol=1e-8).coefs])


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr("dsurv.solvers.likelihood.problem.count_threads", lambda n_jobs: n_jobs)
    X, y, _, weight = daily(3, 30_000, 150)
    one, three = (HazardRegression(n_jobs=count).fit(X, y, weight) for count in (1, 3))
    assert np.array_equal(one.covariance_, three.covariance_)


@pytest.mark.slow
@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_sweep_in_several_rounds_is_the_sum_of_its_parts(n_threads):
    """So many plain cells are swept in rounds, to let Ctrl-C through. A tenth of them are not."""
    rng, n, q = np.random.default_rng(0), 60_000, 1000
    stop, event = np.sort(rng.integers(q // 2, q + 1, n)), 1.0 * (rng.random(n) < 0.5)
    eta, baseline = rng.normal(0, 3, (1, n)), np.linspace(-4, -3, q)

    def sweep(rows):
        spells = 0 * stop[rows], stop[rows], np.ones(n)[rows], event[rows], np.empty((q, 0))
        loss = Loss(cells.Cells(*spells, "probit", n_threads=n_threads))
        return loss.gradients(baseline, eta[:, rows])

    value, by_period, by_row = sweep(slice(None))
    values, periods, rows = zip(
        *(sweep(slice(k, k + 6000)) for k in range(0, n, 6000)), strict=True
    )
    assert_allclose(value, sum(values), rtol=1e-12)
    assert_allclose(by_period, sum(periods), rtol=1e-10)
    assert_allclose(by_row, np.hstack(rows), rtol=1e-10)
