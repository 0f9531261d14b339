"""Power and sample size by simulation."""

import math
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import clone

from dsurv.data.checks import check_count, check_number, listed
from dsurv.data.outcome import make_target
from dsurv.models.regression import HazardRegression
from dsurv.simulate import design, from_model
from dsurv.spec.baselines import PerPeriod
from dsurv.study.definition import Study
from dsurv.study.trial import Trial

_FIRST_N, _LEAST_N = 100, 4
_LOOK = 40  # replicates at each n while the range is sought
_MOST_LOOKS = 20
_LONGEST_STEP = 4.0
# Sizes as shares of the best guess so far, and each stage's share of the replicates.
_STAGES = (((0.35, 0.65, 1.0, 1.4, 2.0), 0.3), ((0.88, 1.0, 1.14), 0.7))
_NEAR = 3.5  # sizes further than this factor from the guess are left out of the fitted curve


@dataclass(frozen=True)
class SampleSize:
    """The least `n` that reaches `power`.

    Attributes
    ----------
    n, lower, upper : int, with its 95% Monte Carlo interval; `upper` may be infinite
    events : the number that `n` subjects are expected to have
    curve : a row for each size that was simulated: `power` and its `mcse`, the `fitted` power, the
        mean number of `events`, `replicates`, and the `failures` among them
    """

    n: int
    lower: int
    upper: float
    power: float
    events: float
    curve: pd.DataFrame

    def __str__(self) -> str:
        return (
            f"{self.n:,} subjects give a power of {self.power:g}, with about {self.events:,.0f} "
            f"events. The Monte Carlo interval is {self.lower:,} to {self.upper:,}."
        )


def sample_size(
    *,
    power: float = 0.8,
    term: Any = 0,
    alpha: float = 0.05,
    fixed: Mapping[str, Any] | None = None,
    generator: Callable[..., Any] | None = None,
    pilot: Any = None,
    method: Any = None,
    replicates: int = 2000,
    max_n: int = 100_000,
    seed: int = 0,
    n_jobs: int | None = -1,
    timeout: float | None = None,
) -> SampleSize:
    """Find the number of subjects at which a two-sided test has `power`.

    A fit that fails counts as one that does not reject.

    Parameters
    ----------
    term : int or str
        What is tested: a coefficient's place or name, or a term whose coefficients are all zero.
    alpha : float
        The test's level.
    fixed : dict
        The generator's arguments, other than `n`.
    generator : function, optional
        By default `simulate.design`, or with a `pilot` `simulate.from_model`, which needs `data`,
        and `censoring` or `censored_share`.
    pilot : a fitted model, optional
        It is taken as the truth.
    method : HazardRegression, or a function of (X, y) that returns a p-value
        By default a regression that is the `pilot`'s, or else a plain one.
    replicates : int
        Over all sizes. The default places n within about 5%.
    seed, n_jobs, timeout
        As for a `Study`.
    """
    power = check_number("power", power, 0, 1, above=True)
    alpha = check_number("alpha", alpha, 0, 1, above=True)
    if not alpha < power <= 0.995:
        raise ValueError(f"power must lie above alpha and be at most 0.995, but is {power:g}.")
    check_count("replicates", replicates, 200, 10**8)
    check_count("max_n", max_n, _LEAST_N, 10**8)
    simulation = _Simulation(fixed, generator, pilot, method, term, alpha, seed, n_jobs, timeout)
    guess = _first_guess(simulation, power, alpha, max_n)
    for shares, portion in _STAGES:
        sizes = {min(max(round(share * guess), _LEAST_N), max_n) for share in shares}
        simulation.run(sizes, math.ceil(portion * replicates / len(sizes)))
        found = _read_curve(simulation.curve(), power, guess)
        guess = found.n
    if found.n > max_n:
        raise ValueError(f"A power of {power:g} takes about {found.n:,} subjects, past max_n.")
    return found


class _Simulation:
    """Gathers the rejections at each size that it is asked for."""

    def __init__(
        self,
        fixed: Any,
        generator: Any,
        pilot: Any,
        method: Any,
        term: Any,
        alpha: float,
        seed: int,
        n_jobs: int | None,
        timeout: float | None,
    ) -> None:
        if isinstance(fixed, Mapping) and "n" in fixed:
            raise ValueError("fixed.n is what the search finds. Leave it out.")
        if pilot is not None:
            if generator is not None or not hasattr(pilot, "coef_"):
                raise ValueError("pilot must be a fitted model, and takes the place of generator.")
            if not {"censoring", "censored_share"} & set(fixed or {}):
                raise ValueError(
                    "A pilot does not know how its subjects were censored. Give fixed the "
                    "censored_share to expect, such as the pilot's own, or censoring=0."
                )
            generator, fixed = from_model, {**(fixed or {}), "model": pilot}
        if method is None:
            if not isinstance(pilot, HazardRegression | None):
                raise ValueError("pilot is no HazardRegression, so say in method what to test by.")
            method = HazardRegression() if pilot is None else clone(pilot)
        if hasattr(method, "fit") and not isinstance(method, HazardRegression):
            raise TypeError(
                "method must be a HazardRegression, or a function that gives a p-value."
            )
        self._study = partial(
            Study,
            methods={"test": method},
            measures={"rejects": partial(_rejects, term, alpha), "events": _events},
            generator=generator or design,
            fixed=fixed,
            timeout=timeout,
        )
        self._seed, self._n_jobs = check_count("seed", seed, 0, 2**56), n_jobs
        self._fits: list[pd.DataFrame] = []

    def run(self, sizes: Iterable[int], replicates: int) -> pd.DataFrame:
        seed = 64 * self._seed + len(self._fits)  # or a size that comes again would repeat its data
        with tempfile.TemporaryDirectory() as out:
            study = self._study(scenarios={"n": sorted(sizes)}, seed=seed)
            fits = study.run(out, replicates, n_jobs=self._n_jobs).replicates()
        self._fits.append(fits := fits.fillna({"rejects": 0.0}).assign(failed=fits["error"] != ""))
        return fits

    def curve(self) -> pd.DataFrame:
        table = (
            pd.concat(self._fits)
            .groupby("n", as_index=False)
            .agg(
                power=("rejects", "mean"),
                events=("events", "mean"),
                replicates=("rejects", "size"),
                failures=("failed", "sum"),
            )
        )
        table.insert(
            2, "mcse", np.sqrt(table["power"] * (1 - table["power"]) / table["replicates"])
        )
        return table


