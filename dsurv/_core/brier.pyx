"""The Brier score of additive hazards, for the search for a ridge."""

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.runtime cimport doubles_of, flags_of

cdef enum:
    STRIP = 512  # episodes, which stay in the cache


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
