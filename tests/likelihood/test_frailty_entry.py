"""A frailty under late entry and under sampling weights, against a grid and by simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import LINKS, expand, loss_and_gradient
from problems import split_spells
from scipy.special import expit, softmax
from scipy.stats import ks_2samp, norm
from sklearn.base import clone
from statsmodels.tools.numdiff import approx_fprime
from test_frailty import GRID, integrate

import dsurv
from dsurv import HazardBoosting, HazardLasso, HazardRegression, PerPeriod, make_target
from dsurv.models.inputs import read_data
from dsurv.solvers.likelihood.evaluation import mean_loss
from dsurv.solvers.likelihood.loss import make_loss

FLAT = np.full(8, -2.0)
ROUGH = np.array([-1.0, -3.0, -2.5, -0.8, -3.0, -2.5, -1.0, -2.0])
OPTIONS = {"frailty": "id", "baseline": PerPeriod()}
MODELS = [
    HazardRegression(**OPTIONS),
    HazardLasso(**OPTIONS),
    HazardBoosting(n_estimators=60, **OPTIONS),
]


def cohort(seed, n=1200, size=2, sd=1.2, link="logit", baseline=FLAT, whole=True):
    """Those who are left at entry: whole clusters, or else single members."""
    rng, ids, q = np.random.default_rng(seed), np.arange(n) // size, len(baseline)
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n)[ids], "id": ids})
    eta = 0.7 * frame["a"] - 0.5 * frame["b"] + sd * rng.normal(size=n)[ids]
    losses = loss_and_gradient(link, eta.to_numpy()[:, None] + baseline, True)[0]
    fails = rng.random((n, q)) < np.exp(-losses)
    time = np.where(fails.any(axis=1), fails.argmax(axis=1) + 1, q + 1)
    entry = rng.integers(0, q * 3 // 4, n) * (rng.random(n) < 0.8)
    seen = (time > entry).reshape(-1, size).all(axis=1)[ids] if whole else time > entry
    y = make_target(np.minimum(time[seen], q), time[seen] <= q, entry=entry[seen])
    return frame[seen].reset_index(drop=True), y


def conditional(columns, ids, y, link, point, weight=None, by_time=None):
    """The log-likelihood given survival to entry, and its slopes in (coef, baseline, sd)."""
    table = expand(columns, make_target(y["time"], y["event"]), weight)
    columns = table.X if by_time is None else table.X * by_time[table.period]
    design = np.hstack([columns, np.eye(table.n_periods)[table.period]])
    before = replace(table, weight=table.weight * (table.period < y["entry"][table.row]))
    whole, given = (
        integrate(own, np.asarray(ids), link, design @ point[:-1], point[-1])
        for own in (table, before)
    )
    return whole[0] - given[0], np.append((whole[1] - given[1]) @ design, whole[2] - given[2])


def estimates(model):
    return np.concatenate([model.coef_, model.baseline_, [model.frailty_sd_]])


@pytest.mark.slow
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("size", "baseline"), [(2, FLAT), (3, ROUGH), (12, FLAT)])
def test_regression_maximises_the_likelihood_given_survival_to_entry(link, size, baseline):
    baseline = baseline / 2 if link == "probit" else baseline  # for events in every period
    frame, y = cohort(size, 360, size, 0.9, link, baseline, whole=size < 12)
    weight = np.random.default_rng(0).integers(1, 3, len(y))
    model = HazardRegression(link=link, frailty_at="origin", **OPTIONS).fit(frame, y, weight)
    found = estimates(model)

    def exact(point):
        return conditional(frame[["a", "b"]], frame["id"], y, link, point, weight)

    likelihood, slope = exact(found)
    covariance = np.linalg.inv(-approx_fprime(found, lambda point: exact(point)[1]))
    errors = np.sqrt(np.diag(covariance))
    assert_allclose(covariance @ slope / errors, 0, atol=2e-3)
    assert model.log_likelihood_ == pytest.approx(likelihood, abs=2e-3)
    assert model.frailty_sd_error_ == pytest.approx(errors[-1], rel=0.01)


def test_slopes_by_row_and_held_out_losses_with_varying_effects():
    frame, y = cohort(0, 400)
    model = HazardRegression(formula="tv(a, n_basis=4, penalty=0) + b", **OPTIONS).fit(frame, y)
    problem, effects = model._problem(read_data(model, frame, y, None)), model.fit_.effects
    columns, by_time = model.fit_.encoder.transform(frame), effects.loadings(8)[effects.layers].T
    slope = conditional(columns, frame["id"], y, "logit", estimates(model), None, by_time)[1]
    assert_allclose(slope, 0, atol=1e-3)

    weight = (frame["id"] % 3 == 0).to_numpy() * 1.0
    likelihood, slope = conditional(
        columns, frame["id"], y, "logit", estimates(model), weight, by_time
    )
    spells, variance = problem.spells.reweighted(weight[problem.spells.rows]), model.frailty_sd_**2
    loss = mean_loss(problem, spells, model.coef_[None], model.baseline_[None], [variance])
    assert loss[0] * spells.n_cells == pytest.approx(-likelihood, abs=1e-3)
    rows, marginal = columns[spells.rows], make_loss(problem, spells, 1.0)
    by_row = marginal.gradients(model.baseline_, effects.eta(rows, model.coef_).T, variance)[2]
    assert_allclose(np.sum(by_row[effects.layers] * rows.T, axis=1), -slope[:5], atol=1e-3)


def test_the_lasso_meets_its_optimality_conditions():
    frame, y = cohort(1, 500)
    ids, table = frame.pop("id"), expand(frame, y)
    path = dsurv.lasso_path(frame, y, frailty=ids, baseline=PerPeriod(1e-9), n_alphas=4, tol=1e-6)
    for alpha, coef, baseline, sd in zip(
        path.alphas, path.coefs, path.baselines, path.frailty_sds, strict=True
    ):
        slope = conditional(frame, ids, y, "logit", np.concatenate([coef, baseline, [sd]]))[1]
        scaled = slope[:2] / path.scales / table.n_cells
        assert_allclose(scaled[coef != 0], alpha * np.sign(coef[coef != 0]), atol=1e-5)
        assert_allclose(slope[2:], 0, atol=0.02)


@pytest.mark.slow
def test_boosting_ends_at_the_maximum():
    frame, y = cohort(2, 600)
    boosted = HazardBoosting(n_estimators=3000, **OPTIONS).fit(frame, y)
    assert_allclose(estimates(boosted), estimates(clone(MODELS[0]).fit(frame, y)), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", [FLAT, ROUGH], ids=["flat", "rough"])
def test_estimates_are_unbiased_and_intervals_cover(baseline):
    found, errors = [], []
    for seed in range(60):
        model = clone(MODELS[0]).fit(*cohort(seed, 2000, baseline=baseline))
        found.append([*model.coef_, model.frailty_sd_])
        errors.append([*model.summary()["std_error"], model.frailty_sd_error_])
    misses = np.array(found) - [0.7, -0.5, 1.2]
    assert (np.abs(misses.mean(axis=0)) < 3 * misses.std(axis=0) / np.sqrt(60)).all()
    assert np.mean(np.abs(misses) < 1.96 * np.array(errors)) > 0.9


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_only_a_subjects_first_entry_counts(model):
    frame, y = cohort(3)
    expected = estimates(model.fit(frame, y))
    _, split, rows = split_spells(frame.to_numpy(), y, 0)
    order = np.random.default_rng(0).permutation(len(rows))
    assert_allclose(
        estimates(model.fit(frame.iloc[rows[order]], split[order])), expected, atol=1e-3
    )


def test_without_late_entry_the_readings_agree():
    frame, y = cohort(4)
    frame, y = frame[y["entry"] == 0], y[y["entry"] == 0]
    expected = estimates(HazardRegression(frailty_at="entry", **OPTIONS).fit(frame, y))
    _, split, rows = split_spells(frame.to_numpy(), y, 0)
    for X, outcome in [
        (frame, make_target(y["time"] + 9, y["event"], entry=9)),
        (frame.iloc[rows], split),
        (frame.iloc[rows], make_target(split["time"], split["event"], entry=split["entry"])),
    ]:
        assert_allclose(estimates(clone(MODELS[0]).fit(X, outcome)), expected, atol=1e-5)


def test_effects_and_predictions_know_that_entrants_are_survivors(tmp_path):
    frame, y = cohort(5, size=1)
    HazardRegression(frailty_sd=1.2, **OPTIONS).fit(frame, y).save(
        tmp_path / "model.dsurv", include_data=True
    )
    model, table = dsurv.load(tmp_path / "model.dsurv"), expand(frame, y)
    hazard = model.marginal().predict_hazard(frame, history=y)[table.row, table.period]
    likelihood = np.log(np.where(table.event, hazard, 1 - hazard)).sum()
    assert likelihood == pytest.approx(model.log_likelihood_, abs=1e-2)

    row = np.flatnonzero((y["entry"] == 4) & ~y["event"])[:1]
    eta = frame[["a", "b"]].to_numpy()[row] @ model.coef_ + model.baseline_ + 1.2 * GRID[:, None]
    joint = np.cumprod(expit(-eta), axis=1) * norm.pdf(GRID)[:, None]
    survival = model.marginal().predict_survival(frame.iloc[row], [6, 8], spells=y[row])
    assert_allclose(survival[0], joint[:, [5, 7]].sum(axis=0) / joint[:, 3].sum(), atol=1e-7)
    mode = model.cluster_effects_["estimate"].iloc[row[0]]
    assert mode == pytest.approx(1.2 * GRID[joint[:, -1].argmax()], abs=0.02)


def _unnamed_spells():
    frame, y = cohort(0)
    _, split, rows = split_spells(frame.to_numpy(), y, 0)
    return frame.iloc[rows], make_target(split["time"], split["event"], entry=split["entry"])


def _unnamed_stays():
    ids, start = np.arange(300) // 3, np.arange(300) % 3 * 6
    lengths = np.random.default_rng(0).geometric(0.3, 300)
    y = make_target(start + np.minimum(lengths, 4), lengths <= 4, entry=start)
    return pd.DataFrame({"id": ids}), y


def _recurrent():
    options = {"frailty_sd": 1.0, "recurrent": True, "late_entry": 0.5, "cluster_column": "id"}
    data = dsurv.simulate.design(300, [0.5], random_state=0, **options)
    return data.X, data.y


def _one_early_entrant():
    frame, y = cohort(0)
    entry = np.where(np.arange(len(y)) > 0, y["entry"] + 10, 0)
    return frame, make_target(y["time"] + 10, y["event"], entry=entry)


def _hospitals():
    frame, y = cohort(0, size=10, whole=False)
    return frame, make_target(y["time"], y["event"], entry=y["entry"], subject=np.arange(len(y)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (_unnamed_spells, "subject="),
        (_unnamed_stays, "subject="),
        (_recurrent, "Events recur"),
        (_one_early_entrant, "Few or none are at risk around period 1,"),
        (_hospitals, "lost members"),
    ],
)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_it_asks_where_the_data_cannot_tell(model, data, message):
    frame, y = data()
    with pytest.raises(ValueError, match=message):
        model.fit(frame, y)
    for reading in ("origin", "entry"):
        fitted = clone(model).set_params(frailty_at=reading).fit(frame, y)
        assert np.isfinite(fitted.predict_survival(frame)).all()


@pytest.mark.parametrize(("link", "size"), [("logit", 1), ("cloglog", 2), ("probit", 4)])
def test_the_generator_draws_the_frailties_of_survivors(link, size):
    n, options = 6000 * size, {"link": link, "frailty_sd": 1.5}
    X, ids = np.ones((n, 1)), np.arange(n) // size
    everyone, entrants = (
        dsurv.simulate.discrete_hazard(
            X,
            [0.4],
            ROUGH,
            cluster=ids,
            entry=entry,
            frailty_at="origin",
            random_state=entry,
            **options,
        )
        for entry in (0, 4)
    )
    seen = (everyone.y["time"] > 4).reshape(-1, size).all(axis=1)
    assert ks_2samp(everyone.cluster_effects[seen], entrants.cluster_effects).pvalue > 0.01


def test_the_generator_copes_where_survival_is_rare():
    n, ids = 20_000, np.arange(20_000) // 50
    data = dsurv.simulate.discrete_hazard(
        np.zeros((n, 1)),
        [0],
        FLAT,
        cluster=ids,
        entry=6,
        frailty_sd=0.5,
        frailty_at="origin",
        random_state=0,
    )
    chances = softmax(norm.logpdf(GRID) - 300 * np.logaddexp(0, 0.5 * GRID - 2))
    assert data.cluster_effects.mean() == pytest.approx(0.5 * chances @ GRID, abs=0.04)


def test_a_design_is_recovered_under_its_own_reading():
    options = {"frailty_sd": 1.2, "cluster_size": 3, "late_entry": 0.7, "cluster_column": "id"}
    for reading in ("origin", "entry"):
        data = dsurv.simulate.design(9000, [0.7], frailty_at=reading, random_state=0, **options)
        model = HazardRegression(frailty_at=reading, **OPTIONS).fit(data.X, data.y)
        assert abs(model.frailty_sd_ - 1.2) < 3 * model.frailty_sd_error_ < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("is_late", [False, True])
def test_clusters_that_are_sampled_unequally(is_late):
    """Those with an event are five times as likely to be kept."""
    frame, y = cohort(0, 60_000, 3, baseline=FLAT - 1)
    if not is_late:
        frame, y = frame[y["entry"] == 0], y[y["entry"] == 0]
    ids = frame["id"].to_numpy()
    chance = np.where(np.bincount(ids, y["event"]) > 0, 0.9, 0.18)
    kept = (np.random.default_rng(0).random(len(chance)) < chance)[ids]
    weight = 1 / chance[ids[kept]]
    expected = estimates(clone(MODELS[0]).fit(frame, y))
    found = estimates(clone(MODELS[0]).fit(frame[kept], y[kept], weight))
    assert_allclose(found, expected, atol=0.1)
    assert estimates(clone(MODELS[0]).fit(frame[kept], y[kept]))[2] > expected[2] + 0.5


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_sampling_weights_have_no_scale_and_count_whole_clusters(model):
    frame, y = cohort(6)
    model, times = clone(model).set_params(weight_type="sampling"), 1 + frame["id"].to_numpy() % 3
    found, effects = estimates(model.fit(frame, y, times)), model.cluster_effects_
    assert_allclose(estimates(model.fit(frame, y, times * 731.5)), found, atol=1e-6)
    assert_allclose(model.cluster_effects_, effects, atol=1e-6)
    if isinstance(model, HazardRegression):
        copies = [frame[times > k].assign(id=frame["id"] + k * 10**6) for k in range(3)]
        model.fit(pd.concat(copies), np.concatenate([y[times > k] for k in range(3)]))
        assert_allclose(estimates(model), found, atol=1e-4)
        assert_allclose(model.cluster_effects_.loc[effects.index], effects, atol=1e-3)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_sampling_weights_that_differ_within_a_cluster_are_refused(model):
    """They would put the sd of trios that share nothing at about 0.7."""
    frame, y = cohort(6)
    with pytest.raises(ValueError, match=r"differ within \d+, a cluster.*as cluster instead"):
        clone(model).fit(frame, y, np.random.default_rng(0).lognormal(size=len(y)))
