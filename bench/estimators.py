"""The estimators as users call them, and two workers against one."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from bench import peers, table, workloads
from bench.peers import Answer
from bench.report import Row
from dsurv.simulate import Draw

Call = tuple[str, dict[str, Any]]  # a name in dsurv, and its settings

CASES = [*workloads.SHAPES, "study"]
CALLS: dict[str, Call] = {
    "`lasso_path()`": ("lasso_path", {}),
    "`HazardLasso()`": ("HazardLasso", {}),
    '`HazardLasso(alpha="cv")`': ("HazardLasso", {"alpha": "cv"}),
    "`HazardBoosting()`": ("HazardBoosting", {}),
}


def one_and_two(data: Draw, calls: dict[str, Call]) -> dict[str, tuple[Answer, float]]:
    """Each call's cost with one worker, and its speed-up with two."""
    every = [(name, own | {"n_jobs": count}) for count in (1, 2) for name, own in calls.values()]
    with peers.shared(**workloads.spells(data.X, data.y)) as folder:
        costs = peers.run("ours", "estimators", folder, calls=every)["costs"]
    return {
        label: (one, one["seconds"] / two["seconds"])
        for label, one, two in zip(calls, costs, costs[len(calls) :], strict=False)
    }


def measure(name: str) -> Iterator[Row]:
    if name == "study":
        one, two = _study_seconds(1), _study_seconds(2)
        cells = {"Command": "`dsurv reproduce lasso-vs-boosting`", "One worker": table.seconds(one)}
        cells |= {"Two": table.timed_ratio(two, one / two)}
        yield Row("reproduce", cells)
        return
    cells = {
        label: table.timed_ratio(cost["seconds"], speed_up)
        for label, (cost, speed_up) in one_and_two(workloads.draw(name), CALLS).items()
    }
    yield Row("workers", {"Workload": name} | cells)


def _study_seconds(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = ["reproduce", "lasso-vs-boosting", "--out", folder, "--jobs", str(jobs)]
        start = perf_counter()
        subprocess.run([sys.executable, "-m", "dsurv", *command], check=True, capture_output=True)
        return perf_counter() - start
