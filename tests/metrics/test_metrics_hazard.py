"""Deviance, calibration and residuals, against the expanded table and against their own laws."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import expand
from problems import random_problem, split_spells
from scipy import stats
from scipy.special import expit, logit
from statsmodels.stats.proportion import proportion_confint

from dsurv import make_target
from dsurv.data.summaries import quantiles
from dsurv.metrics import calibration, predictive_deviance, residual_envelope, residuals

SEEDS = st.integers(0, 10**6)
KINDS = ["quantile", "martingale", "deviance", "adjusted_deviance"]
PERIODS = np.arange(1, 9)


def changing(seed):
    """Spells with their own hazards, and the table of their cells."""
    X, y, weight = random_problem(seed)
    X, y, row = split_spells(X, y, seed)
    hazard = np.random.default_rng(seed).uniform(0.02, 0.6, (len(y), 8))
    cells = expand(X, y, weight[row])
    cells.period += int(y["entry"].min())
    return y, hazard, weight[row], cells, hazard[cells.row, cells.period]


def true_hazards(seed, n):
    return expit(np.random.default_rng(seed).normal(size=(n, 1)) + np.sin(PERIODS) - 1.5)


def draw(hazard, rng, loss=0.15):
    """With delayed entry, and censoring in every period."""
    n = len(hazard)
    entry = np.arange(n) % 3
    happens = (rng.random(hazard.shape) < hazard) & (entry[:, None] < PERIODS)
    time = np.where(happens.any(axis=1), happens.argmax(axis=1) + 1, 99)
    lost = np.minimum(entry + rng.geometric(loss, n), 8)
    return make_target(np.minimum(time, lost), time <= lost, entry=entry)


@given(seed=SEEDS)
def test_deviance_and_residuals_against_the_table(seed):
    y, hazard, weight, cells, h = changing(seed)
    logs = stats.bernoulli.logpmf(cells.event, h)
    found = predictive_deviance(y, hazard, PERIODS, sample_weight=weight, weight_type="frequency")
    assert found == pytest.approx(-2 * cells.weight @ logs)

    def by_subject(values):
        return np.bincount(y["subject"][cells.row], values)

    martingale = by_subject(cells.event - h)
    skew = (1 - 2 * h) / (6 * np.sqrt(h * (1 - h)))
    expected = {
        "martingale": martingale,
        "deviance": np.sign(martingale) * np.sqrt(-2 * by_subject(logs)),
        "adjusted_deviance": by_subject(np.sign(cells.event - h) * np.sqrt(-logs) + skew),
    }
    for kind, values in expected.items():
        assert_allclose(residuals(y, hazard, PERIODS, kind=kind), values, atol=1e-12)
    level = stats.norm.cdf(residuals(y, hazard, PERIODS, random_state=seed))
    high = np.exp(by_subject(logs * ~cells.event))
    low = high * by_subject(cells.event * (1 - h))
    assert ((low <= level) & (level <= high)).all()


@given(seed=SEEDS)
def test_only_the_given_periods_are_scored(seed):
    y, hazard, _, cells, h = changing(seed)
    times = np.array([2, 3, 6])
    logs = stats.bernoulli.logpmf(cells.event, h)[np.isin(cells.period + 1, times)]
    assert predictive_deviance(y, hazard[:, times - 1], times) == pytest.approx(-2 * logs.sum())
    squares = residuals(y, hazard[:, times - 1], times, kind="deviance") ** 2
    assert np.nansum(squares) == pytest.approx(-2 * logs.sum())
    scored = y["subject"][cells.row[np.isin(cells.period + 1, times)]]
    assert_array_equal(np.flatnonzero(~np.isnan(squares)), np.unique(scored))


def test_columns_start_at_the_first_period_at_risk():
    hazard = np.array([[0.1, 0.2], [0.3, 0.4]])
    expected = -2 * np.log(0.1 * 0.7 * 0.6)
    assert predictive_deviance(make_target([7, 8], [1, 0], entry=6), hazard) == pytest.approx(
        expected
    )
    longer = np.tile(hazard, 2)
    assert predictive_deviance(make_target([1, 2], [1, 0]), longer) == pytest.approx(expected)


@given(seed=SEEDS, n_bins=st.integers(1, 12))
def test_calibration_against_statsmodels(seed, n_bins):
    y, hazard, weight, cells, _ = changing(seed)
    hazard, weight = np.round(hazard, 2), np.ceil(weight).astype(int)
    each = np.repeat(np.arange(len(cells.row)), weight[cells.row])
    h, event = hazard[cells.row, cells.period][each], cells.event[each]
    edges = np.sort(h)[[-(-k * len(h) // n_bins) - 1 for k in range(1, n_bins)]]
    bins = np.unique((h[:, None] > edges).sum(axis=1), return_inverse=True)[1]
    n, events = np.bincount(bins), np.bincount(bins, event)
    found = calibration(y, hazard, PERIODS, n_bins=n_bins, level=0.9, sample_weight=weight)
    limits = proportion_confint(events, n, 0.1, "wilson")
    assert_allclose(found[:5], [np.bincount(bins, h) / n, events / n, *limits, n], atol=1e-12)
    period = cells.period[each]
    mixed = np.isin(period, np.intersect1d(period[event == 1], period[event == 0]))
    dummies = period[mixed, None] == np.unique(period[mixed])
    slope = (
        sm.Logit(event[mixed], np.column_stack([logit(h[mixed]), dummies])).fit(disp=0).params[0]
    )
    given = sm.GLM(event, np.ones(len(h)), sm.families.Binomial(), offset=slope * logit(h))
    assert_allclose(found[5:], [*given.fit(tol=1e-12).params, slope], atol=1e-7)


def test_the_baseline_earns_no_slope():
    baseline = 1.5 * np.sin(PERIODS) - 2
    rng = np.random.default_rng(0)
    y = draw(np.tile(expit(baseline), (20_000, 1)), rng)
    noisy = expit(baseline + 0.4 * rng.normal(size=(20_000, 1)))
    assert abs(calibration(y, noisy).slope) < 0.1
    assert np.isnan(calibration(y, np.tile(expit(baseline), (20_000, 1))).slope)


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (1, 2), (-60, 30), (-3, -1e-3)])
def test_recalibration_undoes_a_distortion(shift, stretch):
    hazard = true_hazards(0, 120_000)
    y = draw(hazard, np.random.default_rng(1))
    true = calibration(y, hazard)
    assert_allclose(true[5:], [0, 1], atol=0.03)
    assert_allclose(true.observed, true.predicted, atol=0.01)
    found = calibration(y, expit(np.minimum(shift + stretch * logit(hazard), 700)))
    if stretch < 30:  # or else some hazards round to 1
        assert_allclose(
            [found.intercept + shift * found.slope, found.slope * stretch], true[5:], atol=1e-6
        )
    assert found.slope * stretch == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("event", "hazard"),
    [([1, 0, 1], [0.2, 0.2, 0.2]), ([0, 0, 0], [0.1, 0.2, 0.3]), ([0, 0, 1], [0.1, 0.3, 0.3])],
)
def test_recalibration_without_an_estimate(event, hazard):
    found = calibration(make_target([1, 1, 1], event), hazard)
    assert np.isnan(found[5:]).all()
    assert_allclose(found.predicted, np.unique(hazard))


@given(seed=SEEDS, power=st.sampled_from([1e-3, 1, 300]))
def test_weighted_quantiles(seed, power):
    rng = np.random.default_rng(seed)
    values, weight = np.append(rng.random(300) ** power, -0.0), rng.integers(1, 4, 301)
    ordered = np.sort(np.repeat(values, weight))
    expected = ordered[[-(-k * len(ordered) // 7) - 1 for k in range(1, 8)]]
    assert_array_equal(quantiles(values, weight * 0.1, np.arange(1, 8) / 7), expected)


def test_hazards_of_zero_and_one():
    y, hazard = make_target([1, 3, 3], [1, 1, 1]), np.tile([0.25, 0.0, 1.0], (3, 1))
    assert predictive_deviance(y, hazard) == pytest.approx(-2 * np.log(0.25 * 0.75**2))
    alone = residuals(make_target([1] * 3, [1, 0, 0]), hazard, kind="adjusted_deviance")
    assert_allclose(residuals(y, hazard, kind="adjusted_deviance"), alone)
    assert_allclose(calibration(y, hazard).observed, [0, 1 / 3, 1])
    ruled_out, hazard = make_target([1, 2], [1, 0]), np.tile([0.0, 1.0], (2, 1))
    assert predictive_deviance(ruled_out, hazard) == pytest.approx(-4 * np.log(1e-15))
    for kind in KINDS:
        early, late = residuals(ruled_out, hazard, kind=kind)
        assert -10 < late <= -1 < 1 <= early < 10
        assert np.isfinite(residual_envelope(ruled_out, hazard, kind=kind)).all()


def test_quantile_residuals_are_normal_only_under_the_truth():
    hazard = true_hazards(0, 20_000)
    y = draw(hazard, np.random.default_rng(1))
    assert stats.kstest(residuals(y, hazard, random_state=2), "norm").pvalue > 0.001
    assert stats.kstest(residuals(y, hazard * 0.8, random_state=2), "norm").pvalue < 1e-9


def test_a_seed_shared_with_the_simulation_does_no_harm():
    hazard = np.full((20_000, 1), 0.3)
    y = make_target(np.ones(20_000), np.random.default_rng(0).random(20_000) < 0.3)
    assert stats.kstest(residuals(y, hazard, random_state=0), "norm").pvalue > 0.001


@pytest.mark.parametrize("kind", KINDS)
def test_splitting_and_repeating_change_no_residual(kind):
    X, y, _ = random_problem(3)
    hazard, weight = true_hazards(3, len(y)), np.arange(len(y)) % 3
    _, split, row = split_spells(X, y, 3)
    whole = residuals(y, hazard, kind=kind)
    assert_allclose(residuals(split, hazard[row], kind=kind), whole)
    backwards = residuals(split[::-1], hazard[row[::-1]], kind=kind)
    assert_allclose(backwards, residuals(y[::-1], hazard[::-1], kind=kind))
    weighted, kept = residuals(y, hazard, kind=kind, sample_weight=weight), weight > 0
    assert np.isnan(weighted[~kept]).all()
    assert_allclose(weighted[kept], residuals(y[kept], hazard[kept], kind=kind))
    envelope = residual_envelope(y, hazard, kind=kind, sample_weight=weight)
    found = residual_envelope(split, hazard[row], kind=kind, sample_weight=weight[row])
    assert_allclose(found, envelope, atol=1e-12)
    each = np.repeat(np.arange(len(y)), weight)
    assert_allclose(residual_envelope(y[each], hazard[each], kind=kind), envelope, atol=1e-12)


def test_recurrent_events():
    y = make_target([2, 4, 3], [1, 1, 0], entry=[0, 2, 0], subject=[0, 0, 1])
    hazard = np.full((3, 4), 0.1)
    assert_allclose(residuals(y, hazard, kind="martingale"), [1.6, -0.3])
    assert_allclose(residuals(y, hazard), residuals(y[[0, 2]], hazard[:2]))
    with pytest.raises(ValueError, match="Row 1 of y follows an event"):
        residual_envelope(y, hazard)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_envelope_covers_as_often_as_it_says(kind):
    hazard, rng = true_hazards(0, 300), np.random.default_rng(1)

    def share_inside(claimed):
        y, options = draw(hazard, rng), {"kind": kind, "random_state": rng}
        lower, median, upper = residual_envelope(y, claimed, level=0.8, n_simulations=19, **options)
        assert ((lower <= median) & (median <= upper)).all()
        observed = np.sort(residuals(y, claimed, **options))
        return ((lower <= observed) & (observed <= upper)).mean()

    assert np.mean([share_inside(hazard) for _ in range(150)]) == pytest.approx(0.8, abs=0.05)
    assert np.mean([share_inside(hazard / 2) for _ in range(10)]) < 0.5


def test_the_envelope_stops_where_follow_up_did():
    """Nobody was followed past period 2 before the next cohort entered."""
    y = make_target([1, 2, 9], [1, 0, 0], entry=[0, 0, 8])
    envelope = residual_envelope(y, np.full((3, 9), 1e-9), kind="martingale")
    assert_allclose(envelope.lower, [-2e-9, -2e-9, -1e-9])


@pytest.mark.parametrize(
    ("weight", "message"), [([1, 1.5], "1.5 in row 1"), ([1, 1e30], "past the limit")]
)
def test_the_envelope_draws_whole_subjects(weight, message):
    with pytest.raises(ValueError, match=message):
        residual_envelope(
            make_target([1, 1], [1, 0]), [0.5, 0.5], sample_weight=weight, weight_type="frequency"
        )
