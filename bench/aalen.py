"""Aalen's model on untied times, against the peers' least squares."""

from collections.abc import Iterator

import numpy as np

import dsurv
from bench import peers, report, table, workloads
from bench.report import Row

CASES = {
    "100x4": (100, 4),
    "5000x20": (5_000, 20),
    "50000x10": (50_000, 10),
    "500000x10": (500_000, 10),
}
# Each peer's worker and job, and the most rows it gets: aareg and lifelines need rows times events
# in memory. The last shape is there to show how dsurv grows.
PEERS = {
    "timereg": ("r", "timereg", 50_000),
    "PyPI `survival`": ("survival", "formula", 50_000),
    "Its `aareg_fit`": ("survival", "arrays", 50_000),
    "R's `aareg`": ("r", "aareg", 5_000),
    "lifelines": ("lifelines", "aalen", 5_000),
}
CALLS = {
    "`aalen_path(alpha=0)`": {"alpha": 0},
    "`AalenRidge(alpha=0)`": {"alpha": 0, "estimator": True},
    '`aalen_path(alpha="lcurve")`': {"alpha": "lcurve"},
    "`aalen_path()`": {"alpha": "cv"},
}


def measure(name: str) -> Iterator[Row]:
    n, p = CASES[name]
    rng = np.random.default_rng(workloads.SEED)
    X = rng.random((n, p))
    y = dsurv.simulate.additive_hazard(
        X, np.full(p, 2 / p), 0.25, censoring=0.4, random_state=rng
    ).y
    # Ranks, as R ties times that are close.
    time, event = y["time"].argsort().argsort() + 1.0, y["event"]
    halfway = float(np.median(time[event]))
    shape = {"Shape": table.shape(n, p)}
    with peers.shared(X=X, time=time, event=event) as folder:
        answers = {
            peer: peers.run(worker, job, folder, until=halfway)
            for peer, (worker, job, most) in PEERS.items()
            if n <= most
        }
        calls = {
            call: peers.run("ours", "aalen", folder, until=halfway, **settings)
            for call, settings in CALLS.items()
        }
        cells = {
            call: f"{table.seconds(own['seconds'])} ({table.megabytes(own['peak'])})"
            for call, own in calls.items()
        }
        yield Row("aalen-calls", shape | cells)
        if not answers:
            return
        plain, curved = (
            {peers.BEST: calls[call]}
            | {
                build: peers.run("ours", "aalen", folder, build, until=halfway, **CALLS[call])
                for build in peers.BUILDS[1:]
            }
            for call in ("`aalen_path(alpha=0)`", '`aalen_path(alpha="lcurve")`')
        )
    peer, exact = report.fastest(answers.values()), _direct(X, time, event, halfway)
    both = peer, plain[peers.BEST]
    after = {
        "Error: peer, dsurv": ", ".join(f"{np.abs(own['coef'] - exact).max():.0e}" for own in both),
        "MB: peer; dsurv": table.megabytes(*(own["peak"] for own in both)),
    }
    before = shape | report.times(answers)
    yield report.contest("aalen", before, peer, plain, after)
    before = shape | {"Fastest least squares": table.seconds(peer["seconds"])}
    yield report.contest("aalen-lcurve", before, peer, curved, {})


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
