"""Regression against statsmodels on the expanded table, whose cost is not counted."""

from collections.abc import Iterator

import numpy as np

from bench import peers, report, table, workloads
from bench.report import Row

CASES = ["paper20", "cohort"]  # the others are too wide for regression, or too long for the peer


def measure(name: str) -> Iterator[Row]:
    data, size = workloads.draw(name), workloads.n_basis(name)
    # With all 20 columns, the events of the paper's design can be separated.
    X = data.X[:, 4:] if name == "paper20" else data.X
    with peers.shared(**workloads.expand(X, data.y, size).arrays()) as folder:
        answers = {
            f"`{model}`, statsmodels": peers.run("statsmodels", "regression", folder, model=model)
            for model in ("GLM", "Logit")
        }
        ours = peers.run("ours", "regression", folder, n_basis=size, penalty=0)
        smoothed = peers.run("ours", "regression", folder)["seconds"]
    peer = report.fastest(answers.values())
    after = {
        # The peer's columns are standardised, which leaves z as it is.
        "Difference in z": f"{np.abs(np.subtract(ours['z'], peer['z'])).max():.0e}",
        "With a REML baseline": table.timed_ratio(smoothed, peer["seconds"] / smoothed),
    }
    before = {"Workload": name} | report.times(answers)
    yield report.contest("regression", before, peer, {peers.BEST: ours}, after)
