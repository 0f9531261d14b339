"""Single passes over spells that are sorted by time, and over their event times."""

from dsurv._core.common.runtime cimport doubles_of, flags_of, indices_of

import numpy as np


cdef _ready(array):
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def number_times(rows, time, event, weight, double rounding):
    """Return the distinct event times, and for each of `rows` its event, its weight, and how many
    of those times it reaches. `rows` sorts `time`, where values within `rounding` are tied.
    """
    time, event, weight = _ready(time), _ready(event), _ready(weight)
    cdef Py_ssize_t n = len(rows), n_all = len(time), count = 0, start = 0, end, i
    arrays = np.empty(n), np.empty(n, np.bool_), np.empty(n), np.empty(n, np.intp)
    cdef:
        const Py_ssize_t* order = indices_of(rows, n)
        const double* all_times = doubles_of(time, n_all)
        const char* all_events = flags_of(event, n_all)
        const double* all_weights = doubles_of(weight, n_all)
        double* times = doubles_of(arrays[0], n)
        char* events = flags_of(arrays[1], n)
        double* weights = doubles_of(arrays[2], n)
        Py_ssize_t* stop = indices_of(arrays[3], n)
        bint has_event = False
    with nogil:
        for i in range(n):
            times[i], weights[i] = all_times[order[i]], all_weights[order[i]]
            events[i] = all_events[order[i]] != 0
        for end in range(1, n + 1):
            has_event |= events[end - 1]
            if end == n or times[end] > times[end - 1] * (1.0 + rounding):
                times[count] = times[start]
                count += has_event
                for i in range(start, end):
                    stop[i] = count
                start, has_event = end, False
    return arrays[0][:count].copy(), *arrays[1:]


def exposures(spells):
    """Each spell's weight, times the share of all events that it is at risk of."""
    cdef Py_ssize_t n = len(spells.rows), n_times = len(spells.times), i
    result, running = np.empty(n), np.zeros(n_times + 1)
    cdef:
        const Py_ssize_t* first = indices_of(spells.first, n)
        const Py_ssize_t* stop = indices_of(spells.stop, n)
        const char* event = flags_of(spells.event, n)
        const double* weight = doubles_of(spells.weight, n)
        double* out = doubles_of(result, n)
        double* seen = doubles_of(running, n_times + 1)
        double total = 0.0
    with nogil:
        for i in range(n):
            total += weight[i] * event[i]
            seen[stop[i]] = total
        for i in range(n):
            out[i] = weight[i] * max((seen[stop[i]] - seen[first[i]]) / total, 1e-16)
    return result


def running_sums(increments, bint from_zero=False):
    """`increments.cumsum(axis=0)`, which NumPy does a column at a time; or after a row of zeros."""
    increments = np.ascontiguousarray(increments, np.float64)
    cdef Py_ssize_t n, width
    n, width = increments.shape
    sums = np.empty((n + 1, width))
    sums[0] = 0.0
    cdef const double* steps = doubles_of(increments, n * width)
    cdef double* out = doubles_of(sums, (n + 1) * width)
    with nogil:
        accumulate(steps, n, width, out)
    return sums if from_zero else sums[1:]


cdef void accumulate(
    const double* steps, Py_ssize_t n, Py_ssize_t width, double* out
) noexcept nogil:
    """Row i + 1 of `out` is its row i plus that of `steps`, which may be those very rows."""
    cdef Py_ssize_t i, j
    for i from 0 <= i < n * width by width:
        for j in range(i, i + width):
            out[j + width] = out[j] + steps[j]
