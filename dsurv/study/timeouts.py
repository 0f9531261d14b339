"""Runs each fit in a child process, which can be killed whatever the fit is doing."""

import multiprocessing
import os
import pickle
import threading
from time import perf_counter, sleep
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from dsurv.study.replicate import DEATH, Job, Plan, Replicate, recorded_warnings

_IDLE_SECONDS = 10.0  # after which a child ends by itself, as on a cluster nobody closes it

# In a child: the plan, and the last replicate, whose draw and fits its other methods share.
_state: dict[str, Any] = {}


class Guards:
    """A child for each thread that is measuring."""

    def __init__(self) -> None:
        self._idle: list[ProcessPoolExecutor] = []
        self._all: set[ProcessPoolExecutor] = set()
        self._lock, self._is_closed = threading.Lock(), False

    def measure(self, plan: Plan, pickled: bytes, jobs: list[Job]) -> tuple[list[Any], float]:
        """The jobs' rows, and the seconds that they took without the starting of children."""
        rows, seconds, child = [], 0.0, self._ready(pickled)
        for job, method in [(own, name) for own in jobs for name in own.methods]:
            for _ in range(2):  # a death may have been the machine's doing
                start = perf_counter()
                future = child.submit(_measure, job, method)
                try:
                    values = future.result(plan.timeout)
                    break
                except (TimeoutError, BrokenProcessPool) as error:
                    self._kill(child)
                    child = self._ready(pickled)
                    if isinstance(error, TimeoutError):
                        message = f"TimeoutError: stopped after timeout={plan.timeout:g} seconds."
                        values = plan.failure(message)
                        break
                    values = plan.failure(f"TerminatedWorkerError: {DEATH}")
            seconds += perf_counter() - start
            rows.append(job.row(method, values))
        with self._lock:
            self._idle.append(child)
        return rows, seconds

    def close(self) -> None:
        with self._lock:
            self._is_closed, children = True, list(self._all)
        for child in children:
            self._kill(child)

    def _ready(self, pickled: bytes) -> ProcessPoolExecutor:
        """One that has started and loaded the plan, which must not count towards a fit's time."""
        with self._lock:
            if self._is_closed:
                raise KeyboardInterrupt
            if self._idle:
                child = self._idle.pop()
            else:
                multiprocessing.current_process().daemon = False  # Dask's may have no children
                child = ProcessPoolExecutor(
                    1, timeout=_IDLE_SECONDS, initializer=follow, initargs=(os.getpid(),)
                )
                self._all.add(child)
            loading = child.submit(_load, pickled)
        loading.result()
        return child

    def _kill(self, child: ProcessPoolExecutor) -> None:
        child.shutdown(kill_workers=True)
        with self._lock:
            self._all.discard(child)


def _load(pickled: bytes) -> None:
    is_new = not _state
    _state.update(plan=pickle.loads(pickled), replicate=None)
    if is_new:
        threadpool_limits(1)


def _measure(job: Job, method: str) -> list[Any]:
    if method == job.methods[0] or _state["replicate"] is None:
        _state["replicate"] = Replicate(_state["plan"], job.scenario, job.number)
    with recorded_warnings() as caught:
        return _state["replicate"].measure(method, caught)


def follow(parent: int) -> None:
    """End this worker with its parent, which joblib does not do if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.5)
        os._exit(1)

    # The parent may be dead already. On Windows a launcher can stand between the two.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
