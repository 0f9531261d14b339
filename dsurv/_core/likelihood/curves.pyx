"""From linear predictors to survival curves."""

from libc.string cimport memcpy

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD
from dsurv._core.common.runtime cimport doubles_of, indices_of

import numpy as np

from dsurv._core.likelihood.cells import LINKS


cdef void chances(
    int link, bint fails, const double* eta, double* out, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t whole = size & -PAD
    cdef double[PAD] tail = [0, 0, 0, 0, 0, 0, 0, 0]
    kernels.chances(link, fails, eta, out, whole)
    memcpy(tail, eta + whole, (size - whole) * sizeof(double))
    kernels.chances(link, fails, tail, tail, PAD)
    memcpy(out + whole, tail, (size - whole) * sizeof(double))


def escapes(str link, predictors):
    """One minus the hazard, without the cancellation."""
    given = np.ascontiguousarray(predictors, np.float64)
    result = np.empty(np.shape(predictors))
    cdef Py_ssize_t size = result.size
    cdef const double* eta = doubles_of(given, size)
    cdef double* out = doubles_of(result, size)
    cdef int code = LINKS[link]
    with nogil:
        chances(code, False, eta, out, size)
    return result


def running_survival(escapes, start):
    """Turn 1 - hazard, from column 1 on, into survival given each row's `start`, in place."""
    cdef Py_ssize_t n, width, i, t, given
    n, width = escapes.shape
    cdef double* row = doubles_of(escapes, n * width)
    cdef const Py_ssize_t* starts = NULL if start is None else indices_of(start, n)
    cdef double left
    with nogil:
        for i in range(n):
            left, given = 1.0, starts[i] if starts else 0
            for t in range(width):
                left *= row[t] if t > given else 1.0
                row[t] = left
            row += width
    return escapes
