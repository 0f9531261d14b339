"""What a study's machinery costs, and how it scales, on lasso fits of the paper's size."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

import dsurv
from bench import table
from bench.report import Row

CASES = ["overhead", "simulation"]
FITS = 1500
ROUNDS = 3
LONG = 25_000

STUDY = dsurv.Study(
    generator=dsurv.simulate.bere_design,
    methods={"lasso": dsurv.HazardLasso()},
    measures=["mse_beta", "fp", "fn", "seconds"],
)


def plain_loop(count: int) -> float:
    """The same draws, fits and measures, kept in a list."""
    rng, rows, start = np.random.default_rng(0), [], perf_counter()
    with threadpool_limits(1):
        for _ in range(count):
            draw = dsurv.simulate.bere_design(random_state=rng)
            coef = dsurv.HazardLasso().fit(draw.X, draw.y).coef_
            fp, fn = (
                np.count_nonzero(coef[draw.coef == 0]),
                np.count_nonzero(coef[draw.coef != 0] == 0),
            )
            rows.append((np.sum((coef - draw.coef) ** 2), fp, fn))
    return perf_counter() - start


def study(count: int, n_jobs: int | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = perf_counter()
        results = STUDY.run(folder, count, n_jobs=n_jobs)
        seconds = perf_counter() - start
        assert results.summary()["replicates"].min() == count
        return seconds


def measure(name: str) -> Iterator[Row]:
    return overhead() if name == "overhead" else simulation()


def overhead() -> Iterator[Row]:
    study(1000, 2)  # starts the workers, which takes a second or two, once
    calls = {
        "a plain loop": lambda: plain_loop(FITS),
        "`n_jobs=None`": lambda: study(FITS, None),
        "`n_jobs=1`": lambda: study(FITS, 1),
        "`n_jobs=2`": lambda: study(FITS, 2),
    }
    times = np.median([[call() for call in calls.values()] for _ in range(ROUNDS)], axis=0)

    def row(name: str, count: int, seconds: float) -> Row:
        share = seconds / count * FITS / times[0]
        cells = {"Run": f"{name}, {count:,} replicates", "Seconds": table.seconds(seconds)}
        return Row("studies", cells | {"Against the loop": f"{share:.1%}"})

    for name, seconds in zip(calls, times, strict=True):
        yield row(name, FITS, seconds)
    for count in (LONG // 5, LONG):
        Path("/proc/self/clear_refs").write_text("5")  # or earlier suites would set the peak
        long = row("`n_jobs=2`", count, study(count, 2))
        peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        long.cells["Peak MB of this process"] = table.megabytes(peak)
        yield long


def simulation() -> Iterator[Row]:
    designs = {
        "normal": {},
        "correlated binary, a target share censored": {
            "covariates": "binary",
            "correlation": 0.5,
            "censored_share": 0.5,
        },
        "frailty and late entry": {"frailty_sd": 1.0, "late_entry": 0.5, "censoring": 0.03},
    }
    for name, options in designs.items():
        start = perf_counter()
        dsurv.simulate.design(10**6, [0.4, -0.4], p=5, baseline=-2.8, n_periods=20, **options)
        seconds = table.seconds(perf_counter() - start)
        yield Row("simulation", {"Design": name, "Seconds": seconds})
