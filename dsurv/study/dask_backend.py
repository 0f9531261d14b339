"""joblib's Dask backend, made to report a worker's death: by itself it then waits for ever."""

from collections.abc import Callable
from typing import Any

from joblib._dask import DaskDistributedBackend


class DaskBackend(DaskDistributedBackend):
    def effective_n_jobs(self, n_jobs: int) -> int:
        """At least two, or joblib would do the work in this process."""
        return max(super().effective_n_jobs(n_jobs), 2)

    def submit(self, func: Any, callback: Callable[[Any], Any]) -> Any:
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, BaseException):
            raise out
        return super().retrieve_result_callback(out)
