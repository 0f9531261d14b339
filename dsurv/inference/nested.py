"""The likelihood-ratio test between two regressions."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from dsurv.records import HazardFit
from dsurv.solvers.regression.fit import Regression
from dsurv.spec.baselines import PerPeriod

type _Fit = HazardFit[Regression]


class ChiSquareTest(NamedTuple):
    statistic: float
    df: float
    p_value: float


def likelihood_ratio_test(one: _Fit, other: _Fit) -> ChiSquareTest:
    if one.details.robust or other.details.robust:
        raise ValueError(
            "A likelihood-ratio test assumes independence, which robust errors do not. "
            "Use wald_tests(). To test a frailty, fit both models with robust=False."
        )
    is_same = np.allclose(one.details.outcome_digest, other.details.outcome_digest, 1e-10, 0)
    if one.link != other.link or not is_same:
        raise ValueError("The models must have one link, and the same outcome and weights.")
    small, large = fits = sorted(
        (one, other), key=lambda fit: (fit.coef.size, _estimates_frailty(fit), fit.details.df)
    )
    adds_frailty = _estimates_frailty(large) and not (_estimates_frailty(small) or small.sd)
    if not adds_frailty and _frailty(small) != _frailty(large):
        raise ValueError("The models must have one frailty, unless the smaller has none.")
    if not _are_nested(small, large, adds_frailty):
        raise ValueError(
            "One model must hold every column of the other, with the same baseline or else "
            "PerPeriod(). Compare others by aic_."
        )
    # Smoothing may take df from the baseline as a column comes in, but the column counts.
    before, after = (fit.details.coef_test_df[: fit.coef.size].sum() for fit in fits)
    totals = [d.df + np.sum(d.coef_test_df - d.coef_df) for d in (small.details, large.details)]
    if small.details.baseline_kind is large.details.baseline_kind is None:
        totals[1] = totals[0]  # the same outcome gave both the same default
    df = max(totals[1] - totals[0], after - before + adds_frailty, 1.0)
    df = round(df) if abs(df - round(df)) < 1e-4 else df
    statistic = max(small.details.deviance - large.details.deviance, 0.0)
    p_value = chdtrc(df, statistic)
    if adds_frailty:  # half of all null samples estimate it as zero (Self and Liang 1987)
        p_value = (p_value + (chdtrc(df - 1, statistic) if df > 1 else not large.sd)) / 2
    return ChiSquareTest(statistic, float(df), float(p_value))


def _are_nested(small: _Fit, large: _Fit, adds_frailty: bool) -> bool:
    has_more = set(small.encoder.names) < set(large.encoder.names)
    has_same, baseline = small.encoder.names == large.encoder.names, large.details.baseline_kind
    if small.details.baseline_kind == baseline:
        return has_more or (adds_frailty and has_same)
    if has_same:
        return baseline == PerPeriod() or large.details.df > small.details.df
    return has_more and baseline == PerPeriod()


def _estimates_frailty(fit: _Fit) -> bool:
    return fit.frailty is not None and fit.details.frailty_fixed_sd is None


def _frailty(fit: _Fit) -> tuple[object, ...] | None:
    if fit.frailty is None:
        return None
    return fit.frailty.effects.index.name, fit.frailty.normal_at, fit.details.frailty_fixed_sd
