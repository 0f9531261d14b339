"""The running maximum of a row's cumulative hazard at a few times, by branch and bound.

It equals np.maximum.accumulate(rows @ curves.T, axis=1)[:, ends], but skips each stretch of times
that cannot hold the maximum: there the hazard is near the line between the stretch's two ends.
"""

cimport cython
from libc.math cimport fabs

from dsurv._core.common.runtime cimport Arena, doubles_of, indices_of

import numpy as np

cdef enum:
    LEAF = 16  # times, which are all tried


@cython.final
cdef class Maxima:
    """`curves` has a row per time, and a column for the intercept and then each covariate.

    The bounds are tightest for rows near `centre`, whose first entry is 1.
    """

    cdef Arena arena
    cdef object arrays
    cdef const double* curves
    cdef const double* centre
    cdef Py_ssize_t last, size
    cdef double* strays  # by node: how far each curve leaves its line, the centre's in first place

    def __init__(self, curves, centre):
        self.arena, self.arrays = Arena(), (curves, centre)
        self.last, self.size = len(curves) - 1, len(centre)
        self.curves = doubles_of(curves, (self.last + 1) * self.size)
        self.centre = doubles_of(centre, self.size)
        self.strays = self.arena.doubles((4 * (self.last // LEAF) + 8) * self.size)
        with nogil:
            self.measure(1, 0, self.last)

    def until(self, rows, ends):
        """For `rows` that start with a 1, and the rising `ends`."""
        cdef Py_ssize_t n = len(rows), count = len(ends), i, k
        result = np.empty((n, count))
        cdef double* out = doubles_of(result, n * count)
        cdef const double* x = doubles_of(rows, n * self.size)
        cdef const Py_ssize_t* stops = indices_of(ends, count)
        cdef double best, first, last
        if count and not 0 <= ends[0] <= ends[count - 1] <= self.last:
            raise IndexError("The times lie outside the curves.")
        with nogil:
            for i in range(n):
                best = first = self.value(x, 0)
                last = self.value(x, self.last)
                for k in range(count):
                    best = max(best, self.value(x, stops[k]))
                    best = self.search(
                        x, 1, 0, self.last, first, last, stops[k - 1] if k else 0, stops[k], best
                    )
                    out[i * count + k] = best
                x += self.size
        return result

    cdef double value(self, const double* x, Py_ssize_t t) noexcept nogil:
        cdef const double* curve = self.curves + t * self.size
        cdef double total = 0.0
        cdef Py_ssize_t j
        for j in range(self.size):
            total += x[j] * curve[j]
        return total

    cdef void measure(self, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        cdef double* strays = self.strays + node * self.size
        cdef const double* start = self.curves + low * self.size
        cdef const double* end = self.curves + high * self.size
        cdef double share, gap, at_centre
        cdef Py_ssize_t t, j
        for t in range(low + 1, high):
            share, at_centre = (t - low) / <double>(high - low), 0.0
            for j in range(self.size):
                gap = self.curves[t * self.size + j] - start[j] - share * (end[j] - start[j])
                at_centre += gap * self.centre[j]
                if j:
                    strays[j] = max(strays[j], fabs(gap))
            strays[0] = max(strays[0], at_centre)
        if high - low > LEAF:
            self.measure(2 * node, low, (low + high) // 2)
            self.measure(2 * node + 1, (low + high) // 2, high)

    cdef double search(
        self, const double* x, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high, double at_low,
        double at_high, Py_ssize_t after, Py_ssize_t before, double best,
    ) noexcept nogil:
        """Raise `best` by the node's times that lie between `after` and `before`."""
        cdef const double* strays = self.strays + node * self.size
        cdef double bound = max(at_low, at_high) + strays[0], at_middle
        cdef Py_ssize_t middle = (low + high) // 2, j
        if high <= after or low >= before:
            return best
        for j in range(1, self.size):
            bound += fabs(x[j] - self.centre[j]) * strays[j]
        if bound <= best:
            return best
        if high - low <= LEAF:
            for j in range(max(low, after) + 1, min(high, before)):
                best = max(best, self.value(x, j))
            return best
        at_middle = self.value(x, middle)
        best = max(best, at_middle) if middle < before else best
        best = self.search(x, 2 * node + 1, middle, high, at_middle, at_high, after, before, best)
        return self.search(x, 2 * node, low, middle, at_low, at_middle, after, before, best)
