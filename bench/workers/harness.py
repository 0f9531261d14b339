"""What the Python workers share. It imports only NumPy, as each has its own environment."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

JOB, FOLDER, SETTINGS = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
REPEAT_FOR = 3.0  # seconds


def load(name: str) -> np.ndarray:
    shape = json.loads((FOLDER / "shapes.json").read_text())[name]
    return np.fromfile(FOLDER / name).reshape(shape, order="F")


def _memory(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])


def measure(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """The median time of `call`, and the first call's peak memory beyond what was loaded."""
    Path("/proc/self/clear_refs").write_text("5")
    before, times, peak = _memory("VmRSS:"), [], 0
    while sum(times) < REPEAT_FOR:
        result = None  # or its memory would still be held during the next call
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
        peak = peak or max(_memory("VmHWM:") - before, 1)
    return result, {"seconds": float(np.median(times[1:] or times)), "peak": peak}


def answer(**values: Any) -> None:
    (FOLDER / "answer.json").write_text(json.dumps(values, default=np.ndarray.tolist))
