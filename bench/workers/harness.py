"""What the Python workers share. It imports only NumPy, as each has its own environment."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

JOB, FOLDER, SETTINGS = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
REPEAT_FOR = 0.7  # seconds, after a first call that warms up
LONG = 3.0  # a first call of more seconds than this is the only one


def has(name: str) -> bool:
    return (FOLDER / name).exists()


def load(name: str) -> Any:
    shape = json.loads((FOLDER / "shapes.json").read_text())[name]
    if has(name):
        return np.fromfile(FOLDER / name).reshape(shape, order="F")
    from scipy.sparse import csc_matrix

    data, *places = (np.fromfile(FOLDER / f"{name}.{end}") for end in ("data", "indices", "indptr"))
    return csc_matrix((data, *(own.astype(np.int32) for own in places)), shape)


def _memory(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])


def measure(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """The median time of `call`, and the first call's peak memory beyond what was loaded."""
    Path("/proc/self/clear_refs").write_text("5")
    before, times, peak = _memory("VmRSS:"), [], 0
    while not times or (times[0] < LONG and sum(times[1:]) < REPEAT_FOR):
        result = None  # or its memory would still be held during the next call
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
        peak = peak or max(_memory("VmHWM:") - before, 1)
    return result, {"seconds": float(np.median(times[1:] or times)), "peak": peak}


def time_value(
    call: Callable[[], Any], read: Callable[[Any], Any] = np.asarray, **more: Any
) -> None:
    """Answer with the cost of `call`, and with the numbers that `read` then takes from it."""
    result, cost = measure(call)
    answer(value=np.ravel(read(result)), **cost, **more)


def answer(**values: Any) -> None:
    (FOLDER / "answer.json").write_text(json.dumps(values, default=np.ndarray.tolist))
