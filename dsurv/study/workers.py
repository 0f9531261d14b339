"""Runs batches of replicates through joblib, and survives the death of a worker."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import islice
from time import perf_counter, sleep
from typing import Any, NamedTuple

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from dsurv.study.folder import as_lines
from dsurv.study.replicate import Plan, Replicate, Scenario, recorded_warnings

_BATCH_SECONDS = 0.5  # long beside the cost of sending a batch, and short to lose


class Job(NamedTuple):
    scenario: Scenario
    labels: list[Any]
    number: int
    methods: list[str]

    def row(self, method: str, values: list[Any]) -> list[Any]:
        return [self.scenario.id, *self.labels, self.number, method, *values]


class Done(NamedTuple):
    lines: bytes
    n_fits: int
    n_jobs: int
    seconds: float


def work(plan: Plan, jobs: list[Job], caps_threads: bool = False) -> Done:
    start, rows = perf_counter(), []
    if caps_threads:
        _cap_threads_once()
    # Seeding them together is quicker than seeding each between two fits, with cold caches.
    waiting = deque(Replicate(plan, job.scenario, job.number) for job in jobs)
    with recorded_warnings() as caught:
        for job in jobs:
            replicate = waiting.popleft()
            rows += [job.row(method, replicate.measure(method, caught)) for method in job.methods]
    return Done(as_lines(rows), len(rows), len(jobs), perf_counter() - start)


@cache
def _cap_threads_once() -> None:
    """Dask's workers run batches on several threads, so the cap cannot come and go with each."""
    threadpool_limits(1)


def _follow(parent: int) -> None:
    """End this worker with its parent, which joblib does not do if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.5)
        os._exit(1)

    # The parent may be dead already. On Windows a launcher can stand between the two.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class Pool(NamedTuple):
    size: int  # 0 to work in this process
    deaths: tuple[type[BaseException], ...]
    make_backend: Callable[[], Any] | None = None  # for a cluster

    def map(self, plan: Plan, batches: Iterator[list[Job]]) -> Iterator[Done]:
        if not self.size:
            return (work(plan, batch) for batch in batches)
        ahead = 1 if self.size == 1 else 2 * self.size
        # With n_jobs=1 joblib would use this process, so one worker is two that take turns.
        n_jobs, backend = (
            (-1, self.make_backend()) if self.make_backend else (max(self.size, 2), None)
        )
        parallel = Parallel(n_jobs, backend, "generator", batch_size=1, pre_dispatch=ahead)
        return parallel(delayed(work)(plan, batch, backend is not None) for batch in batches)


@contextmanager
def open_pool(plan: Plan, n_jobs: int | None, scheduler: str | None) -> Iterator[Pool]:
    with ExitStack() as stack:
        if scheduler is not None:
            try:
                from distributed import Client, KilledWorker

                from dsurv.study.dask_backend import DaskBackend, check_cluster
            except ImportError as error:
                raise ValueError(
                    'scheduler needs Dask: pip install "dask[distributed]".'
                ) from error
            client = stack.enter_context(Client(scheduler))  # type: ignore[no-untyped-call]
            check_cluster(client, plan)
            size = max(sum(client.nthreads().values()), 2)
            yield Pool(size, (KilledWorker,), partial(DaskBackend, client=client))
        elif n_jobs is None:
            stack.enter_context(threadpool_limits(1))
            yield Pool(0, ())
        else:
            stack.enter_context(
                parallel_config(
                    "loky", inner_max_num_threads=1, initializer=_follow, initargs=(os.getpid(),)
                )
            )
            yield Pool(effective_n_jobs(n_jobs), (TerminatedWorkerError,))


def run_jobs(pool: Pool, plan: Plan, jobs: Iterator[Job], count: int) -> Generator[Done]:
    """Yield the results of `count` jobs in order, in batches that take a fraction of a second."""
    under_way: deque[list[Job]] = deque()
    size, lock = 1, threading.Lock()  # joblib draws batches from a thread of its own

    def batches(session: list[bool]) -> Iterator[list[Job]]:
        nonlocal count
        while True:
            with lock:
                # Smaller towards the end, so that the workers finish together.
                take = max(min(size, count // (4 * max(pool.size - 1, 0) + 1)), 1) * session[0]
                if not (batch := list(islice(jobs, take))):
                    return
                count -= len(batch)
                under_way.append(batch)
            yield batch

    while count > 0:
        is_open = [True]
        try:
            for done in pool.map(plan, batches(is_open)):
                under_way.popleft()
                size = max(
                    min(2 * size, int(_BATCH_SECONDS * done.n_jobs / (done.seconds + 1e-9))), 1
                )
                yield done
        except pool.deaths:
            with lock:
                is_open[0], size = False, 1
                suspects = [
                    job._replace(methods=[method])
                    for batch in under_way
                    for job in batch
                    for method in job.methods
                ]
                under_way.clear()
            yield from _isolate(pool, plan, deque(suspects))


def _isolate(pool: Pool, plan: Plan, suspects: deque[Job]) -> Iterator[Done]:
    """Repeat fits one at a time, so that only one that kills its worker again is a failure."""
    while suspects:
        job = suspects.popleft()
        try:
            yield from pool.map(plan, iter([[job]]))
        except pool.deaths as error:
            message = (
                f"{type(error).__name__}: the worker died, from a crash or for lack of memory."
            )
            yield Done(as_lines([job.row(job.methods[0], plan.failure(message))]), 1, 1, 0.0)
