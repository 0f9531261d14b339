"""Other data and other jobs, each against the fastest peer that does the same job."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import dsurv
from bench import jobs, peers, report, table, workloads
from bench.report import Row
from bench.workloads import cohort, normal

EVERY_PEER = "BENCH_EVERY_PEER"  # set this variable to run the slower peers too


class Case(NamedTuple):
    title: str
    data: Callable[[], Any]  # which has an X and a y
    race: Callable[[Any, list[str]], jobs.Race]
    peers: str
    slower: str = ""  # tried, and left out to save time


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray


def binary(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    return 1.0 * (normal(rng, n, p) > 0.8)


def scattered(rng: np.random.Generator, n: int, p: int) -> Any:
    return sparse.random_array((n, p), density=0.01, format="csc", rng=rng, data_sampler=rng.normal)


def drifting(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    return 0.8 * normal(rng, n, 1, p) + 0.6 * normal(rng, n, 20, p)


def dummies(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Factors of five levels, at four columns each."""
    return np.eye(5)[rng.integers(5, size=(n, p // 4)), 1:].reshape(n, p)


def factor_first(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    return np.column_stack([rng.integers(-2, 3, n), normal(rng, n, p - 1)])


def survset(name: str, period: float, last: int, without: tuple[str, ...] = ()) -> Sample:
    """A data set from SurvSet (Drysdale, 2022), in periods and censored after the `last`."""
    with peers.shared() as folder:
        peers.run("sksurv", "survset", folder, name=name)
        frame = pd.read_csv(folder / "data.csv")
    time = np.maximum(np.ceil(frame["time"] / period), 1)
    y = dsurv.make_target(np.minimum(time, last), (frame["event"] == 1) & (time <= last))
    X = pd.get_dummies(frame.drop(columns=["pid", "time", "event", *without]), drop_first=True)
    return Sample(X.to_numpy(float), y)


def _path(title: str, data: Callable[[], Any], kept: str, slower: str, **options: Any) -> Case:
    return Case(f"Path: {title}", data, partial(jobs.path, **options), kept, slower)


def _cohort(*shape: int, **options: Any) -> Callable[[], Any]:
    return partial(cohort, *shape, **options)


def _correlated(correlation: float) -> Callable[[], Any]:
    return _cohort(2_000, 100, 20, columns=partial(normal, correlation=correlation))


def _sizes(key: str, title: str, race: Any, kept: str, slower: str = "") -> dict[str, Case]:
    return {
        f"{key}-{size}": Case(f"{title}, {size}", _cohort(n, 10, 20), race, kept, slower)
        for size, n in {"small": 300, "large": 50_000}.items()
    }


_ADELIE = ("adelie", "glmnet, glum")
_SURVIVAL = "PyPI survival"
CASES = {
    "square": _path("square", _cohort(1_000, 500, 20), *_ADELIE),
    "narrow": _path("narrow", _cohort(30_000, 10, 20), *_ADELIE),
    "binary": _path("binary columns", _cohort(3_000, 100, 20, columns=binary), *_ADELIE),
    "sparse": _path(
        "sparse, 1% filled", _cohort(20_000, 2_000, 10, columns=scattered), "adelie", "glmnet"
    ),
    "correlated-0.9": _path("correlation 0.9", _correlated(0.9), *_ADELIE),
    "correlated-0.99": _path("correlation 0.99", _correlated(0.99), *_ADELIE),
    "rare": _path("rare events", _cohort(10_000, 30, 20, rarity=100), "glum", "adelie, glmnet"),
    "periods": _path("300 periods", _cohort(1_000, 30, 300), *_ADELIE),
    "person-period": _path(
        "covariates that vary", _cohort(2_000, 30, 20, columns=drifting), *_ADELIE
    ),
    "factors": _path(
        "30 factors", _cohort(2_000, 120, 20, columns=dummies), "adelie", "", group_size=4
    ),
    "path-cloglog": _path("cloglog", _cohort(2_000, 50, 20), "glum", "glmnet", link="cloglog"),
    "path-probit": _path("probit", _cohort(2_000, 50, 20), "adelie", "glmnet", link="probit"),
    "DLBCL": _path("DLBCL", partial(survset, "DLBCL", 1, 10), "adelie", "glmnet"),
    "hdfail": _path("hdfail", partial(survset, "hdfail", 182.5, 12, ("fac_brand",)), *_ADELIE),
    "cv-small": Case(
        "Cross-validation, small", _cohort(100, 100, 10), jobs.cross_validation, "adelie", "glmnet"
    ),
    "cv-large": Case(
        "Cross-validation, large", _cohort(2_000, 50, 20), jobs.cross_validation, "adelie", "glmnet"
    ),
    "cloglog": Case(
        "Regression: cloglog",
        _cohort(5_000, 20, 20),
        partial(jobs.regression, link="cloglog"),
        "R glm.fit",
        "statsmodels GLM",
    ),
    "probit": Case(
        "Regression: probit",
        _cohort(5_000, 20, 20),
        partial(jobs.regression, link="probit"),
        "statsmodels Probit",
        "R glm.fit, statsmodels GLM",
    ),
    "formula-small": Case(
        "Formula, small",
        _cohort(200, 10, 10, columns=factor_first),
        jobs.formula,
        "R glm",
        "statsmodels",
    ),
    "formula-large": Case(
        "Formula, large",
        _cohort(10_000, 10, 20, columns=factor_first),
        jobs.formula,
        "statsmodels",
        "R glm",
    ),
    "smooth-small": Case(
        "Regression: 3 `s()`, small",
        partial(workloads.curved, 300),
        jobs.smooth,
        "mgcv bam",
        "mgcv gam",
    ),
    "smooth-large": Case(
        "Regression: 3 `s()`, large",
        partial(workloads.curved, 10_000),
        jobs.smooth,
        "mgcv bam",
        "mgcv gam",
    ),
    "boost-smooth": Case(
        "Boosting: 3 `s()`",
        partial(workloads.curved, 2_000),
        partial(jobs.boosting, term="s"),
        "gamboost",
    ),
    "boost-varying": Case(
        "Boosting: 3 `tv()`",
        partial(workloads.varying, 2_000),
        partial(jobs.boosting, term="tv"),
        "gamboost",
    ),
    **_sizes("predict", "Predicted survival", jobs.prediction, "statsmodels"),
    **_sizes(
        "harrell", "Harrell's C", jobs.harrell, _SURVIVAL, "R survival, scikit-survival, lifelines"
    ),
    **_sizes("uno", "Uno's C", jobs.uno, _SURVIVAL, "R survival, scikit-survival"),
    **_sizes("brier", "Brier score", jobs.brier, _SURVIVAL, "scikit-survival"),
    **_sizes("auc", "AUC by period", jobs.auc, f"{_SURVIVAL}, scikit-learn"),
    **_sizes("life", "Life table", jobs.life_table, _SURVIVAL, "R survival, lifelines"),
}


def measure(name: str) -> Iterator[Row]:
    case = CASES[name]
    names = case.peers.split(", ")
    if case.slower and os.environ.get(EVERY_PEER):
        names += case.slower.split(", ")
    data = case.data()
    answers, ours, accuracy = case.race(data, names)
    peer = report.fastest(answers.values())
    (winner, seconds), *others = report.times(
        dict(sorted(answers.items(), key=lambda item: item[1]["seconds"]))
    ).items()
    before = {
        "Case": case.title,
        "Size": table.shape(*data.X.shape, int(data.y["time"].max())),
        "Fastest peer": winner,
        "Seconds": seconds,
    }
    slower = [" in ".join(other) for other in others]
    slower += [own for own in case.slower.split(", ") if own and own not in answers]
    after = {"Accuracy": accuracy, "Slower peers": ", ".join(slower)}
    yield report.contest("variety", before, peer, ours, after)
