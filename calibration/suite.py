"""The defaults as a study, and the bounds that each cell must keep."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dsurv
from calibration import designs
from calibration.designs import NOISE, NULLS, Draw

TESTED = ["effect", *NULLS]
KEYS = ["baseline", "periods", "sample"]
ESTIMATORS = {
    "regression": dsurv.HazardRegression,
    "lasso": dsurv.HazardLasso,
    "boosting": dsurv.HazardBoosting,
    "aalen": dsurv.AalenRidge,
}
MOST_REJECTED = 0.075
LEAST_COVERED = 0.925
WIDEST = 1.2  # standard errors, over the estimates' true spread
MOST_SELECTED = 0.075  # the lasso's, as a share of the useless columns
LONG_SHARE = 0.25  # of the replicates at thousands of periods, but for plain regression
FRAILTY_SHARE = 0.4  # and of those where there is a frailty, whose fits take ten times as long
FEWEST_REPLICATES = 2  # a cell with fewer has no Monte Carlo error, and is left out
FEWEST_AT_RISK = 10
MONTE_CARLO_ERRORS = 2.5  # that a cell may lie beyond a bound


def fit(name: str, X: pd.DataFrame, y: Any, draw: Draw) -> Any:
    settings = draw.settings
    if name == "aalen":  # which has no frailty
        settings = dict.fromkeys(["cluster"] if settings else [], "cluster")
    return ESTIMATORS[name](**settings).fit(X, y, draw.weight)


def rejections(trial: Any) -> list[float]:
    model = trial.model
    table = model.tests() if isinstance(model, dsurv.AalenRidge) else model.summary()
    if "p_value" not in table:
        return [np.nan] * len(NULLS)
    return list(~(table["p_value"][NULLS] >= 0.05))  # a test that gives NaN counts against it


def estimates(trial: Any) -> list[float]:
    """The effect's coverage; then each tested column's estimate and its standard error."""
    if not isinstance(trial.model, dsurv.HazardRegression):
        return [np.nan] * (1 + 2 * len(TESTED))
    table, truth = trial.model.summary().loc[TESTED], trial.draw.effect
    lower, upper = table.loc["effect", ["lower", "upper"]]
    covered = np.nan if truth is None else lower <= truth <= upper
    return [covered, *table["estimate"], *table["std_error"]]


def hazard_coverage(trial: Any) -> float:
    """Of an average subject's hazards, with each period counted by its share of the events."""
    model, draw = trial.model, trial.draw
    if draw.hazards is None or not isinstance(model, dsurv.HazardRegression):
        return np.nan
    row = (0.0 * draw.X[:1]).assign(cluster_level=0.5, late=0.5)
    (lower,), (upper,) = model.predict_hazard_interval(row)
    truth = draw.hazards[model.times_ - 1]
    return np.average((lower <= truth) & (truth <= upper), weights=truth * np.cumprod(1 - truth))


def selections(trial: Any) -> list[float]:
    """The share of the useless columns that was kept, then whether "late" and "effect" were."""
    table = trial.model.summary()
    if "selected" not in table:
        return [np.nan] * 3
    kept = table["selected"]
    return [kept[NULLS + NOISE].mean(), kept["late"], kept["effect"]]


def life_table_gap(trial: Any) -> float:
    return gap_from_life_table(trial.model, trial.draw.X, trial.draw.y, trial.draw.weight)


def gap_from_life_table(model: Any, X: pd.DataFrame, y: Any, weight: Any = None) -> float:
    """The furthest that the life table's survival lies from that of the risk sets' mean hazard.

    It stops where fewer than `FEWEST_AT_RISK` are left, as the life table then says little.
    """
    weight = np.ones(len(y)) if weight is None else weight
    last = np.sort(y["time"])[-min(FEWEST_AT_RISK, len(y))]
    periods = np.arange(y["entry"].min(), last) + 1
    at_risk = (y["entry"][:, None] < periods) & (periods <= y["time"][:, None])
    expected = weight @ (at_risk * model.predict_hazard(X, periods))
    observed = np.bincount((y["time"] - periods[0]).astype(int), weight * y["event"])[
        : len(periods)
    ]
    curves = np.cumprod(1 - np.array([expected, observed]) / (weight @ at_risk).clip(1e-9), axis=1)
    return np.abs(curves[0] - curves[1]).max()


def study(methods: list[str], scenarios: Any, seed: int = 0) -> dsurv.Study:
    parts = [f"{part}_{name}" for part in ("estimate", "error") for name in TESTED]
    return dsurv.Study(
        generator=designs.draw,
        scenarios=scenarios,
        methods={name: partial(fit, name) for name in methods},
        measures={
            tuple(f"rejects_{name}" for name in NULLS): rejections,
            ("covers_effect", *parts): estimates,
            "covers_hazards": hazard_coverage,
            ("selects_noise", "selects_late", "selects_effect"): selections,
            "life_table_gap": life_table_gap,
        },
        seed=seed,
    )


def cells(results: dsurv.Results) -> pd.DataFrame:
    """A row per cell, method and measure, with its `mean` and Monte Carlo error `mcse`."""
    summary = results.summary().set_index(["measure", *KEYS, "method"])
    ratios = {}
    for name in TESTED:
        spread, error = summary.loc[f"estimate_{name}"], summary.loc[f"error_{name}"]
        ratio = error["mean"] / spread["sd"]
        noise = (2 * (spread["replicates"] - 1).clip(1)) ** -0.5
        ratios[f"width_{name}"] = error.assign(mean=ratio, mcse=ratio * noise)
    table = pd.concat([summary, pd.concat(ratios, names=["measure"])]).reset_index()
    is_shown = ~table["measure"].str.startswith(("estimate_", "error_")) & (table["replicates"] > 0)
    return table.loc[
        is_shown, [*KEYS, "method", "measure", "mean", "mcse", "replicates", "failures"]
    ]


def breaches(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `cells` that lie beyond their bound, or in which a fit failed."""
    kind, mean = table["measure"].str.split("_").str[0], table["mean"]
    is_lasso = table["measure"].isin(["selects_noise", "selects_late"]) & table["method"].eq(
        "lasso"
    )
    excess = np.select(
        [kind == "rejects", kind == "covers", kind == "width", is_lasso],
        [mean - MOST_REJECTED, LEAST_COVERED - mean, mean - WIDEST, mean - MOST_SELECTED],
        -np.inf,
    )
    return table[(excess > MONTE_CARLO_ERRORS * table["mcse"]) | (table["failures"] > 0)]


def run(folder: Path, replicates: dict[str, int], **options: Any) -> pd.DataFrame:
    """A folder for each kind of cell, as the slow kinds get fewer replicates."""
    tables = []
    for (name, count), periods, has_frailty in product(
        replicates.items(), designs.PERIODS, [False, True]
    ):
        samples = [
            sample
            for sample, how in designs.SAMPLES.items()
            if (how.dependence == "frailty") == has_frailty
        ]
        scenarios = {"baseline": designs.BASELINES, "periods": [periods], "sample": samples}
        if periods > 1000 and (name != "regression" or has_frailty):
            count = round(count * LONG_SHARE * (FRAILTY_SHARE if has_frailty else 1))
        if count >= FEWEST_REPLICATES:
            own = folder / f"{name}-{periods}{'-frailty' * has_frailty}"
            tables.append(cells(study([name], scenarios, **options).run(own, count, verbose=True)))
    return pd.concat(tables, ignore_index=True)
