"""Fits by the day: against Cox's model, and against our own by the half-year."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import dsurv
from bench import peers, report, table, workloads
from bench.report import Row

N, P, DAYS, HALF_YEAR = 40_000, 24, 2_557, 182.625
N_CAUSES = 3
# Our call, and the peer's.
CASES: dict[str, tuple[str, dict[str, Any], str | None]] = {
    "regression": ("HazardRegression", {}, "coxph"),
    "cloglog": ("HazardRegression", {"link": "cloglog"}, "coxph"),
    "probit": ("HazardRegression", {"link": "probit"}, None),
    "robust": ("HazardRegression", {"robust": True}, None),
    "path": ("lasso_path", {}, "cox_path"),
    "lasso": ("HazardLasso", {}, None),
    "boosting": ("HazardBoosting", {"n_estimators": 100}, None),
    "causes": ("HazardRegression", {}, None),
    "varying": ("HazardRegression", {"formula": ". + tv(x0) + tv(x1)"}, None),
    "intercepts": ("HazardRegression", {"baseline": "PerPeriod"}, None),
}


def draw() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, real times and events: a falling hazard, and follow-up of up to seven years."""
    rng = np.random.default_rng(workloads.SEED)
    X = workloads.normal(rng, N, P)
    times = 4_000 * (rng.exponential(size=N) * np.exp(-X[:, :10] @ workloads.EFFECTS)) ** 1.25
    ends = np.minimum(rng.uniform(100, 2 * DAYS, N), DAYS)
    return X, np.minimum(times, ends), times <= ends


def measure(name: str) -> Iterator[Row]:
    (call, settings, peer), (X, times, event) = CASES[name], draw()
    ours, outcome = {}, {"event": event}
    if name == "causes":
        outcome["cause"] = event * (1 + np.arange(N) % N_CAUSES)
    for width in (1, HALF_YEAR):
        with peers.shared(X=X, time=np.ceil(times / width), **outcome) as folder:
            (ours[width],) = peers.run("ours", "estimators", folder, calls=[(call, settings)])[
                "costs"
            ]
    arguments = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    arguments = arguments.replace("'PerPeriod'", "PerPeriod()")
    cells = {"Call": f"`{call}({arguments})`" + f", {N_CAUSES} causes" * (name == "causes")}
    by_day, by_half_year = (cost["seconds"] for cost in ours.values())
    widths = {"By the half-year": table.timed_ratio(by_half_year, by_day / by_half_year)}
    if peer is None:
        yield Row("daily", cells | {"dsurv": table.seconds(by_day)} | widths)
        return
    y = dsurv.make_target(np.ceil(times), event)
    if peer == "coxph":
        coefs, more = dsurv.HazardRegression(**settings).fit(X, y).coef_, {}
    else:  # the same penalties, per subject instead of per cell
        path = dsurv.lasso_path(X, y)
        X, coefs = X / path.scales, path.coefs * path.scales
        more = {"alphas": path.alphas * y["time"].mean()}
    with peers.shared(X=X, time=y["time"], event=event, **more) as folder:
        answer = peers.run("r", peer, folder)
    package = "survival's `coxph`" if peer == "coxph" else "glmnet's Cox path"
    cells |= {"Peer": f"{package} {answer['version']}", "Seconds": table.seconds(answer["seconds"])}
    after = {"Difference": f"{np.abs(coefs - answer['coefs']).max():.0e}"} | widths
    yield report.contest("daily", cells, answer, {peers.BEST: ours[1]}, after)
