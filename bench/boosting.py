"""Boosting with 25 bootstrap resamples against glmboost and cvrisk, at one iteration count."""

from collections.abc import Iterator

from bench import peers, report, table, workloads
from bench.report import Row

RESAMPLES = 25
# Iterations, and how many glmboost really runs. Where that is fewer, it runs on the whole sample
# only, and the time of its iterations (not of its set-up) is scaled up to all 26 runs.
CASES = {
    "paper20": (2000, 2000),
    "paper100": (2000, 2000),
    "cohort": (1000, 100),
    "wide": (1000, 100),
    "tall": (500, 10),
}


def measure(name: str) -> Iterator[Row]:
    data, (count, timed) = workloads.draw(name), CASES[name]
    settings = {"iterations": count, "resamples": RESAMPLES}
    cells = workloads.expand(data.X, data.y, workloads.n_basis(name))
    with peers.shared(**cells.arrays()) as folder:
        peer = peers.run("r", "glmboost", folder, timed=timed, **settings)
        ours = peers.ours("boosting", folder, **settings)
    before = {"Workload": name, "Iterations": f"{count:,}"}
    for column, seconds in report.times({"glmboost": peer}).items():
        before[column] = seconds + ", scaled" * (timed < count)
    peaks = table.megabytes(peer["peak"], ours[peers.BEST]["peak"], data.X.nbytes)
    yield report.contest("boosting", before, peer, ours, {"MB: glmboost; dsurv; X": peaks})
