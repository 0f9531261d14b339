"""Runs batches of replicates through joblib or Dask, and survives the death of a worker."""

import os
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits
lazy from distributed import Client, KilledWorker, as_completed

from dsurv import __version__
from dsurv.study.folder import as_lines
from dsurv.study.replicate import DEATH, Job, Plan, Replicate, recorded_warnings
from dsurv.study.timeouts import Guards, follow

_BATCH_SECONDS = 0.5  # long beside the cost of sending a batch, and short to lose


class Done(NamedTuple):
    lines: bytes
    n_fits: int
    n_jobs: int
    seconds: float


class Pool(NamedTuple):
    size: int
    run: Callable[[Iterator[list[Job]]], Iterator[Done]]  # batches, in order
    deaths: tuple[type[BaseException], ...] = ()


def work(plan: Plan, jobs: list[Job]) -> Done:
    start, rows = perf_counter(), []
    with recorded_warnings() as caught:
        for job in jobs:
            replicate = Replicate(plan, job.scenario, job.number)
            rows += [job.row(method, replicate.measure(method, caught)) for method in job.methods]
    return Done(as_lines(rows), len(rows), len(jobs), perf_counter() - start)


def guarded_work(guards: Guards, plan: Plan, pickled: bytes, jobs: list[Job]) -> Done:
    rows, seconds = guards.measure(plan, pickled, jobs)
    return Done(as_lines(rows), len(rows), len(jobs), seconds)


@contextmanager
def open_pool(plan: Plan, n_jobs: int | None, scheduler: str | None) -> Iterator[Pool]:
    lean = replace(plan, scenarios=[])  # each job carries its own
    if scheduler is not None:
        if not find_spec("distributed"):
            raise ValueError('scheduler needs Dask: pip install "dask[distributed]".')
        with Client(scheduler) as client:  # type: ignore[no-untyped-call]
            _check_cluster(client, plan)
            size = max(sum(client.nthreads().values()), 2)
            run = partial(_on_cluster, client, size, cloudpickle.dumps(lean))
            yield Pool(size, run, (KilledWorker,))
    elif plan.timeout is not None:
        size = effective_n_jobs(n_jobs or 1)
        with ThreadPoolExecutor(size) as threads, closing(Guards()) as guards:
            task = partial(guarded_work, guards, lean, cloudpickle.dumps(lean))
            yield Pool(size, partial(threads.map, task, buffersize=2 * size))
    elif n_jobs is None:
        with threadpool_limits(1):
            yield Pool(1, partial(map, partial(work, lean)))
    else:
        with parallel_config(
            "loky", inner_max_num_threads=1, initializer=follow, initargs=(os.getpid(),)
        ):
            size = effective_n_jobs(n_jobs)
            yield Pool(size, partial(_in_processes, size, lean), (TerminatedWorkerError,))


def _in_processes(size: int, plan: Plan, batches: Iterator[list[Job]]) -> Iterator[Done]:
    parallel = Parallel(
        max(size, 2),  # with 1 joblib would use this process, so one worker is two that take turns
        return_as="generator",
        batch_size=1,
        pre_dispatch=1 if size == 1 else 2 * size,
        max_nbytes=None,  # or large arrays would arrive read-only
    )
    return parallel(delayed(work)(plan, batch) for batch in batches)


def _check_cluster(client: Any, plan: Plan) -> None:
    """Workers that come later are checked with their first batch."""
    try:
        client.run(_load, __version__, cloudpickle.dumps(plan))
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"The Dask cluster cannot load the study: {error}. Install the same packages and "
            "modules for its scheduler and workers, or put them on their PYTHONPATH."
        ) from None
    if not client.nthreads():  # no error, as they may be in a queue
        warnings.warn("The Dask scheduler has no workers. Waiting for some.", stacklevel=6)


def _load(version: str, pickled: bytes) -> None:
    _check_version(version)
    pickle.loads(pickled)


def _check_version(version: str) -> None:
    if version != __version__:
        raise ValueError(
            f"A Dask worker has dsurv {__version__}, but this run has {version}. Install the same."
        )


def _on_cluster(
    client: Any, size: int, plan: bytes, batches: Iterator[list[Job]]
) -> Iterator[Done]:
    """Not through joblib, whose Dask backend waits for ever if a task kills its worker."""
    futures = (
        # As bytes, since Dask's own pickles would share arrays, or make them read-only.
        client.submit(_on_worker, __version__, plan, cloudpickle.dumps(batch), pure=False)
        for batch in batches
    )
    in_order, finished = deque(islice(futures, 2 * size)), {}
    running: Any = as_completed(in_order, with_results=True)  # type: ignore[no-untyped-call]
    try:
        for future, done in running:
            if future.cancelled():
                raise ConnectionError("The Dask scheduler was lost, or cancelled the work")
            finished[future] = done
            if (following := next(futures, None)) is not None:
                in_order.append(following)
                running.add(following)
            while in_order and in_order[0] in finished:
                yield finished.pop(in_order.popleft())
    except KilledWorker:
        client.cancel(list(in_order))  # or they could kill the worker of a fit that is tried alone
        raise


def _on_worker(version: str, pickled: bytes, batch: bytes) -> Done:
    _check_version(version)
    plan, jobs, guards = pickle.loads(pickled), pickle.loads(batch), _prepare_worker()
    return work(plan, jobs) if plan.timeout is None else guarded_work(guards, plan, pickled, jobs)


@cache
def _prepare_worker() -> Guards:
    """Dask's workers run batches on several threads, so the cap cannot come and go with each."""
    threadpool_limits(1)
    return Guards()


def run_jobs(pool: Pool, plan: Plan, jobs: Iterator[Job], count: int) -> Generator[Done]:
    """Yield the results of `count` jobs in order, in batches that take a fraction of a second."""
    under_way: deque[list[Job]] = deque()
    size, lock = 1, threading.Lock()  # joblib draws batches from a thread of its own

    def batches(abandoned: threading.Event) -> Iterator[list[Job]]:
        nonlocal count
        while True:
            with lock:
                # Smaller towards the end, so that the workers finish together.
                take = max(min(size, count // (4 * pool.size - 3)), 1)
                if abandoned.is_set() or not (batch := list(islice(jobs, take))):
                    return
                count -= len(batch)
                under_way.append(batch)
            yield batch

    while count > 0:
        abandoned = threading.Event()
        try:
            for done in pool.run(batches(abandoned)):
                under_way.popleft()
                fitting = int(_BATCH_SECONDS * done.n_jobs / (done.seconds + 1e-9))
                size = max(min(2 * size, fitting), 1)
                yield done
        except pool.deaths:
            with lock:
                abandoned.set()
                suspects = [job for batch in under_way for job in batch]
                under_way.clear()
            size = 1
            yield from _isolate(pool, plan, suspects)


def _isolate(pool: Pool, plan: Plan, suspects: list[Job]) -> Iterator[Done]:
    """Repeat fits one at a time, so that only one that kills its worker again is a failure."""
    for fit in (job._replace(methods=[method]) for job in suspects for method in job.methods):
        try:
            yield from pool.run(iter([[fit]]))
        except pool.deaths as error:
            message = f"{type(error).__name__}: {DEATH}"
            yield Done(as_lines([fit.row(fit.methods[0], plan.failure(message))]), 1, 1, 0.0)
