"""The default baseline: a spline, from which each period departs as far as the life table asks.

It is settled from the life table alone, before any covariate is fitted. So every estimator gets
the same one, and a path of fits has one objective.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.likelihood.evidence import Smoother
from dsurv.data.spells import Spells
from dsurv.solvers.likelihood.time_basis import Contrasts, TimeBasis, banded
from dsurv.spec.links import Link
from dsurv.spec.splines import b_splines

_PLENTY = 10.0  # expected events, from which a period speaks for itself
_MOST_PLENTIFUL = 100  # with more such periods, only evidence against the spline frees the rest
_MOST_INTERCEPTS = 1000  # over all causes
_MOST_DENSE_INTERCEPTS = 200
_MOST_ENTRIES = 10**7  # periods times intercepts, which regression stores

# Prior sds on the logit scale: of a period around the spline, and of the spline's whole rise.
_PLENTIFUL_SD = 1.0
_OUTLIER_SD = 5.0
_TIED_SD = 0.01
_NOISE_SDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_RISE_SD = 2.5
# And of its second derivative, over a range of 1: a twentieth of it is the usual departure from a
# line. The least is not zero, as intervals around an exact line would be too sure of themselves.
_CURVATURE_SDS = 4.0 * 2.0 ** np.arange(0, 9, 0.5)
_FIRST_CURVATURE = 4  # stiff enough that it cannot follow a spike
# The variances that the evidence favours are multiplied by this. They are uncertain, and a baseline
# that is too stiff misleads, where one that is too loose costs only a little precision.
_MARGIN = 3.0
_FALSE_OUTLIERS = 0.05  # Benjamini and Hochberg's rate
_CLEAR_EVIDENCE = 3.0  # in logs, for noise among many periods
_FALSE_CYCLES = 0.001
_MOST_ROUNDS = 5
_MOST_COUNTED = 1e10  # events: beyond them, rounding would drown the evidence


class _Prior(NamedTuple):
    """One cause's, on the logit scale."""

    precision: float  # of the spline's second differences
    variances: Floats  # of each period around the spline
    noise: float  # the part of those that all periods have
    urgency: Floats  # how badly each period needs an intercept of its own, if at all


