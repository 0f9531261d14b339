"""The Brier score (Graf et al. 1999): whose status is known when, and the errors in it."""

from libc.math cimport exp

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.common.runtime cimport Arena, doubles_of, flags_of

import numpy as np

cdef enum:
    STRIP = 512  # episodes, which stay in the cache

cdef double MOST_LOG_WEIGHT = 20.0


cdef class Status:
    """`episodes` has the rows entry, time, event, weight, log G(entry) and log G(time-), and
    `moments` the rows t and log G(t-). `read` fills `lasted` and `weight` for one episode.
    """

    cdef Arena arena
    cdef Py_ssize_t n, width
    cdef const double* episodes
    cdef const double* moments
    cdef double slack, entered
    cdef double* inflation  # by moment, for those whose log G(entry) is `entered`
    cdef double* lasted
    cdef double* weight

    def __init__(self, episodes, moments, double rounding):
        self.arena, self.n, self.width = Arena(), episodes.shape[1], moments.shape[1]
        self.episodes = doubles_of(episodes, 6 * self.n)
        self.moments = doubles_of(moments, 2 * self.width)
        self.slack, self.entered = 1.0 + rounding, 1.0
        self.inflation = self.arena.doubles(self.width)
        self.lasted, self.weight = self.arena.doubles(self.width), self.arena.doubles(self.width)

    cdef void read(self, Py_ssize_t i) noexcept nogil:
        cdef const double* row = self.episodes + i
        cdef const double* moments = self.moments
        cdef Py_ssize_t n = self.n, t
        cdef double slack = self.slack, entry = row[0] * slack, time = row[n], event = row[2 * n]
        cdef double weight = row[3 * n], most = inverse_chance(row[4 * n] - row[5 * n]), known
        if row[4 * n] != self.entered:
            self.entered = row[4 * n]
            for t in range(self.width):
                self.inflation[t] = inverse_chance(self.entered - moments[self.width + t])
        for t in range(self.width):
            self.lasted[t] = 1.0 - (event if time <= moments[t] * slack else 0.0)
            known = 1.0 if time * slack >= moments[t] else event
            known = known if entry < moments[t] else 0.0
            self.weight[t] = known * weight * min(self.inflation[t], most)


cdef inline double inverse_chance(double log_ratio) noexcept nogil:
    return exp(min(max(log_ratio, 0.0), MOST_LOG_WEIGHT))


def known_status(episodes, moments, double rounding):
    """Return whether each episode lasted, and its weight: (moments, episodes)."""
    cdef Status status = Status(episodes, moments, rounding)
    cdef Py_ssize_t n = status.n, i, t
    lasted, weight = np.empty((status.width, n), bool), np.empty((status.width, n))
    cdef char* outcomes = <char*>flags_of(lasted, n * status.width)
    cdef double* weights = doubles_of(weight, n * status.width)
    with nogil:
        for i in range(n):
            status.read(i)
            for t in range(status.width):
                outcomes[t * n + i], weights[t * n + i] = status.lasted[t] > 0.0, status.weight[t]
    return lasted, weight


def score_status(episodes, moments, double rounding, predicted, is_case):
    """Return each moment's weighted sum of squared errors, and its sum of weights."""
    cdef Status status = Status(episodes, moments, rounding)
    cdef Py_ssize_t width = status.width, i, t
    totals = np.zeros((2, width))
    cdef double* out = doubles_of(totals, 2 * width)
    cdef const double* row = doubles_of(predicted, status.n * width)
    cdef const char* cases = NULL if is_case is None else flags_of(is_case, status.n)
    cdef double base = 0.0, sign = 1.0, miss
    with nogil:
        for i in range(status.n):
            status.read(i)
            if cases:
                base, sign = cases[i], -<double>cases[i]
            for t in range(width):
                miss = row[t] - (base + sign * status.lasted[t])
                out[t] += miss * miss * status.weight[t]
                out[width + t] += status.weight[t]
            row += width
    return totals


def squared_errors(hazard, lasted, weight):
    """sum(weight * (exp(-H) - lasted)^2), where H is the running maximum of `hazard`, from 0.

    Each array is (moments, episodes).
    """
    cdef Py_ssize_t n_moments, n, begin, count, moment, at, i
    n_moments, n = hazard.shape
    cdef const double* sums = doubles_of(hazard, n_moments * n)
    cdef const char* outcomes = flags_of(lasted, n_moments * n)
    cdef const double* weights = doubles_of(weight, n_moments * n)
    cdef double[STRIP] lowest, errors
    cdef double total = 0.0
    with nogil:
        for begin from 0 <= begin < n by STRIP:
            count = min(n - begin, <Py_ssize_t>STRIP)
            for i in range(STRIP):
                lowest[i] = errors[i] = 0.0
            for moment in range(n_moments):
                at = moment * n + begin
                for i in range(count):
                    lowest[i] = errors[i] = min(lowest[i], -sums[at + i])
                kernels.exponentiate(errors, padded(count))
                for i in range(count):
                    errors[i] = (errors[i] - outcomes[at + i]) ** 2
                total += kernels.dot(errors, weights + at, count)
    return total
