"""A discrete-time fit's coefficients and curves, as they are reported."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import listed
from dsurv.data.outcome import find_cause
from dsurv.data.periods import read_moments
from dsurv.prediction.hazard import HazardPredictor
from dsurv.records import HazardFit
from dsurv.terms.curves import Curve


def reported_coef(fit: HazardFit[Any]) -> Floats:
    coef = fit.coef.flatten()
    for columns, weights in cause_averages(fit):
        coef[columns[0]] = weights @ coef[columns]
    return coef


def cause_averages(fit: HazardFit[Any]) -> Iterator[tuple[Indices, Floats]]:
    """The causes share tv()'s functions of time, but each is summarised over its own events.

    Yields a curve's columns, the first of which reports the average, and its weights on them.
    """
    if fit.cause_event_shares is None or fit.encoder.curves is None:
        return
    for curve in fit.encoder.curves.by_name.values():
        if curve.is_of_time:
            for cause, weights in enumerate(
                fit.cause_event_shares @ curve.term.design(curve.points)
            ):
                yield curve.columns + cause * len(fit.encoder.names), weights


def find_curve(fit: HazardFit[Any], term: str) -> Curve:
    curves = fit.encoder.curves.by_name if fit.encoder.curves else {}
    found = [name for name in (term, f"s({term})", f"tv({term})") if name in curves]
    if len(found) != 1:
        choices = f"one of {listed(curves, 10)}" if curves else "an s() or tv() in formula"
        raise ValueError(f"term must be {choices}, not {term!r}.")
    return curves[found[0]]


def effect(
    fit: HazardFit[Any], term: str, at: Any, cause: Any
) -> tuple[pd.Series, Floats, Indices]:
    """A curve at these points; then its design there, and the coefficients that this multiplies."""
    curve = find_curve(fit, term)
    if at is None:
        points = curve.points
    elif not curve.is_of_time:
        points = read_moments("at", at)
    else:
        points = fit.times[HazardPredictor(fit).periods(at)]
    place = 0 if cause is None and fit.n_causes == 1 else find_cause(fit.causes, cause)
    design, columns = curve.term.design(points), curve.columns + place * len(fit.encoder.names)
    index = pd.Index(points, name=curve.variable)
    return pd.Series(design @ fit.coef.ravel()[columns], index, name="estimate"), design, columns
