"""Plots of a fitted `AalenRidge`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from dsurv.data.checks import listed
from dsurv.models.aalen import AalenRidge
from dsurv.plot.style import COLOURS, GREY, literal, prepare


def cumulative_coef(
    model: AalenRidge,
    term: Any,
    *,
    level: float | None = 0.95,
    max_time: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One term's cumulative coefficient, with the interval and band of least squares.

    `term` is a column's name, or "Intercept". With `level=None` only the fit is drawn.
    """
    _check_aalen(model)
    terms = list(model.fit_.index("Intercept"))
    if term not in terms:
        raise ValueError(f"term must be one of {listed(terms, 10)}, not {term!r}.")
    end, is_shrunk = np.inf if max_time is None else max_time, model.path_.alphas.any()
    bands = None
    if level is not None:
        bands = model.intervals(level=level, max_time=max_time).loc[term].dropna()
    ax = prepare(ax)
    ax.axhline(0, color="black", linewidth=0.6)
    if bands is not None and len(bands):
        end = bands.index[-1]
        for side, opacity, name in (("band_", 0.12, "simultaneous"), ("", 0.22, "pointwise")):
            ax.fill_between(
                bands.index,
                bands[f"{side}lower"],
                bands[f"{side}upper"],
                step="post",
                color=GREY if is_shrunk else COLOURS[0],
                alpha=opacity,
                linewidth=0,
                label=f"{100 * (level or 0):g}% {name}",
            )
        if is_shrunk:
            ax.step(bands.index, bands["estimate"], GREY, where="post", lw=1, label="least squares")
    shown = model.times_ <= end
    ax.step(
        np.append(model.fit_.first_entry, model.times_[shown]),
        np.append(0, model.cumulative_coef_[shown, terms.index(term)]),
        COLOURS[0],
        where="post",
        label="ridge" if is_shrunk else "least squares",
    )
    ax.set(xlabel="Time", ylabel=f"Cumulative coefficient of {literal(term)}")
    ax.legend(frameon=False)
    return ax


def ridge(model: AalenRidge, *, ax: Axes | None = None) -> Axes:
    """The ridge used at each event time."""
    _check_aalen(model)
    ax = prepare(ax)
    ax.plot(model.times_, model.path_.alphas, ".", color=COLOURS[0], markersize=4)
    scale = "log" if model.path_.alphas.all() else "linear"
    ax.set(xlabel="Event time", ylabel="Ridge", yscale=scale)
    return ax


def l_curve(model: AalenRidge, time: float, *, ax: Axes | None = None) -> Axes:
    """Hansen's (1992) L-curve at the event time nearest `time`, with its greatest curvature."""
    _check_aalen(model)
    curves = model.ridge_curves(time)
    ax = _curve(ax, curves, "residual_norm", "solution_norm", curves["curvature"].idxmax())
    ax.set(xlabel="Residual norm", ylabel="Solution norm")
    return ax


def gcv_curve(model: AalenRidge, time: float, *, ax: Axes | None = None) -> Axes:
    """The GCV criterion (Golub et al., 1979) at the event time nearest `time`, with its minimum."""
    _check_aalen(model)
    curves = model.ridge_curves(time)
    ax = _curve(ax, curves, "alpha", "gcv", curves["gcv"].idxmin())
    ax.set(xlabel="Ridge", ylabel="GCV")
    return ax


def _check_aalen(model: Any) -> None:
    check_is_fitted(model)
    if not isinstance(model, AalenRidge):
        raise TypeError(f"This plot needs an AalenRidge, not {type(model).__name__}.")


def _curve(ax: Axes | None, curves: Any, x: str, y: str, best: int) -> Axes:
    if not curves["solution_norm"].any():
        raise ValueError(
            f"At time {curves.attrs['time']:g} every ridge gives the same fit, so there is no "
            "curve. Choose an earlier time."
        )
    ax = prepare(ax)
    ax.plot(curves[x], curves[y], color=COLOURS[0])
    chosen = curves.loc[best]
    ax.plot(chosen[x], chosen[y], "o", color=COLOURS[1], label=f"ridge {chosen['alpha']:.3g}")
    for axis, values in (("x", curves[x]), ("y", curves[y])):
        # Within a narrow range the two scales look alike, and linear ticks read better.
        is_wide = values.max() > 3 * values.min()
        ax.set(**{f"{axis}scale": "log" if is_wide else "linear"})
        if not is_wide:
            ax.locator_params(axis, nbins=4)  # type: ignore[arg-type]
    ax.set_title(f"Event time {curves.attrs['time']:g}")
    ax.legend(frameon=False)
    return ax
