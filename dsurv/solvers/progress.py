"""A bar for a long fit that someone is watching."""

import inspect
import sys
import threading
from time import monotonic
from typing import Any

lazy from tqdm.auto import tqdm

from dsurv._core.common.runtime import Watch

_DELAY = 2.0  # seconds
# These run many fits, and report on them in their own way.
_RUNNERS = ("dsurv.study", "joblib", "sklearn.feature_selection", "sklearn.model_selection")


def make_watch() -> Watch:
    """Its bar is cleared when the fit lets go of it."""
    return Watch(_Bar() if _is_watched() else None)


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    on_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()  # it may be None
    if not (in_notebook or on_terminal) or threading.current_thread() != threading.main_thread():
        return False
    frame = inspect.currentframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_RUNNERS):
        frame = frame.f_back
    return frame is None


class _Bar:
    def __init__(self) -> None:
        self._start, self._lock = monotonic(), threading.Lock()
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        """Of the stage in hand: penalties, iterations or resamples. A total of 0 is unknown."""
        if (seconds := monotonic() - self._start) < _DELAY:
            return
        with self._lock:
            if self._bar is None:
                self._bar = tqdm(total=1, leave=False, bar_format="{desc} {bar}")
            steps = f", {done:,} of {total:,}" if total else ""
            self._bar.n = done / max(total, 1)
            self._bar.set_description_str(f"Fitting for {seconds:.0f} s{steps}")
