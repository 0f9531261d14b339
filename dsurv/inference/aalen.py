"""Tables for Aalen's model. Most need its training rows."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import Seed, check_number, make_generator
from dsurv.data.event_times import ROUNDING
from dsurv.prediction.aalen import AalenPredictor
from dsurv.records import AalenFit, TrainingRows
from dsurv.solvers.aalen import path
from dsurv.solvers.aalen.inference import Inference
from dsurv.solvers.aalen.influence import LeastSquares
from dsurv.solvers.aalen.problem import AalenProblem
from dsurv.solvers.likelihood.leverage import wald_p_value

type Window = tuple[float | None, float | None]  # min_time and max_time


def summary(fit: AalenFit) -> pd.DataFrame:
    table = pd.DataFrame({"estimate": np.append(fit.intercept, fit.coef)}, fit.index("Intercept"))
    if not fit.path.alphas.any():
        table["std_error"] = _std_errors(fit) if fit.std_errors is None else fit.std_errors
    return table


def intervals(fit: AalenFit, times: Any, level: float, window: Window, seed: Seed) -> pd.DataFrame:
    check_number("level", level, 0.5, 0.999)
    least_squares, terms = _least_squares(fit, window)
    inference = _inference(fit, least_squares)
    counts = inference.grid if times is None else AalenPredictor(fit).counts(times)
    moments = fit.times[counts - 1] if times is None else np.atleast_1d(times)
    bands = inference.bands(counts, level, make_generator(seed))
    values = np.full((len(fit.coef) + 1, len(counts), len(bands)), np.nan)
    values[terms] = np.transpose(bands)
    index = pd.MultiIndex.from_product([fit.index("Intercept"), moments], names=["term", "time"])
    return pd.DataFrame(values.reshape(-1, len(bands)), index, bands._fields)


def tests(fit: AalenFit, window: Window, seed: Seed) -> pd.DataFrame:
    (least_squares, terms), rows = _least_squares(fit, window), training_rows(fit)
    origin = max(fit.first_entry, window[0] or 0)
    by_term, overall = _inference(fit, least_squares).tests(origin, make_generator(seed))
    values = np.full((len(fit.coef) + 1, len(by_term)), np.nan)
    values[terms] = np.transpose(by_term)
    table = pd.DataFrame(values, fit.index("Intercept"), by_term._fields)
    if rows.clusters is None or rows.plain_sandwich:
        del table["df"]
    p_value = wald_p_value(overall.statistic, overall.rank, overall.df)
    table.attrs = {"chi_square": overall.reported, "df": overall.rank, "p_value": p_value}
    return table


def ridge_curves(fit: AalenFit, time: float) -> pd.DataFrame:
    number = int(np.argmin(np.abs(fit.times - check_number("time", time))))
    rows = training_rows(fit)
    problem = AalenProblem(rows.sample, fit.standardize, terms=rows.basis)
    table = pd.DataFrame(path.ridge_curves(problem, number)._asdict())
    table.attrs["time"] = float(fit.times[number])
    return table


def errors_to_keep(fit: AalenFit) -> Floats | None:
    """What `summary` needs once the rows are gone."""
    if fit.std_errors is None and not fit.path.alphas.any():
        with suppress(ValueError):  # too large for robust inference, which need not stop a save
            return _std_errors(fit)
    return fit.std_errors


def training_rows(fit: AalenFit) -> TrainingRows:
    if fit.rows is None:
        raise ValueError(
            "This needs the training rows, which the model was saved without, or left behind in "
            "coarsen(). Use the original, saved with include_data=True, or fit it again. "
            "plot.cumulative_coef(..., level=None) draws the fit without intervals."
        )
    return fit.rows


def _std_errors(fit: AalenFit) -> Floats:
    parts = fit.time_shares[:, None] ** 2 * fit.path.increment_variances
    variance = parts.sum(axis=0)
    if training_rows(fit).clusters is not None:
        least_squares, terms = _least_squares(fit, (None, None))
        if (usable := least_squares.usable).any():  # at the other times the model's variance stays
            robust = _inference(fit, least_squares).sum_variances(fit.time_shares[:, None] * usable)
            variance[terms] = robust + np.sum(parts[:, terms] * ~usable, axis=0)
    return np.where(variance > 0, np.sqrt(variance), np.nan)


def _inference(fit: AalenFit, least_squares: LeastSquares) -> Inference:
    rows = training_rows(fit)
    return Inference(least_squares, rows.clusters, rows.plain_sandwich)


def _least_squares(fit: AalenFit, window: Window) -> tuple[LeastSquares, Indices]:
    """The fit, and where its coefficients belong among the terms."""
    start = 0.0 if window[0] is None else check_number("min_time", window[0])
    end = np.inf if window[1] is None else check_number("max_time", window[1], start)
    problem = AalenProblem(training_rows(fit).sample, True)
    return LeastSquares(problem, (start * (1 + ROUNDING), end * (1 + ROUNDING))), problem.terms
