"""How well a discrete-time model fits."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from dsurv.data.checks import Seed, check_same_index, make_generator
from dsurv.data.outcome import find_cause
from dsurv.metrics import calibration as calibration_bins
from dsurv.metrics import residual_envelope
from dsurv.metrics import residuals as residual_values
from dsurv.models.hazard import HazardModel
from dsurv.plot.curves import of_one_cause
from dsurv.plot.style import COLOURS, GREY, legend, prepare, shade

_POINTS = 2000


def residuals(
    model: HazardModel,
    X: Any,
    y: Any,
    *,
    kind: str = "quantile",
    level: float | None = 0.95,
    random_state: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """A normal QQ plot of the subjects' residuals, in an envelope simulated from the model.

    Only quantile residuals are normal under a true model, so judge the others by the envelope.
    """
    hazard, generator = model.predict_hazard(X, history=y), make_generator(random_state)
    options: dict[str, Any] = {"kind": kind, "random_state": generator}
    values = residual_values(y, hazard, model.times_, **options)
    values = np.sort(values[~np.isnan(values)])  # NaN is a subject outside the model's periods
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    # Evenly along the axis, which keeps every point of the tails.
    shown = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], _POINTS)))
    ax = prepare(ax)
    if level is not None:
        lower, median, upper = residual_envelope(y, hazard, model.times_, level=level, **options)
        band = shade(ax, normal[shown], lower[shown], upper[shown], GREY)
        line = ax.plot(normal[shown], median[shown], color=GREY, linewidth=0.8)[0]
        legend(ax, [(band, line)], [f"{100 * level:g}% envelope"], loc="upper left")
    ax.plot(normal[shown], values[shown], ".", color=COLOURS[0], markersize=3)
    ax.set(xlabel="Normal quantile", ylabel=f"{kind.replace('_', ' ').capitalize()} residual")
    return ax


def calibration(
    model: HazardModel,
    X: Any,
    y: Any,
    *,
    cause: Any = None,
    n_bins: int = 10,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Observed against predicted hazard, by quantile bins of the person-periods.

    For competing risks, it is the hazard of `cause`, or by default of any event.
    """
    check_same_index(X=X, sample_weight=sample_weight)
    causes, name = getattr(model, "causes_", None), "hazard"
    of_cause: dict[str, Any] = {}
    if cause is not None:
        find_cause(causes, cause)
        of_cause, name = {"cause": cause}, of_one_cause(name, cause)
    bins = calibration_bins(
        y,
        model.predict_hazard(X, history=y, **of_cause),
        model.times_,
        cause=cause,
        causes=causes,
        n_bins=n_bins,
        sample_weight=sample_weight,
    )
    ax = prepare(ax)
    ax.axline((0, 0), slope=1, color="black", linestyle="dashed", linewidth=0.8)
    ax.vlines(bins.predicted, bins.lower, bins.upper, COLOURS[0], linewidth=1)
    points = ax.plot(bins.predicted, bins.observed, "o", color=COLOURS[0], markersize=4)
    top = 1.05 * max(bins.predicted.max(), bins.upper.max())
    ax.set(xlabel=f"Predicted {name}", ylabel=f"Observed {name}", xlim=(0, top), ylim=(0, top))
    intercept = round(bins.intercept, 2) + 0.0  # never "-0.00"
    legend(ax, points, [f"intercept {intercept:.2f}, slope {bins.slope:.2f}"], loc="upper left")
    return ax
