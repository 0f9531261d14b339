import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import LINKS, expand, violations
from problems import random_problem
from scipy.special import comb

import dsurv
from dsurv import HazardLasso, PerPeriod, PSpline, lasso_path

SPLINE = PSpline(n_basis=6, penalty=5)
BASELINES = [SPLINE, PSpline(n_basis=9, degree=2, order=1, penalty=1), PerPeriod(), PerPeriod(0.3)]


@pytest.mark.slow
@pytest.mark.parametrize("link", LINKS)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(15, 150),
    p=st.integers(1, 40),
    baseline=st.sampled_from(BASELINES),
    l1_ratio=st.sampled_from([1.0, 1.0, 0.5, 0.05]),
    correlation=st.sampled_from([0.0, 0.5, 0.99]),
    grouped=st.booleans(),
    standardize=st.booleans(),
)
def test_optimality(link, seed, n, p, baseline, l1_ratio, correlation, grouped, standardize):
    X, y, weight = random_problem(seed, n, p, link=link, correlation=correlation)
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, p // 3 + 1, p) if grouped else np.arange(p)
    factors = rng.choice([0.5, 1, 1, 3], p)
    settings = {
        "baseline": baseline,
        "link": link,
        "l1_ratio": l1_ratio,
        "groups": labels,
        "penalty_factor": factors[labels],
        "standardize": standardize,
    }
    path = lasso_path(X, y, n_alphas=25, sample_weight=weight, weight_type="frequency", **settings)
    assert violations(expand(X, y, weight), path, **settings).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "n_periods", "settings"),
    [
        (40, 200, 8, {"alphas": [1e-4]}),
        (60, 600, 8, {}),
        (60, 300, 8, {"groups": np.arange(300) // 4}),
        (3000, 130, 12, {"n_alphas": 10, "link": "cloglog"}),  # several blocks of rows
        (1200, 3, 300, {"n_alphas": 10, "baseline": PerPeriod(0.1)}),
        (30, 2600, 5, {"n_alphas": 8, "l1_ratio": 0.0}),  # too wide for a Gram matrix
        (30, 2600, 5, {"n_alphas": 8, "l1_ratio": 0.002, "groups": np.arange(2600) // 2}),
    ],
)
def test_optimality_on_awkward_shapes(n, p, n_periods, settings):
    X, y, weight = random_problem(1, n, p, n_periods)
    settings = {"baseline": SPLINE} | settings
    path = lasso_path(X, y, sample_weight=weight, weight_type="frequency", **settings)
    problem = {name: value for name, value in settings.items() if "alphas" not in name}
    assert violations(expand(X, y, weight), path, **problem).max() < 1e-3


def test_the_path_starts_where_the_first_penalised_column_enters():
    X, y, _ = random_problem(2)
    settings = {"baseline": SPLINE, "penalty_factor": [0, 1, 1, 1, np.inf, 1]}
    path = lasso_path(X, y, **settings)
    below = lasso_path(X, y, alphas=path.alphas[0] * 0.999, **settings)
    assert np.flatnonzero(path.coefs[0]).tolist() == [0]
    assert np.count_nonzero(below.coefs) == 2
    assert not path.coefs[:, 4].any()
    assert path.alphas[-1] / path.alphas[0] == pytest.approx(0.01)
    assert violations(expand(X, y), path, **settings).max() < 1e-3


def test_alphas_come_back_in_the_order_given():
    X, y, _ = random_problem(3)
    alphas = [0.01, 0.05, 0.001, 0.01, 10.0]
    path = lasso_path(X, y, alphas=alphas, baseline=SPLINE)
    assert path.alphas.tolist() == alphas
    assert violations(expand(X, y), path, baseline=SPLINE).max() < 1e-3


def test_a_factors_coding_does_not_matter():
    X, y, _ = random_problem(4, n=200)
    dummies = np.eye(4)[np.digitize(X[:, 0], np.quantile(X[:, 0], [0.2, 0.5, 0.7]))]
    risks = []
    for coded in (dummies[:, 1:], dummies[:, :-1], dummies):
        design = np.hstack([X[:, 1:], coded])
        groups = [*range(5), *["factor"] * coded.shape[1]]
        model = HazardLasso(alpha=0.02, refit=False, groups=groups, tol=1e-8).fit(design, y)
        assert model.coef_[5:].any()
        risks.append(model.predict_hazard(design))
    assert_allclose(risks[1], risks[0], atol=1e-7)
    assert_allclose(risks[2], risks[0], atol=1e-7)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_criteria_are_those_of_the_refits(link, criterion):
    X, y, weight = random_problem(5, n=120, link=link)
    model = HazardLasso(
        alpha=criterion, link=link, baseline=SPLINE, n_alphas=12, weight_type="frequency"
    )
    model.fit(X, y, weight)
    table, expected = expand(X, y, weight), []
    for coef in model.path_.coefs:
        _, deviance, df = oracle.refit(table, np.flatnonzero(coef), SPLINE, link)
        extra = 2 * np.log(comb(6, np.count_nonzero(coef))) * (criterion == "ebic")
        expected.append(
            deviance + df * (2 if criterion == "aic" else np.log(table.n_cells)) + extra
        )
    assert_allclose(model.criterion_, expected, atol=0.02)
    support = np.flatnonzero(model.path_.coefs[np.argmin(expected)])
    assert np.array_equal(np.flatnonzero(model.coef_), support)
    assert_allclose(model.coef_[support], oracle.refit(table, support, SPLINE, link)[0], atol=1e-6)


@pytest.mark.parametrize("baseline", [SPLINE, PerPeriod(0.5)])
def test_df_without_a_refit_is_the_trace_of_the_hat_matrix(baseline):
    X, y, _ = random_problem(6, n=150)
    groups, table = [0, 1, 0, 2, 2, 2], expand(X, y)
    model = HazardLasso(
        alpha="aic", refit=False, baseline=baseline, groups=groups, l1_ratio=0.7, n_alphas=8
    ).fit(X, y)
    B, K = oracle.basis_and_penalty(baseline, table.n_periods)
    path = model.path_
    for k, (alpha, coef) in enumerate(zip(path.alphas, path.coefs, strict=True)):
        design, penalty = B[table.period], 2 * K
        for columns in oracle.group_columns(groups, 6):
            Z, R = oracle.orthonormal(table, columns)
            if length := np.linalg.norm(b := R @ coef[columns]):
                eye = np.eye(len(b))
                bend = (
                    0.3 * eye + 0.7 * np.sqrt(len(b)) * (eye - np.outer(b, b) / length**2) / length
                )
                design, penalty = np.hstack([design, Z]), np.pad(penalty, (0, len(b)))
                penalty[-len(b) :, -len(b) :] = table.n_cells * alpha * bend
        eta = path.baselines[k][table.period] + table.X @ coef
        H = oracle.information(table, design, eta, "logit")
        df = np.trace(np.linalg.solve(H + penalty, H))
        assert (model.criterion_[k] - path.deviances[k]) / 2 == pytest.approx(df, abs=1e-4)


@pytest.mark.parametrize("refit", [False, True])
def test_cross_validation_scores_held_out_cells(refit):
    X, y, weight = random_problem(7, n=200, entry=False)
    folds = [(np.flatnonzero(np.arange(200) % 3 != k), np.arange(k, 200, 3)) for k in range(3)]
    settings = {"baseline": SPLINE, "refit": refit}
    model = HazardLasso(alpha="cv", cv=folds, n_alphas=6, **settings).fit(X, y, weight)
    totals = np.zeros(6)
    for train, test in folds:
        table = expand(X[test], y[test], weight[test])
        for k, alpha in enumerate(model.path_.alphas):
            fold = HazardLasso(alpha=alpha, **settings).fit(X[train], y[train], weight[train])
            totals[k] += table.n_cells * oracle.mean_loss(table, fold.coef_, fold.baseline_)
    assert_allclose(model.criterion_, totals / expand(X, y, weight).n_cells, rtol=1e-3)
    assert model.alpha_ == model.path_.alphas[np.argmin(model.criterion_)]


def test_the_refit_is_finite_under_separation():
    y = dsurv.make_target(np.repeat([1, 4], 20), np.repeat([1, 0], 20))
    X = (np.repeat([1.0, 0.0], 20) + np.linspace(0, 0.1, 40))[:, None]
    model = HazardLasso(baseline=SPLINE).fit(X, y)
    assert_allclose(model.coef_, oracle.refit(expand(X, y), [0], SPLINE)[0], rtol=1e-3)
    assert 3 < model.coef_[0] < 30


def test_a_small_clear_effect_beside_a_huge_one_is_found():
    X = np.random.default_rng(0).normal(size=(400_000, 3))
    y = dsurv.simulate.discrete_hazard(X, [4, 0.03, 0], [0.0], random_state=1).y
    assert np.flatnonzero(HazardLasso().fit(X, y).coef_).tolist() == [0, 1]


def test_df_sets_the_smoothness():
    X, y, _ = random_problem(8, n=2000, n_periods=20)
    found = []
    for df in (2, 4, 7):
        model = HazardLasso(alpha="aic", n_alphas=1, baseline=PSpline(df=df)).fit(X[:, :0], y)
        found.append((model.criterion_[0] - model.deviance_) / 2)
    # tr(S) lies between the two of a line and tr(2S - S'S).
    assert found[0] == pytest.approx(2, abs=0.01)
    assert 3 < found[1] < 4
    assert 5.5 < found[2] < 7
