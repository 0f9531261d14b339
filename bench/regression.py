"""Regression against statsmodels on the expanded table, whose cost is not counted."""

from dataclasses import replace

import numpy as np

from bench import peers, table, workloads

NAMES = ["paper20", "cohort"]  # the others are too wide for regression, or too long for the peer


def run(only: list[str] | None) -> None:
    table.header("workload", "solver", "seconds", "speed-up", "difference in z", "peak MB")
    for name in workloads.names(only):
        if name in NAMES:
            compare(name)


def compare(name: str) -> None:
    data, size = workloads.draw(name), workloads.n_basis(name)
    # With all 20 columns, the events of the paper's design can be separated.
    data = replace(data, X=data.X[:, 4:]) if name == "paper20" else data
    cells, answers = workloads.expand(name, data), {}
    with peers.shared(**workloads.arrays(data, cells)) as folder:
        for model in ("GLM", "Logit"):
            answer = peers.run("statsmodels", model, folder)
            answers[f"statsmodels {answer['version']} {model}"] = answer
        fastest = min(answers.values(), key=lambda answer: answer["seconds"])
        for build in peers.BUILDS:
            answers[f"dsurv {build}"] = peers.run(
                "ours", "regression", folder, build, n_basis=size, penalty=0
            )
            answers[f"dsurv {build}, REML baseline"] = peers.run(
                "ours", "regression", folder, build
            )
    for solver, answer in answers.items():
        # The peer's columns are standardised, which leaves z as it is.
        difference = np.abs(np.subtract(answer["z"], fastest["z"])).max() if answer["z"] else None
        table.row(
            name,
            solver,
            table.seconds(answer["seconds"]),
            table.ratio(fastest["seconds"] / answer["seconds"]),
            "-" if difference is None else f"{difference:.0e}",
            table.megabytes(answer["peak"]),
        )
