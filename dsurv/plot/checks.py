"""How well a model fits."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed, check_length, check_same_index, check_weights, make_generator
from dsurv.data.outcome import find_cause, read_outcome
from dsurv.metrics import calibration as calibration_bins
from dsurv.metrics import residual_envelope
from dsurv.metrics.diagnostics import sorted_residuals
from dsurv.metrics.scoring import as_checked, weight_type_for
from dsurv.models.aalen import AalenRidge
from dsurv.models.curves import CurveModel
from dsurv.models.hazard import HazardModel
from dsurv.plot.averages import period_ends
from dsurv.plot.curves import of_one_cause
from dsurv.plot.style import COLOURS, GREY, legend, prepare, shade
from dsurv.tables.discretization import at_cuts

_POINTS = 2000


def residuals(
    model: CurveModel[Any],
    X: Any,
    y: Any,
    *,
    kind: str = "quantile",
    level: float | None = 0.95,
    cluster_effects: bool = False,
    random_state: Seed = 0,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """A normal QQ plot of the subjects' residuals, in an envelope simulated from the model.

    Only quantile residuals (Dunn and Smyth, 1996) are normal under a true model, so judge the
    others by the envelope. Frailty, weights and Aalen's model are treated as in `calibration`.
    """
    model = as_checked(model, cluster_effects)
    y, hazard, times, weights = _predict(model, X, y, sample_weight, weight_type)
    options = {"kind": kind, "random_state": make_generator(random_state), **weights}
    values = sorted_residuals(y, hazard, times, **options)
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    # Evenly along the axis, which keeps every point of the tails.
    shown = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], _POINTS)))
    ax = prepare(ax)
    if level is not None:
        lower, median, upper = residual_envelope(y, hazard, times, level=level, **options)
        band = shade(ax, normal[shown], lower[shown], upper[shown], GREY)
        line = ax.plot(normal[shown], median[shown], color=GREY, linewidth=0.8)[0]
        legend(ax, [(band, line)], [f"{100 * level:g}% envelope"], loc="upper left")
    ax.plot(normal[shown], values[shown], ".", color=COLOURS[0], markersize=3)
    ax.set(xlabel="Normal quantile", ylabel=f"{kind.replace('_', ' ').capitalize()} residual")
    return ax


def calibration(
    model: CurveModel[Any],
    X: Any,
    y: Any,
    *,
    cause: Any = None,
    n_bins: int = 10,
    cluster_effects: bool = False,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Observed against predicted hazard, by quantile bins of the person-periods.

    For competing risks, it is the hazard of `cause`, or by default of any event. Aalen's model is
    checked on up to 20 periods, which share its event times equally.

    A frailty is averaged over, unless `cluster_effects` is set for held-out rows of known clusters.
    By default, weights are read as the model read its own.
    """
    model = as_checked(model, cluster_effects)
    causes, name = getattr(model, "causes_", None), of_one_cause("hazard", cause)
    if cause is not None:
        find_cause(causes, cause)
    y, hazard, times, weights = _predict(model, X, y, sample_weight, weight_type, cause)
    bins = calibration_bins(y, hazard, times, cause=cause, causes=causes, n_bins=n_bins, **weights)
    ax = prepare(ax)
    ax.axline((0, 0), slope=1, color="black", linestyle="dashed", linewidth=0.8)
    ax.vlines(bins.predicted, bins.lower, bins.upper, COLOURS[0], linewidth=1)
    points = ax.plot(bins.predicted, bins.observed, "o", color=COLOURS[0], markersize=4)
    top = 1.05 * max(bins.predicted.max(), bins.upper.max())
    ax.set(xlabel=f"Predicted {name}", ylabel=f"Observed {name}", xlim=(0, top), ylim=(0, top))
    intercept, slope = (round(value, 2) + 0.0 for value in bins[-2:])  # never "-0.00"
    label = f"intercept {intercept:.2f}, slope {slope:.2f}"
    legend(ax, points, ["no slope within periods" if np.isnan(slope) else label], loc="upper left")
    return ax


def _predict(
    model: CurveModel[Any], X: Any, y: Any, sample_weight: Any, weight_type: str, cause: Any = None
) -> tuple[Any, Floats, Any, dict[str, Any]]:
    """What the metrics of the hazard take: the outcome, the hazard, its times and the weights."""
    check_same_index(X=X, sample_weight=sample_weight)
    weights = {"sample_weight": sample_weight, "weight_type": weight_type_for(model, weight_type)}
    if not isinstance(model, AalenRidge):
        of_cause = {} if cause is None else {"cause": cause}
        hazard = cast(HazardModel[Any], model).predict_hazard(X, history=y, **of_cause)
        return y, hazard, model.times_, weights
    check_is_fitted(model)
    cuts = model.times_[period_ends(model.times_)]
    survival = model.predict_survival(X, np.append(0, cuts))
    check_length("X", survival, "y", len(read_outcome(y).time))
    weight = check_weights(sample_weight, len(survival))
    y, rows, *_ = at_cuts(y, weight, cuts)
    before, after = survival[rows, :-1], survival[rows, 1:]
    hazard = 1 - np.divide(after, before, np.zeros_like(after), where=before > 0)
    if sample_weight is not None:
        weights["sample_weight"] = weight[rows]
    return y, hazard, np.arange(1, len(cuts) + 1), weights
