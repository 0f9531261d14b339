"""Spreads compiled fits over threads; they release the GIL."""

import numbers
from collections.abc import Callable, Iterator, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

lazy from joblib import cpu_count

from dsurv._core.common.runtime import Watch


def check_n_jobs(n_jobs: object) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs)


def count_threads(n_jobs: object) -> int:
    if (count := check_n_jobs(n_jobs) or 1) == 1:
        return 1
    cores = cpu_count()  # not effective_n_jobs, which warns inside another's worker
    return min(count, cores) if count > 0 else max(cores + 1 + count, 1)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, watch: Watch
) -> list[Result]:
    def collect(results: Iterator[Result]) -> list[Result]:
        done: list[Result] = []
        watch.count(0, len(items))
        for result in results:
            done.append(result)
            watch.count(len(done), len(items))
        return done

    if (count := count_threads(n_jobs)) == 1:
        return collect(map(function, items))
    # joblib's own pool polls for results every 10 ms, which is longer than many of these jobs.
    with ThreadPoolExecutor(count) as pool:
        try:
            return collect(pool.map(function, items))
        except BaseException:
            watch.cancel()  # Ctrl-C reaches the main thread only
            raise
