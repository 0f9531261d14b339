"""Rough baselines, crossed with the ways in which real samples are drawn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr

import dsurv

Floats = NDArray[np.float64]

BASELINES = ["flat", "steep", "humped", "spiked", "unequal"]
PERIODS = [5, 40, 2000]
EFFECT = 0.5  # of the column "effect"; every other has none
NULLS = ["fixed", "late", "cluster_level"]
NOISE = [f"noise_{j}" for j in range(3)]
N_SUBJECTS = 600


@dataclass(frozen=True)
class Sampling:
    n_clusters: int = N_SUBJECTS
    dependence: str | None = None  # "cluster" leaves the marginal model true; "frailty" does not
    weights: str | None = None
    enters_late: bool = False
    recurs: bool = False


SAMPLES = {
    "plain": Sampling(),
    "late entry": Sampling(enters_late=True),
    "case-cohort": Sampling(weights="case-cohort"),
    "survey": Sampling(weights="survey"),
    "8 clusters": Sampling(8, "cluster"),
    "40 clusters, survey, late entry": Sampling(40, "cluster", "survey", enters_late=True),
    "frailty of 8 clusters": Sampling(8, "frailty"),
    "frailty of pairs, late entry": Sampling(N_SUBJECTS // 2, "frailty", enters_late=True),
    "frailty, recurrent events": Sampling(dependence="frailty", recurs=True),
}


@dataclass(frozen=True)
class Draw:
    """`hazards` are those of a row of zeros, where the fitted model has such a thing."""

    X: pd.DataFrame
    y: Any
    weight: Floats | None
    hazards: Floats | None
    effect: float | None
    settings: dict[str, str] = field(default_factory=dict)  # that name the clusters' column


def hazards(baseline: str, q: int) -> Floats:
    """About two thirds of the subjects have their event in the q periods."""
    t = np.arange(1, q + 1)
    middle = (t - 0.5) / q
    match baseline:
        case "flat":
            rates = np.ones(q)
        case "steep":
            rates = np.diff(np.append(0, t) ** 0.5)
        case "humped":
            rates = 0.15 + np.exp(-(np.log(middle / 0.15) ** 2))
        case "spiked":  # a first-period peak and up to five renewals, with a third of the events
            is_spike = (t == 1) | (t % max(q // 5, 3) == 0)
            rates = 1 + is_spike * max(0.5 * q / is_spike.sum(), 4)
        case "unequal":
            rates = np.resize([1.0, 7, 30, 3, 14, 1, 30], q)
        case _:
            raise ValueError(f"baseline must be one of {BASELINES}, not {baseline!r}.")
    return -np.expm1(-1.1 * rates / rates.sum())


def draw(baseline: str, periods: int, sample: str, random_state: Any) -> Draw:
    rng, how, truth = (
        np.random.default_rng(random_state),
        SAMPLES[sample],
        hazards(baseline, periods),
    )
    n = N_SUBJECTS * (3 if how.weights else 1) // (3 if how.recurs else 1)
    count = min(how.n_clusters, n) if how.dependence else n
    sizes = np.linspace(1, 3, count)
    cluster = (
        np.arange(n) % count if count >= n // 2 else rng.choice(count, n, p=sizes / sizes.sum())
    )
    people = pd.DataFrame(rng.normal(size=(n, 5)), columns=["effect", "fixed", *NOISE])
    people["cluster_level"] = rng.permutation(np.arange(count) % 2)[cluster].astype(float)
    people["noise_0"] = rng.normal(size=count)[cluster]
    people["cluster"], shared = cluster, rng.normal(size=count)[cluster]
    predictor = EFFECT * people["effect"].to_numpy() + 0.7 * shared * (how.dependence == "frailty")
    if how.weights == "case-cohort":  # whose cases are rare
        truth = -np.expm1(np.log1p(-truth) / 7)
    latent = rng.normal(size=n)
    if how.dependence == "cluster":
        latent = 0.3 * shared + np.sqrt(1 - 0.3**2) * latent
    if how.recurs:
        who, entry, time, event = _recurrent(rng, logit(truth), predictor)
    else:
        survival = np.cumprod(expit(-logit(truth) - predictor[:, None]), axis=1)
        time = 1 + np.count_nonzero(survival > ndtr(latent)[:, None], axis=1)
        entry = (rng.random(n) < 0.6) * rng.integers(0, periods // 2 + 1, n) * how.enters_late
        end = np.minimum(entry + rng.geometric(0.3 / periods, n), periods)
        is_missed = time <= entry
        if how.dependence == "frailty":  # a pair is seen only if both last until they enter
            is_missed = np.isin(cluster, cluster[is_missed])
        who = np.flatnonzero(~is_missed)
        entry, event, time = entry[who], (time <= end)[who], np.minimum(time, end)[who]
    weight = None
    if how.weights:
        chance = _chances(rng, how.weights, event, people["fixed"].to_numpy()[who])
        kept = rng.random(len(who)) < chance
        who, entry, time, event, weight = (
            own[kept] for own in (who, entry, time, event, 1 / chance)
        )
    wait = np.ceil(rng.exponential(0.08 * periods + 0.7, n))[who]
    row, y, is_late = _split(who, entry, time, event, wait)
    X = people.iloc[who[row]].assign(late=is_late.astype(float)).reset_index(drop=True)
    return Draw(
        X if how.dependence else X.drop(columns="cluster"),
        y,
        None if weight is None else weight[row],
        None if how.dependence == "frailty" else truth,
        None if how.recurs else EFFECT,
        {how.dependence: "cluster"} if how.dependence else {},
    )


def _chances(rng: np.random.Generator, kind: str, event: Any, fixed: Floats) -> Floats:
    """Of being sampled. Ignoring them would bias the baseline, and the survey's "fixed" too."""
    if kind == "case-cohort":
        return np.where(event, 1.0, 0.15)
    return expit(-1 + 0.5 * rng.normal(size=len(event)) + event * (0.4 * np.tanh(fixed) + 0.4))


def _recurrent(rng: np.random.Generator, baseline: Floats, predictor: Floats) -> tuple[Any, ...]:
    """Each of a subject's first three events raises the chance of the next, as no frailty would."""
    q, spells = len(baseline), []
    who, entry = np.arange(len(predictor)), np.zeros(len(predictor), int)
    while len(who):
        odds = baseline + predictor[who, None] + 0.4 * min(len(spells), 3)
        hit = (rng.random(odds.shape) < expit(odds)) & (np.arange(q) >= entry[:, None])
        event = hit.any(axis=1)
        time = np.where(event, hit.argmax(axis=1) + 1, q)
        spells.append((who, entry, time, event))
        who, entry = who[time < q], time[time < q]
    return tuple(map(np.concatenate, zip(*spells, strict=True)))


def _split(who: Any, entry: Any, time: Any, event: Any, wait: Floats) -> tuple[Any, Any, Any]:
    """Cut each spell where a treatment without effect starts; also return rows and treatment."""
    before, after = np.flatnonzero(entry < wait), np.flatnonzero(wait < time)
    row = np.append(before, after)
    y = dsurv.make_target(
        np.append(np.minimum(time, wait)[before], time[after]),
        np.append((event & (time <= wait))[before], event[after]),
        entry=np.append(entry[before], np.maximum(entry, wait)[after]),
        subject=who[row],
    )
    return row, y, np.arange(len(row)) >= len(before)
