"""The search, the other penalties, deselection, probing, stability, and debiased intervals."""

from itertools import product

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import random_problem, split_spells
from scipy import linalg, optimize, special

import dsurv
from dsurv import HazardBoosting, HazardLasso, HazardRegression, PerPeriod, PSpline, simulate
from dsurv.solvers.selection.stability import false_selection_bound

BASELINE = PSpline(5, penalty=2)


def posterior(table, columns, p):
    """-2 log of a set's posterior at its best scale, by Laplace on the expanded table."""
    B, K = oracle.basis_and_penalty(BASELINE, table.n_periods)
    Z = table.centred()[:, columns]
    Z = Z / np.sqrt(np.average(Z**2, axis=0, weights=table.weight))
    design, m, k = np.hstack([B[table.period], Z]), len(K), len(columns)

    def value(log_scale):
        P, theta = np.diag(np.repeat([0, np.exp(-2 * log_scale)], [m, k])), np.zeros(m + k)
        P[:m, :m] = 2 * K
        for _ in range(8):
            loss, slope = oracle.loss_and_gradient("logit", design @ theta, table.event)
            H = oracle.information(table, design, design @ theta, "logit") + P
            theta = theta - np.linalg.solve(H, design.T @ (table.weight * slope) + P @ theta)
        occam = 2 * k * log_scale - np.linalg.slogdet(np.linalg.inv(H)[m:, m:])[1]
        scale_prior = 0.09 * np.exp(-2 * log_scale) + 2 * log_scale
        return 2 * table.weight @ loss + theta @ P @ theta + occam + scale_prior

    best = optimize.minimize_scalar(value, bounds=(-2, np.log(2.5)), options={"xatol": 0.01})
    return best.fun + 2 * np.log(special.comb(p, min(k, p // 2))), np.exp(best.x)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_best_of_all_subsets(seed):
    X, y, weight = random_problem(seed, n=100, p=5, correlation=0.6)
    table, model = (
        oracle.expand(X, y, weight),
        HazardLasso(baseline=BASELINE, weight_type="frequency").fit(X, y, weight),
    )
    every = {
        kept: posterior(table, np.flatnonzero(kept), 5) for kept in product([False, True], repeat=5)
    }
    value, scale = every[tuple(model.coef_ != 0)]
    assert value < min(own for own, _ in every.values()) + 0.1
    assert model.prior_scale_ == pytest.approx(scale, rel=0.05)
    expected = oracle.refit(
        table, np.flatnonzero(model.coef_), BASELINE, prior_scale=model.prior_scale_
    )
    assert_allclose(model.coef_[model.coef_ != 0], expected[0], atol=1e-5)


def test_the_default_beats_bic_on_the_papers_design():
    errors = []
    for seed in range(60):
        draw = simulate.bere_design(p=100, covariates="continuous", random_state=seed)
        fits = [HazardLasso(alpha=alpha).fit(draw.X, draw.y).coef_ for alpha in ("auto", "bic")]
        errors.append(
            [(np.sum((coef - draw.coef) ** 2), np.count_nonzero(coef[5:])) for coef in fits]
        )
    default, bic = np.mean(errors, axis=0)
    assert (default < 0.7 * bic).all()


def test_the_search_keeps_forced_terms_and_bars_others():
    draw = simulate.design(400, [1, 1, 1], p=6, random_state=0)
    model = HazardLasso(penalty_factor=[1, np.inf, 1e6, 0, 1, 1]).fit(draw.X, draw.y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 3]


@given(seed=st.integers(0, 10**6), link=st.sampled_from(oracle.LINKS))
def test_the_mcp_is_stationary(seed, link):
    X, y, weight = random_problem(seed, link=link)
    path = dsurv.lasso_path(
        X,
        y,
        penalty="mcp",
        link=link,
        baseline=BASELINE,
        n_alphas=15,
        sample_weight=weight,
        weight_type="frequency",
    )
    table = oracle.expand(X, y, weight)
    bend = (
        dsurv.spec.links.get_link(link).information(np.average(table.event, weights=table.weight))
        / 3
    )
    for alpha, coef, baseline in zip(path.alphas, path.coefs, path.baselines, strict=True):
        residual = (
            table.weight
            * oracle.loss_and_gradient(link, baseline[table.period] + table.X @ coef, table.event)[
                1
            ]
        )
        b = coef * path.scales
        slope = (residual @ table.centred() / path.scales + b / 2.5**2) / table.n_cells
        pull = np.maximum(alpha - bend * np.abs(b), 0)
        assert (
            np.where(b, np.abs(slope + pull * np.sign(b)), np.abs(slope) - alpha) < 1e-3 * alpha
        ).all()


def test_the_adaptive_lasso_is_a_reweighted_one():
    X, y, _ = random_problem(0, p=10)
    table = oracle.expand(X, y)
    error = np.sqrt(table.event.var() / table.n_cells)
    first = dsurv.lasso_path(X, y, alphas=[error * np.sqrt(np.log(11) / 2)], tol=1e-8)
    with np.errstate(divide="ignore"):
        factors = 1 / np.abs(first.coefs[0] * first.scales)
    assert 2 < np.isfinite(factors).sum() < 10
    expected = dsurv.lasso_path(X, y, penalty_factor=factors, tol=1e-8)
    assert_allclose(
        dsurv.lasso_path(X, y, penalty="adaptive", tol=1e-8).coefs, expected.coefs, atol=1e-5
    )


def test_importance_and_deselection():
    X, y, _ = random_problem(1, n=200, p=12)
    full = HazardBoosting(n_estimators=200).fit(X, y)
    table, gains = oracle.expand(X, y), np.zeros(13)
    losses = [oracle.mean_loss(table, *full.path_.at(step)) for step in range(201)]
    np.add.at(gains, full.path_.learners, -np.diff(losses))
    assert_allclose(full.importances_, gains[:12] / gains[:12].sum(), atol=1e-12)
    kept = (full.importances_ >= 0.03).to_numpy()
    assert 0 < kept.sum() < np.count_nonzero(full.coef_)
    lean = HazardBoosting(n_estimators=200, deselect=0.03).fit(X, y)
    assert_allclose(lean.coef_[kept], HazardBoosting(n_estimators=200).fit(X[:, kept], y).coef_)
    assert not lean.coef_[~kept].any()
    ax = dsurv.plot.importance(lean, ax=Figure().subplots())
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)


def test_probing_stops_at_the_first_shuffled_copy():
    X, y, _ = random_problem(2, n=200, p=12)
    copies = X[np.random.default_rng(5).permutation(200)]
    learners = dsurv.boost_path(np.hstack([X, copies]), y, n_estimators=500).learners
    for data in ((X, y), split_spells(X, y, 0)[:2]):
        model = HazardBoosting(n_estimators="probe", random_state=5).fit(*data)
        assert model.n_estimators_ == np.argmax(learners >= 12) > 10


@pytest.mark.parametrize("estimator", [HazardLasso(n_alphas=30), HazardBoosting()], ids=str)
def test_stability_selection_finds_effects_and_keeps_its_bound(estimator):
    false = []
    for seed in range(10):
        draw = simulate.design(300, [1, -1, 1], p=40, correlation=0.3, random_state=seed)
        result = dsurv.stability_selection(estimator, draw.X, draw.y, n_pairs=15)
        assert result.selected[:3] == ["x0", "x1", "x2"]
        assert result.frequencies.sum() == pytest.approx(result.n_selected, abs=0.5)
        false.append(len(result.selected) - 3)
    assert np.mean(false) <= result.bound <= 1
    assert not hasattr(estimator, "coef_")
    threaded = dsurv.stability_selection(estimator.set_params(n_jobs=2), draw.X, draw.y, n_pairs=15)
    assert threaded.frequencies.equals(result.frequencies)
    ax = dsurv.plot.stability(result, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == result.frequencies.nlargest(20).tolist()


def test_the_bounds_by_hand():
    assert false_selection_bound(10, 100, 0.75, 50, False) == pytest.approx(100 / 100 / 0.5)
    assert false_selection_bound(10, 100, 0.75, 50, True) == pytest.approx(1 / (2 * 0.49))
    assert false_selection_bound(10, 100, 0.9, 50, True) == pytest.approx(4 * 0.11 / 1.02)
    with pytest.raises(ValueError, match="max_false must be at least"):
        dsurv.stability_selection(HazardLasso(), *random_problem(0)[:2], max_false=0.01)


def test_terms_keep_their_names():
    students = simulate.bere_cohort(random_state=0)
    y, formula = (
        dsurv.make_target(students.age, students.drank, entry=9),
        "income + gender + tv(other_drugs)",
    )
    names = ["income", "gender", "other_drugs", "tv(other_drugs)[trend]", "tv(other_drugs)"]
    model = HazardBoosting(formula=formula, n_estimators="probe")
    assert model.fit(students, y).importances_.index.tolist() == names
    assert (
        dsurv.stability_selection(model, students, y, n_pairs=2).frequencies.index.tolist() == names
    )


@pytest.mark.parametrize("block", [700, 1])
def test_with_everything_selected_the_intervals_are_regressions(block, monkeypatch):
    monkeypatch.setattr("dsurv.solvers.selection.debiasing._BLOCK_GROUPS", block)
    X, y, weight = random_problem(3, n=200, p=3)
    frame = pd.DataFrame({"a": X[:, 0], "group": pd.qcut(X[:, 1], 3), "b": X[:, 2]})
    limits = HazardLasso(alpha=0, baseline=PerPeriod(), weight_type="frequency").debiased_intervals(
        frame, y, weight
    )
    expected = (
        HazardRegression(baseline=PerPeriod(), weight_type="frequency", prior_scale=2.5)
        .fit(frame, y, weight)
        .summary()
    )
    assert_allclose(limits, expected[["estimate", "lower", "upper"]], atol=1e-3)


def test_an_unselected_column_gets_a_newton_step():
    X, y, weight = random_problem(3, n=200, p=3)
    model = HazardLasso(
        alpha=0, baseline=BASELINE, weight_type="frequency", penalty_factor=[1, np.inf, 1]
    ).fit(X, y, weight)
    table, (B, K) = oracle.expand(X, y, weight), oracle.basis_and_penalty(BASELINE, 8)
    design, eta = (
        np.hstack([table.centred(), B[table.period]]),
        model.baseline_[table.period] + table.X @ model.coef_,
    )
    H = oracle.information(table, design, eta, "logit") + linalg.block_diag(
        np.diag((model.path_.scales / 2.5) ** 2), 2 * K
    )
    slope = design[:, 1] @ (table.weight * oracle.loss_and_gradient("logit", eta, table.event)[1])
    variance = np.linalg.inv(H)[1, 1]
    expected = -variance * slope + 1.959964 * np.sqrt(variance) * np.array([0, -1, 1])
    assert_allclose(model.debiased_intervals(X, y, weight).loc["x1"], expected, atol=1e-4)


@pytest.mark.slow
def test_debiased_intervals_cover():
    covered = []
    for seed in range(150):
        draw = simulate.design(300, [0.3, -0.3, 0.3, 0.8], p=30, correlation=0.5, random_state=seed)
        limits = HazardLasso().debiased_intervals(draw.X, draw.y)
        covered.append((limits["lower"] < draw.coef) & (draw.coef < limits["upper"]))
    assert 0.92 < np.mean(covered) < 0.97
    assert np.mean(covered, axis=0)[:4].mean() > 0.92
