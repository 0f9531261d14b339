"""joblib's Dask backend, made to report a worker's death: by itself it then waits for ever."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any

from distributed.protocol.pickle import dumps
from joblib._dask import DaskDistributedBackend


def check_cluster(client: Any, plan: Any) -> None:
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


class DaskBackend(DaskDistributedBackend):
    def effective_n_jobs(self, n_jobs: int) -> int:
        """At least two, or joblib would do the work in this process."""
        return max(super().effective_n_jobs(n_jobs), 2)

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Any:
        def report_death(done: Any) -> None:
            if error := done.exception():
                callback(error)

        future = super().submit(func, callback)
        future.add_done_callback(report_death)
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, BaseException):
            raise out
        return super().retrieve_result_callback(out)
