"""Spreads compiled fits over threads; they release the GIL."""

import numbers
from collections.abc import Callable, Sequence
from typing import TypeVar

from dsurv._core.runtime import Watch

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_n_jobs(n_jobs: object) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs)


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, watch: Watch
) -> list[Result]:
    count = check_n_jobs(n_jobs)
    if count is None or count == 1:
        return [function(item) for item in items]
    # joblib's own pool polls for results every 10 ms, which is longer than many of these jobs.
    from concurrent.futures import ThreadPoolExecutor

    if count < 0:
        # Not effective_n_jobs, which counts processes, and warns inside another's worker.
        from joblib import cpu_count

        count = max(cpu_count() + 1 + count, 1)
    with ThreadPoolExecutor(count) as pool:
        try:
            return list(pool.map(function, items))
        except BaseException:
            watch.cancel()  # Ctrl-C reaches the main thread only
            raise