def _rejects(term: Any, alpha: float, trial: Trial) -> bool:
    p_value = _p_value(trial.model, term) if hasattr(trial.model, "wald_tests") else trial.model
    if not 0 <= float(p_value) <= 1:
        raise ValueError(f"The method gave {p_value}, which is no p-value.")
    return bool(p_value < alpha)


def _p_value(model: HazardRegression, term: Any) -> float:
    p_values = model.summary()["p_value"]
    if isinstance(term, int) and 0 <= term < len(p_values):
        return p_values.iloc[term]
    if term in p_values.index.tolist():
        return p_values[term]
    joint = model.wald_tests()["p_value"]
    if term not in joint.index.tolist():
        raise ValueError(f"term is {term!r}, but the model has {listed(joint.index, 10)}.")
    return joint[term]


def _events(trial: Trial) -> int:
    return int(np.count_nonzero(trial.draw.y["event"]))


def _first_guess(simulation: _Simulation, power: float, alpha: float, max_n: int) -> int:
    """Step as if the test's z grew with the root of n, until a size has a middling power."""
    n, critical, all_failed = min(_FIRST_N, max_n), -ndtri(alpha / 2), False
    for _ in range(_MOST_LOOKS):
        fits = simulation.run([n], _LOOK)
        if fits["failed"].all() and (all_failed or n == max_n):
            raise ValueError(f"Every fit fails, even with {n:,} subjects. {fits['error'].iloc[0]}")
        all_failed, share = fits["failed"].all(), (fits["rejects"].sum() + 0.5) / (_LOOK + 1)
        step = ((critical + ndtri(power)) / max(critical + ndtri(share), 1e-3)) ** 2
        if share > 0.95:  # which says only that n is ample
            step = min(step, 0.5)
        guess = max(round(n * min(max(step, 1 / _LONGEST_STEP), _LONGEST_STEP)), _LEAST_N)
        if n == max_n and share < power - 3 * math.sqrt(power * (1 - power) / _LOOK):
            raise ValueError(
                f"The power is only about {fits['rejects'].mean():.2f} at max_n={max_n:,}. Check "
                "that the term has an effect, or raise max_n."
            )
        if 0.35 < share <= 0.95 or min(guess, max_n) == n:
            break
        n = min(guess, max_n)
    return min(guess, max_n)


def _read_curve(curve: pd.DataFrame, power: float, guess: int) -> SampleSize:
    """The power's probit is nearly a line in the root of n. Its band gives Fieller's interval."""
    near = curve[curve["n"].between(guess / _NEAR, guess * _NEAR)]
    rejections = (near["power"] * near["replicates"]).round().to_numpy()
    weight = np.append(rejections, near["replicates"] - rejections)
    y = make_target(np.ones(len(weight)), np.arange(len(weight)) < len(near))
    line = HazardRegression(link="probit", baseline=PerPeriod(), weight_type="frequency")
    sizes = np.unique(np.geomspace(1, 20 * guess, 20_000).round())
    try:
        line.fit(np.sqrt(np.tile(near["n"], 2))[:, None], y, weight)
        lower, upper = (
            side[:, 0] for side in line.predict_hazard_interval(np.sqrt(sizes)[:, None])
        )
        fitted = line.predict_hazard(np.sqrt(sizes)[:, None])[:, 0]
    except ValueError:  # no rejection, or nothing else
        lower = upper = fitted = np.zeros(len(sizes))
    if not fitted[0] < power < fitted[-1]:
        raise ValueError(
            f"The power does not rise through {power:g}:\n{curve.to_string(index=False)}"
        )
    least, n, most = (sizes[side >= power].min(initial=np.inf) for side in (upper, fitted, lower))
    shown = np.interp(curve["n"], sizes, fitted)
    events = n * (near["events"] / near["n"]).mean()
    curve.insert(3, "fitted", np.where(curve.index.isin(near.index), shown, np.nan))
    return SampleSize(
        int(n), int(least), int(most) if most < np.inf else most, power, events, curve
    )
