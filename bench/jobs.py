"""The variety suite's races: who does each job, and how the answers are compared."""

from functools import partial
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from bench import lasso, peers, report, workloads
from bench.peers import Answer
from bench.workloads import expand

Job = tuple[str, str, dict[str, Any]]  # a worker, its job, and the settings

FOLDS = 10
ITERATIONS = 500  # gamboost's
OUR_ITERATIONS = {"s": 1500, "tv": 1000}  # enough to come as near the truth
FORMULA = "x0 + x1 * x2 + x3 + x4 + x5"  # x0 is a factor
CURVED = ["x0", "x1", "x2"]


class Race(NamedTuple):
    answers: dict[str, Answer]  # by peer
    ours: dict[str, Answer]  # by build
    accuracy: str


def _errors(what: str, answers: dict[str, Answer], ours: dict[str, Answer], form: str) -> Race:
    peer, worst = report.fastest(answers.values()), max(own["error"] for own in ours.values())
    return Race(answers, ours, f"{what}: {peer['error']:{form}}, dsurv {worst:{form}}")


def _race(
    arrays: dict[str, Any],
    job: str,
    settings: dict[str, Any],
    offered: dict[str, Job],
    names: list[str],
    what: str = "values",
    truth: np.ndarray | None = None,
) -> Race:
    """Compare the answers' values with each other, or as hazards with the `truth`'s log-odds."""
    with peers.shared(**arrays) as folder:
        answers = {
            name: peers.run(*offered[name][:2], folder, **offered[name][2]) for name in names
        }
        ours = peers.ours(job, folder, **settings)
    if truth is not None:
        for answer in [*answers.values(), *ours.values()]:
            answer["error"] = np.sqrt(np.mean((logit(answer["value"]) - truth) ** 2))
        return _errors("error", answers, ours, ".3f")
    value = np.array(report.fastest(answers.values())["value"])
    gap = max(np.abs(value - own["value"]).max() for own in ours.values())
    return Race(answers, ours, f"{what} within {gap:.1g}" if gap else f"equal {what}")


def path(data: Any, names: list[str], link: str = "logit", group_size: int = 1) -> Race:
    cells = expand(data.X, data.y, group_size=group_size)
    return _errors("violation", *lasso.race(cells, names, link), ".0e")


def cross_validation(data: Any, names: list[str]) -> Race:
    cells = expand(data.X, data.y, 5)
    arrays = cells.arrays() | {"alphas": lasso.grid(cells), "fold": np.arange(len(data.y)) % FOLDS}
    offered = {"glmnet": ("r", "cv.glmnet", {}), "adelie": ("adelie", "cv", {})}
    return _race(arrays, "cross_validation", {"n_basis": 5}, offered, names, "places on the path")


def regression(data: Any, names: list[str], link: str) -> Race:
    offered = {"R glm.fit": ("r", "glm.fit", {"link": link})} | {
        f"statsmodels {model}": ("statsmodels", "regression", {"model": model, "link": link})
        for model in ("GLM", "Probit")
    }
    arrays = expand(data.X, data.y).arrays()
    return _race(arrays, "deviance", {"link": link}, offered, names, "deviances")


def formula(data: Any, names: list[str]) -> Race:
    given = {"formula": FORMULA}
    offered = {"R glm": ("r", "glm", given), "statsmodels": ("statsmodels", "by_formula", given)}
    return _race(expand(data.X, data.y).arrays(), "deviance", given, offered, names, "deviances")


def _terms(pattern: str) -> str:
    return " + ".join(pattern.format(x=x) for x in CURVED)


def _hazards(
    data: workloads.Known, settings: dict[str, Any], offered: dict[str, Job], names: list[str]
) -> Race:
    cells = expand(data.X, data.y)
    truth = data.eta[cells.row, cells.period]
    return _race(cells.arrays(), "hazards", settings, offered, names, truth=truth)


def smooth(data: workloads.Known, names: list[str]) -> Race:
    given = {"formula": "outcome ~ s(period, bs = 'cr') + " + _terms("s({x}, bs = 'cr')")}
    offered = {f"mgcv {job}": ("mgcv", job, given) for job in ("gam", "bam")}
    return _hazards(
        data, {"model": "HazardRegression", "formula": _terms("s({x})")}, offered, names
    )


def boosting(data: workloads.Known, names: list[str], term: str) -> Race:
    learners = _terms("bbs({x})" if term == "s" else "bbs(period, by = {x})")
    given = {"formula": f"outcome ~ bbs(period) + {learners}", "iterations": ITERATIONS}
    settings = {"model": "HazardBoosting", "formula": _terms(term + "({x})")}
    settings |= {"n_estimators": OUR_ITERATIONS[term], "learning_rate": 0.4 / log(2)}
    return _hazards(data, settings, {"gamboost": ("r", "gamboost", given)}, names)


def prediction(data: Any, names: list[str]) -> Race:
    offered = {"statsmodels": ("statsmodels", "prediction", {})}
    return _race(expand(data.X, data.y).arrays(), "prediction", {}, offered, names)


def _metric(data: Any, names: list[str], job: str, in_r: str = "", **settings: Any) -> Race:
    last = int(data.y["time"].max())
    risk = data.X[:, :10] @ workloads.EFFECTS
    survival = np.cumprod(expit(-risk[:, None] - workloads.baseline_of(last)), axis=1)
    # Periods with cases and controls, which leaves out the last.
    times = np.unique(data.y["time"][data.y["event"] & (data.y["time"] < last)]).astype(int)
    arrays = {"risk": risk, "survival": survival[:, times - 1], "times": times}
    workers = {
        "PyPI survival": "survival",
        "lifelines": "lifelines",
        "scikit-survival": "sksurv",
        "scikit-learn": "sksurv",
    }
    offered = {name: (worker, job, settings) for name, worker in workers.items()}
    offered["R survival"] = ("r", in_r, settings)
    return _race(workloads.spells(data.X, data.y) | arrays, job, settings, offered, names)


harrell = partial(_metric, job="concordance", in_r="concordancefit", method="harrell")
uno = partial(harrell, method="uno")
brier = partial(_metric, job="brier")
auc = partial(_metric, job="auc")
life_table = partial(_metric, job="life_table", in_r="survfit")
