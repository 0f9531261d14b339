"""The estimators as users call them, and two workers against one."""

import subprocess
import sys
import tempfile
from time import perf_counter

from bench import peers, table, workloads

MODELS = {
    "lasso_path()": ("lasso_path", {}),
    "HazardLasso()": ("HazardLasso", {}),
    'HazardLasso(alpha="cv")': ("HazardLasso", {"alpha": "cv"}),
    "HazardBoosting()": ("HazardBoosting", {}),
}


def run(only: list[str] | None) -> None:
    table.header("workload", "call", "seconds", "with two workers", "speed-up", "peak MB")
    for name in workloads.names(only):
        data = workloads.draw(name)
        with peers.shared(X=data.X, time=data.y["time"], event=data.y["event"]) as folder:
            for label, (model, settings) in MODELS.items():
                if (name, model) == ("tall", "HazardBoosting"):  # minutes; see the boosting suite
                    continue
                one = peers.run("ours", "estimator", folder, model=model, **settings)
                cells = ["-", "-"]
                if label not in ("lasso_path()", "HazardLasso()"):
                    two = peers.run("ours", "estimator", folder, model=model, n_jobs=2, **settings)
                    cells = _compared(one["seconds"], two["seconds"])
                seconds, peak = table.seconds(one["seconds"]), table.megabytes(one["peak"])
                table.row(name, f"`{label}`", seconds, *cells, peak)
    if only is None or "study" in only:
        one, two = _study_seconds(1), _study_seconds(2)
        call = "`dsurv reproduce lasso-vs-boosting`"
        table.row("study", call, table.seconds(one), *_compared(one, two), "-")


def _compared(one: float, two: float) -> list[str]:
    return [table.seconds(two), table.ratio(one / two)]


def _study_seconds(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = ["reproduce", "lasso-vs-boosting", "--out", folder, "--jobs", str(jobs)]
        start = perf_counter()
        subprocess.run([sys.executable, "-m", "dsurv", *command], check=True, capture_output=True)
        return perf_counter() - start
