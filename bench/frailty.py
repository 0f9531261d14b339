"""A random intercept against lme4's glmer on the expanded table, whose cost is not counted."""

from collections.abc import Iterator

from bench import agreement, peers, workloads
from bench.report import Row

# Quadrature points, from the quickest up. With 0, the coefficients ignore the Laplace correction.
POINTS = {0: "nAGQ=0", 1: "Laplace", 7: "nAGQ=7"}
CASES = {"5k": [0, 1, 7], "50k": [0, 1]}
LIMIT = 60  # seconds, after which glmer is stopped


def measure(name: str) -> Iterator[Row]:
    data, answers = workloads.draw_clustered(name), {}
    cells = workloads.expand(data.X, data.y)
    with peers.shared(cluster=data.cluster, **cells.arrays()) as folder:
        for points in CASES[name]:
            answer = peers.run("r", "glmer", folder, points=points, limit=LIMIT)
            answers[f"{POINTS[points]}, lme4"] = answer
            if answer.get("stopped"):
                break
        ours = peers.run("ours", "frailty", folder, n_basis=cells.n_splines + 1)
    yield agreement.row("frailty", cells, answers, ours, rough=1)
