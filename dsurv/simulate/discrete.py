"""Draws from discrete-time hazard models."""

from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.frailty import MAX_SD
from dsurv.data.checks import (
    Seed,
    check_choice,
    check_count,
    check_flag,
    check_length,
    check_number,
    make_generator,
)
from dsurv.data.covariates import MAX_MAGNITUDE
from dsurv.data.outcome import Target, label_codes, make_target, read_labels
from dsurv.data.spells import MAX_PERIODS
from dsurv.simulate.arguments import read_baseline, read_effects, read_entries, read_values
from dsurv.simulate.censoring import censor
from dsurv.simulate.columns import renumbered_rows
from dsurv.simulate.events import cut_spells, draw_causes, draw_events
from dsurv.simulate.survivors import cells_before_entry, draw_survivors
from dsurv.spec.links import get_link


@dataclass(frozen=True)
class Draw:
    """Simulated data, with the truth behind it.

    Attributes
    ----------
    X, y : a row per subject; or per spell, if the covariates vary or events recur
    coef : (p,); (periods, p) if the effects vary; (causes, p) for competing risks
    baseline : (periods,) or (causes, periods), for the periods 1, 2, ...
    link : str
    censoring : (periods,), the chance of being censored after surviving each
    names : of the coefficients, where X is a DataFrame
    frailty, cluster : each row's random intercept and its cluster (from 0), or None
    frailty_sd : float
    cluster_column : the column of X that holds `cluster` and is no covariate, or None
    """

    X: Any
    y: Target
    coef: Floats
    baseline: Floats
    link: str
    censoring: Floats
    names: list[Any] | None = None
    frailty: Floats | None = None
    cluster: Indices | None = None
    # Not fields: those make the id, and so the seeds, of a scenario that is given a draw.
    frailty_sd: InitVar[float | None] = None
    cluster_column: InitVar[str | None] = None

    def __post_init__(self, frailty_sd: float | None, cluster_column: str | None) -> None:
        vars(self).update(frailty_sd=frailty_sd, cluster_column=cluster_column)

    @property
    def cluster_effects(self) -> Floats | None:
        """The random intercepts of the clusters 0, 1, ..., or None."""
        if self.frailty is None or self.cluster is None:
            return None
        return self.frailty[np.unique(self.cluster, return_index=True)[1]]


def discrete_hazard(
    X: Any,
    coef: Any,
    baseline: Any,
    *,
    link: str = "logit",
    censoring: Any = 0.0,
    censored_share: float | None = None,
    entry: Any = 0,
    frailty_sd: float = 0.0,
    frailty_at: str = "entry",
    cluster: Any = None,
    cluster_column: str | None = None,
    recurrent: bool = False,
    n_causes: int | None = None,
    random_state: Seed = None,
) -> Draw:
    """Draw an outcome for each subject, whose hazard has the predictor baseline[t] + x'coef.

    Parameters
    ----------
    X : array or DataFrame, (n, p); or (n, periods, p) for covariates that vary with time
        A factor has a coefficient for each level but its first.
    coef : (p,); (periods, p) for effects that vary with time; (causes, p) for competing risks
    baseline : (periods,), or (causes, periods) for competing risks
        Whoever survives the last period is censored there.
    censoring : float or (periods,)
        The chance of being censored after each period survived.
    censored_share : float, optional
        Sets one such chance, so that this share of the subjects is expected to end censored.
    entry : int or (n,)
        The subject is first at risk in the period after it.
    frailty_sd : float
        Of a normal intercept for each `cluster`, by default for each subject. Causes share it.
    frailty_at : {"entry", "origin"}
        Where it is normal. With "origin" a cluster is seen only if all its members last until
        their entries, so late entrants are the less frail. Every row of X is still drawn.
    cluster_column : str, optional
        Makes the draw's X a DataFrame with the clusters in this column, for `frailty=`.
    recurrent : bool
        Subjects stay at risk after an event, in a new spell on the same clock.
    n_causes : int, optional
        By default the rows of `baseline`; if that has no rows, the causes share it. They are
        labelled from 1, and their hazards are a multinomial logit.
    """
    levels, escape = read_baseline(baseline, n_causes), get_link(link).escape
    q = check_count("The number of periods in baseline", levels.shape[-1], 1, MAX_PERIODS)
    values, names = read_values(X, q)
    n, p, generator = len(values), values.shape[-1], make_generator(random_state)
    effects, competes = read_effects(coef, levels, p), levels.ndim == 2
    if competes and link != "logit":
        raise ValueError(f"link must be 'logit' for competing risks, not {link!r}.")
    if check_flag("recurrent", recurrent) and censored_share is not None:
        raise ValueError("censored_share is for subjects with one event. Give censoring instead.")
    entered = read_entries(entry, n, q)
    codes = frailty = None
    if cluster is not None:
        codes = label_codes(read_labels("cluster", cluster))
        check_length("cluster", codes, "X", n)
    at_origin = check_choice("frailty_at", frailty_at, ["entry", "origin"]) == "origin"
    sd = check_number("frailty_sd", frailty_sd, 0, MAX_SD if at_origin else MAX_MAGNITUDE)
    by_cause = (effects, levels) if competes else (effects[..., None, :], levels[None])
    if sd or cluster_column is not None:
        codes = np.arange(n) if codes is None else codes
        count = int(codes.max()) + 1
        if sd and at_origin and entered.any():
            subjects, etas = cells_before_entry(values, *by_cause, entered)
            frailty = draw_survivors(codes[subjects], etas, count, sd, escape, generator)[codes]
        elif sd:
            frailty = sd * generator.standard_normal(count)[codes]

    events = draw_events(values, *by_cause, frailty, entered, escape, recurrent, generator)
    time = np.full(n, q + 1)
    if not recurrent:
        time[events.subject] = events.time
    time, event, chances = censor(time, entered, q, censoring, censored_share, generator)

    table, start, subject, cause = values if names is None else X, entered, None, None
    if has_spells := recurrent or values.ndim == 3:
        subject, start, time, place = cut_spells(events, entered, time, values.ndim == 3)
        event = place >= 0
        table = values[subject, start] if values.ndim == 3 else renumbered_rows(table, subject)
        frailty = None if frailty is None else frailty[subject]
        codes = None if codes is None else codes[subject]
    if competes:
        seen = place[event] if has_spells else np.argsort(events.subject)
        rows = np.flatnonzero(event) if has_spells else events.subject[seen]
        cause = np.zeros(len(time), np.intp)
        cause[rows] = 1 + draw_causes(events.eta[seen], generator)
    y = make_target(
        time, event, entry=start if has_spells or start.any() else 0, subject=subject, cause=cause
    )
    if cluster_column is not None:
        table, names = _with_clusters(table, names, cluster_column, codes)
    truth = effects.copy(), levels.copy(), link, chances, names, frailty, codes, sd
    return Draw(table, y, *truth, cluster_column)


def _with_clusters(
    table: Any, names: list[Any] | None, column: Any, codes: Indices | None
) -> tuple[Any, list[Any]]:
    if not isinstance(column, str):
        raise TypeError(f"cluster_column must be a name, such as 'cluster', not {column!r}.")
    if names is None:
        names = [f"x{j}" for j in range(table.shape[1])]
        table = pd.DataFrame(table, columns=names)
    if not isinstance(table, pd.DataFrame):
        raise TypeError("cluster_column needs X as an array or a pandas DataFrame. Convert it.")
    if column in table.columns:
        raise ValueError(f"cluster_column is {column!r}, which is a covariate. Use another name.")
    return table.assign(**{column: codes}), names
