"""Very long and very wide data, each beside a quarter of it, to show how the costs grow."""

from collections.abc import Iterator

from bench import estimators, table, workloads
from bench.report import Row

CASES = {
    "long-quarter": (250_000, 100, 100),
    "long": (1_000_000, 100, 100),
    "wide-quarter": (1_000, 25_000, 20),
    "wide": (1_000, 100_000, 20),
}
CALLS: dict[str, estimators.Call] = {
    "lasso_path()": ("lasso_path", {}),
    "HazardLasso()": ("HazardLasso", {}),
    "HazardBoosting(n_estimators=100)": ("HazardBoosting", {"n_estimators": 100}),
}


def measure(name: str) -> Iterator[Row]:
    data = workloads.cohort(*CASES[name])
    units = data.y["time"].sum() + data.X.size
    for call, (cost, speed_up) in estimators.one_and_two(data, CALLS).items():
        cells = {
            "Case": f"{table.shape(*CASES[name])}, `{call}`",
            "Seconds": table.seconds(cost["seconds"]),
            "ns per (cells + n p)": f"{1e9 * cost['seconds'] / units:.1f}",
            "Peak MB": table.megabytes(cost["peak"]),
            "Against X": f"{cost['peak'] / data.X.nbytes:.2f}",
            "`n_jobs=2`": table.ratio(speed_up),
        }
        yield Row("scale", cells)
