"""Runs batches of replicates through joblib or Dask, and survives the death of a worker."""

import os
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from itertools import islice
from time import perf_counter, sleep
from typing import Any, NamedTuple

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits
lazy from distributed import Client, KilledWorker, as_completed
lazy from distributed.protocol.pickle import dumps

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


type Task = Callable[[], Done]


class Pool(NamedTuple):
    size: int
    run: Callable[[Iterator[Task]], Iterator[Done]]  # in order
    deaths: tuple[type[BaseException], ...] = ()


def work(plan: Plan, jobs: list[Job]) -> Done:
    start, rows = perf_counter(), []
    with recorded_warnings() as caught:
        for job in jobs:
            replicate = Replicate(plan, job.scenario, job.number)
            rows += [job.row(method, replicate.measure(method, caught)) for method in job.methods]
    return Done(as_lines(rows), len(rows), len(jobs), perf_counter() - start)


@contextmanager
def open_pool(plan: Plan, n_jobs: int | None, scheduler: str | None) -> Iterator[Pool]:
    if scheduler is not None:
        if not find_spec("distributed"):
            raise ValueError('scheduler needs Dask: pip install "dask[distributed]".')
        with Client(scheduler) as client:  # type: ignore[no-untyped-call]
            _check_cluster(client, plan)
            size = max(sum(client.nthreads().values()), 2)
            yield Pool(size, partial(_on_cluster, client, size), (KilledWorker,))
    elif n_jobs is None:
        with threadpool_limits(1):
            yield Pool(1, lambda tasks: (task() for task in tasks))
    else:
        with parallel_config(
            "loky", inner_max_num_threads=1, initializer=_follow, initargs=(os.getpid(),)
        ):
            size = effective_n_jobs(n_jobs)
            yield Pool(size, partial(_in_processes, size), (TerminatedWorkerError,))


def _in_processes(size: int, tasks: Iterator[Task]) -> Iterator[Done]:
    # With n_jobs=1 joblib would use this process, so one worker is two that take turns.
    ahead = 1 if size == 1 else 2 * size
    parallel = Parallel(max(size, 2), return_as="generator", batch_size=1, pre_dispatch=ahead)
    return parallel(delayed(task)() for task in tasks)


def _follow(parent: int) -> None:
    """End this worker with its parent, which joblib does not do if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.5)
        os._exit(1)

    # The parent may be dead already. On Windows a launcher can stand between the two.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _check_cluster(client: Any, plan: Plan) -> None:
    """The scheduler unpickles the study too, so it needs the same modules as the workers."""
    pickled = dumps(plan)  # type: ignore[no-untyped-call]
    try:
        client.run_on_scheduler(_load, pickled)
        client.run(_load, pickled)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"The Dask cluster cannot load the study: {error}. Install the same packages and "
            "modules for its scheduler and workers, or put them on their PYTHONPATH."
        ) from None
    if not client.nthreads():  # no error, as they may be in a queue
        warnings.warn("The Dask scheduler has no workers. Waiting for some.", stacklevel=6)


def _load(pickled: bytes) -> None:
    pickle.loads(pickled)


def _on_cluster(client: Any, size: int, tasks: Iterator[Task]) -> Iterator[Done]:
    """Not through joblib, whose Dask backend waits for ever if a task kills its worker."""
    futures = (client.submit(_with_one_thread, task, pure=False) for task in tasks)
    in_order, finished = deque(islice(futures, 2 * size)), {}
    running: Any = as_completed(in_order, with_results=True)  # type: ignore[no-untyped-call]
    for future, done in running:
        if future.cancelled():
            raise ConnectionError("The Dask scheduler was lost, or cancelled the work")
        finished[future] = done
        if (following := next(futures, None)) is not None:
            in_order.append(following)
            running.add(following)
        while in_order and in_order[0] in finished:
            yield finished.pop(in_order.popleft())


def _with_one_thread(task: Task) -> Done:
    _cap_threads_once()
    return task()


@cache
def _cap_threads_once() -> None:
    """Dask's workers run batches on several threads, so the cap cannot come and go with each."""
    threadpool_limits(1)


def run_jobs(pool: Pool, plan: Plan, jobs: Iterator[Job], count: int) -> Generator[Done]:
    """Yield the results of `count` jobs in order, in batches that take a fraction of a second."""
    under_way: deque[list[Job]] = deque()
    size, lock = 1, threading.Lock()  # joblib draws batches from a thread of its own

    def tasks(abandoned: threading.Event) -> Iterator[Task]:
        nonlocal count
        while True:
            with lock:
                # Smaller towards the end, so that the workers finish together.
                take = max(min(size, count // (4 * pool.size - 3)), 1)
                if abandoned.is_set() or not (batch := list(islice(jobs, take))):
                    return
                count -= len(batch)
                under_way.append(batch)
            yield partial(work, plan, batch)

    while count > 0:
        abandoned = threading.Event()
        try:
            for done in pool.run(tasks(abandoned)):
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
            yield from pool.run(iter([partial(work, plan, [fit])]))
        except pool.deaths as error:
            message = (
                f"{type(error).__name__}: the worker died, from a crash or for lack of memory."
            )
            yield Done(as_lines([fit.row(fit.methods[0], plan.failure(message))]), 1, 1, 0.0)
