"""A bar for a long fit that someone is watching."""

import inspect
import sys
import threading
from contextlib import suppress
from time import monotonic

from dsurv._core.common.runtime import Watch

_DELAY = 2.0  # seconds
_CELLS = 20
# These run many fits, and report on them in their own way.
_RUNNERS = ("dsurv.study", "joblib", "sklearn.feature_selection", "sklearn.model_selection")


def make_watch() -> Watch:
    """Its bar is cleared when the fit lets go of it."""
    return Watch(_Bar() if _is_watched() else None)


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    is_open = not getattr(sys.stderr, "closed", True)  # it may be None
    on_terminal = is_open and sys.stderr.isatty()
    if not (in_notebook or on_terminal) or threading.current_thread() != threading.main_thread():
        return False
    frame = inspect.currentframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_RUNNERS):
        frame = frame.f_back
    return frame is None


class _Bar:
    """Not tqdm's, which would leave a thread running."""

    def __init__(self) -> None:
        self._start, self._stream, self._width = monotonic(), sys.stderr, 0

    def show(self, done: int, total: int) -> None:
        """Of the stage in hand: penalties, iterations or resamples. One step tells nothing."""
        if (seconds := monotonic() - self._start) >= _DELAY:
            filled = "#" * (_CELLS * done // max(total, 1))
            steps = f" [{filled:{_CELLS}}] {done:,} of {total:,}" if total > 1 else ""
            self._write(f"Fitting for {seconds:.0f} s{steps}")

    def clear(self) -> None:
        if self._width:
            self._write("")
            self._width = 0

    __del__ = clear

    def _write(self, text: str) -> None:
        self._width = max(self._width, len(text))
        with suppress(OSError, ValueError):  # a terminal that was closed need not end the fit
            print(f"\r{text:{self._width}}\r", end="", file=self._stream, flush=True)
