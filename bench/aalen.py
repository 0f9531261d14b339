"""Aalen's model on untied times, against the peers' least squares."""

import numpy as np

import dsurv
from bench import peers, table, workloads

SHAPES = {
    "100x4": (100, 4),
    "5000x20": (5_000, 20),
    "50000x10": (50_000, 10),
    "500000x10": (500_000, 10),
}
# Each peer's worker, and the most rows it gets: aareg and lifelines need rows times events in
# memory. The last shape is there to show how dsurv grows.
PEERS = {
    "timereg": ("r", 50_000),
    "survival": ("survival", 50_000),
    "survival, arrays": ("survival", 50_000),
    "aareg": ("r", 5_000),
    "lifelines": ("lifelines", 5_000),
}
CALLS = {
    "`aalen_path(alpha=0)`": {"alpha": 0},
    "`AalenRidge(alpha=0)`": {"alpha": 0, "estimator": True},
    "`aalen_path()`, L-curve": {"alpha": "lcurve"},
    '`aalen_path(alpha="cv")`': {"alpha": "cv"},
}


def run(only: list[str] | None) -> None:
    table.header("n x p", "solver", "seconds", "speed-up", "error", "peak MB", "X MB")
    for name in SHAPES:
        if only is None or name in only:
            compare(name)


def compare(name: str) -> None:
    n, p = SHAPES[name]
    rng = np.random.default_rng(workloads.SEED)
    X = rng.random((n, p))
    y = dsurv.simulate.additive_hazard(
        X, np.full(p, 2 / p), 0.25, censoring=0.4, random_state=rng
    ).y
    # Ranks, as R ties times that are close.
    time, event = y["time"].argsort().argsort() + 1.0, y["event"]
    halfway = float(np.median(time[event]))
    answers = {}
    with peers.shared(X=X, time=time, event=event) as folder:
        for peer, (worker, most) in PEERS.items():
            if n <= most:
                answer = peers.run(worker, peer, folder, until=halfway)
                answers[f"{peer} {answer['version']}"] = answer
        fastest = min((answer["seconds"] for answer in answers.values()), default=None)
        for build in peers.BUILDS:
            for call, settings in CALLS.items():
                answers[f"{call} {build}"] = peers.run(
                    "ours", "aalen", folder, build, until=halfway, **settings
                )
    exact = _direct(X, time, event, halfway)
    for solver, answer in answers.items():
        error = np.abs(np.array(answer["coef"]) - exact).max() if answer["coef"] else None
        table.row(
            name,
            solver,
            table.seconds(answer["seconds"]),
            table.ratio(fastest / answer["seconds"]) if fastest else "-",
            "-" if error is None else f"{error:.0e}",
            table.megabytes(answer["peak"]),
            table.megabytes(X.nbytes),
        )


def _direct(X: np.ndarray, time: np.ndarray, event: np.ndarray, until: float) -> np.ndarray:
    """The cumulative coefficients at `until`, from the normal equations."""
    order = np.argsort(-time)
    Y = np.column_stack([np.ones(len(X)), X])[order].astype(np.longdouble)
    late = np.count_nonzero(time > until)
    gram, total = Y[:late].T @ Y[:late], np.zeros(Y.shape[1])
    for row, fails in zip(Y[late:], event[order][late:], strict=True):
        gram += np.outer(row, row)
        if fails:
            total += np.linalg.solve(gram.astype(float), row.astype(float))
    return total