def default_basis(spells: Spells, link: Link, is_sampling: bool, *, is_dense: bool) -> TimeBasis:
    """The intercepts come first, and then the spline, which they are tied to by the penalty.

    A frailty makes their Hessian dense, which leaves room for fewer.
    """
    q, n_causes = len(spells.times), spells.n_causes
    if q == 1:
        return TimeBasis(np.arange(1), np.ones((1, 1)), 1, 1, n_causes)
    counted = min(max(spells.n_events, 1.0), _MOST_COUNTED) / spells.n_events
    events = counted * spells.events().reshape(n_causes, q)
    survivors = np.maximum(counted * spells.at_risk() - events.sum(axis=0), 0.0)
    spline = _warped_spline(spells.times, events.sum(axis=0))
    most = _MOST_DENSE_INTERCEPTS if is_dense else _MOST_INTERCEPTS
    room = max(min(most, _MOST_ENTRIES // (q * n_causes)) // n_causes, 1)
    shares = _effective_shares(spells) if is_sampling else np.ones(n_causes)
    priors = [
        _choose_prior(spline, of_cause, of_cause + survivors, share)
        for of_cause, share in zip(events, shares, strict=True)
    ]
    urgency = np.stack([prior.urgency for prior in priors]).max(axis=0)
    freed = np.sort(np.argsort(-urgency, kind="stable")[: min(np.count_nonzero(urgency), room)])
    hazard = sum(spells.hazards) / n_causes
    to_link = link.information(hazard) / (hazard * (1 - hazard))
    return _assemble(spline, priors, freed, to_link, counted)


def _warped_spline(times: Indices, events: Floats) -> TimeBasis:
    """Cubic B-splines, whose knots follow the events, and half as much each of time and its log.

    Hazards change fastest soon after the origin, even where few events show it.
    """
    q, total, log_times = len(events), events.sum(), np.log(times / times[0])
    place = (
        np.arange(q) / q + log_times / log_times[-1] + 2 * (events.cumsum() - events / 2) / total
    )
    size = min(int(8 + 0.5 * total**0.5), 40, q + 2)
    place = (place - place[0]) / (place[-1] - place[0])
    # Straight between a few of the periods, or the curve would show each event as a small step.
    corners = np.unique(np.searchsorted(place, np.linspace(0, 1, size)))
    matrix = b_splines(np.interp(np.arange(q), corners, place[corners]).clip(0, 1), size, 3)
    columns = np.minimum(np.arange(size - 1)[:, None] + np.arange(3), size - 1)
    weights = np.tile([1.0, -2.0, 1.0], (size - 1, 1))
    columns[-1], weights[-1] = (1, size - 2, size - 2), (1 / _RISE_SD, -1 / _RISE_SD, 0.0)
    return TimeBasis(*banded(matrix), size, 2, prior=Contrasts(columns, weights))


def _effective_shares(spells: Spells) -> Floats:
    """By cause and period: what its events count for, as one heavy weight is not many events."""
    squares = spells.reweighted(spells.weight**2).events()
    shares = np.divide(spells.events(), squares, out=np.ones(len(squares)), where=squares > 0)
    return np.minimum(shares, 1.0).reshape(spells.n_causes, -1)


def _choose_prior(spline: TimeBasis, events: Floats, at_risk: Floats, shares: Floats) -> _Prior:
    precisions = (spline.size - 3) ** 3 / _CURVATURE_SDS**2
    odds = (events.sum() + 0.5) / ((at_risk - events).sum() + 0.5)
    smoother = Smoother(spline.compiled(1.0, np.inf, 1e-8), events, at_risk, log(odds))
    variances: Floats = np.zeros(len(events))
    place = _FIRST_CURVATURE
    smoother.choose(variances, precisions[place : place + 1], 0)
    for round_ in range(_MOST_ROUNDS):
        hazards = expit(smoother.curve())
        surprise = _surprise(shares * events, shares * at_risk, hazards)
        proposed = _outliers(surprise, at_risk > 0) * _OUTLIER_SD**2
        if round_ and np.array_equal(proposed, variances):
            break
        variances = proposed.astype(np.float64)
        place, evidence = smoother.choose(variances, precisions, place)
    expected, is_outlier = at_risk * expit(smoother.curve()), variances > 0
    # Noise that is common to the periods: unequal lengths, seasons, heaped reports.
    noise, is_seen = 0.0, at_risk > 0
    if len(events) > _MOST_PLENTIFUL and not _has_cycle(events, expected, ~is_outlier):
        evidence += _CLEAR_EVIDENCE
    for sd in _NOISE_SDS:
        place, tried = smoother.choose(variances + sd**2 * is_seen, precisions, place)
        if tried > evidence:
            noise, evidence = _MARGIN * sd**2, tried
        elif tried < evidence - 2 * _CLEAR_EVIDENCE:
            break
    is_plentiful = expected >= _PLENTY
    if np.count_nonzero(is_plentiful) > _MOST_PLENTIFUL:
        is_plentiful[np.argsort(-expected, kind="stable")[_MOST_PLENTIFUL:]] = False
    variances = variances + noise * is_seen + _PLENTIFUL_SD**2 * is_plentiful
    # Among many periods, noise earns an intercept only where the data could place it. Going by
    # the events that were seen would leave the spline the low ones.
    urgency = np.where(is_outlier, _MOST_COUNTED - np.log(surprise), variances * expected)
    if len(events) > _MOST_PLENTIFUL:
        urgency *= urgency >= 1
    place, _ = smoother.choose(variances, precisions, place)
    return _Prior(precisions[place] / _MARGIN, variances, noise, urgency)


def _surprise(events: Floats, at_risk: Floats, hazards: Floats) -> Floats:
    """The two-sided binomial p-value of each period's events."""
    survivors = np.maximum(at_risk - events, 0.0)
    is_high = events > at_risk * hazards
    count, others = np.where(is_high, [events, survivors], [survivors, events])
    tail = betainc(count + 1e-12, others + 1, np.where(is_high, hazards, 1 - hazards))
    return np.clip(2 * tail, 1e-300, 1.0)


def _has_cycle(events: Floats, expected: Floats, is_used: Flags) -> bool:
    """Schuster's test. It shows weekdays and heaps where each period alone has too few events."""
    powers = np.abs(np.fft.rfft((events - expected) * is_used)) ** 2
    return bool(powers.max() > expected @ is_used * log(len(powers) / _FALSE_CYCLES))


def _outliers(p_values: Floats, is_seen: Flags) -> Flags:
    ordered = np.sort(p_values[is_seen])
    passed = ordered <= _FALSE_OUTLIERS * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values <= ordered.max(where=passed, initial=0.0)


def _assemble(
    spline: TimeBasis, priors: list[_Prior], freed: Indices, to_link: float, counted: float
) -> TimeBasis:
    """The periods `freed` get an intercept. `to_link` takes a precision to the link's scale."""
    assert spline.prior is not None
    count, n_causes = len(freed), len(priors)
    first, values = spline.first + count, spline.values.copy()
    n_rows = count + len(spline.prior.columns)
    columns, weights = np.empty((n_rows, 5), np.intp), np.zeros((n_rows, 5))
    columns[:count, 0], weights[:count, 0] = np.arange(count), 1.0
    columns[:count, 1:], weights[:count, 1:] = first[freed, None] + np.arange(4), -values[freed]
    columns[count:] = count + spline.prior.columns[:, [0, 1, 2, 2, 2]]
    weights[count:, :3] = spline.prior.weights
    precisions = np.ones((n_causes, n_rows))
    for row, prior in zip(precisions, priors, strict=True):
        row[:count] = 1 / np.maximum(prior.variances[freed], _TIED_SD**2)
        row[count:-1] = prior.precision
    unresolved = np.outer([prior.noise for prior in priors], np.ones(len(first))) / to_link
    unresolved[:, freed] = 0.0
    first[freed], values[freed] = np.arange(count), (1.0, 0.0, 0.0, 0.0)
    return TimeBasis(
        first,
        values[:, :1].copy() if count == len(first) else values,
        count + spline.size,
        2,
        n_causes,
        Contrasts(
            (columns * n_causes + np.arange(n_causes)[:, None, None]).reshape(-1, 5),
            (weights * np.sqrt(to_link / counted * precisions)[..., None]).reshape(-1, 5),
        ),
        unresolved.ravel(),
        count,
    )
