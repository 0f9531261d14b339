"""Sums and searches over ranges of a flat array, which NumPy has no quick way to say."""

from libc.math cimport fabs, log

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.common.runtime cimport doubles_of, indices_of

import numpy as np

cdef enum:
    STRIP = 512  # cells, few enough that a product of as many factors up to 2 is finite


cdef int check_ranges(
    const Py_ssize_t* first, const Py_ssize_t* stop, Py_ssize_t n, Py_ssize_t size
) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not 0 <= first[i] <= stop[i] <= size:
            with gil:
                raise IndexError(f"Range {i} does not lie within {size} values.")
    return 0


cdef inline Py_ssize_t count_below(
    const double* rising, Py_ssize_t length, double level
) noexcept nogil:
    """A bisection without branches on the data."""
    cdef Py_ssize_t place = 0, half
    while length > 1:
        half = length >> 1
        place += half * (rising[place + half - 1] < level)
        length -= half
    return place + (length > 0 and rising[place] < level)


def gather(values, firsts, stops):
    """values.ravel()[firsts[i]:stops[i]] for each i, end to end."""
    cdef Py_ssize_t n = len(firsts), size = values.size, i, j, filled = 0
    cdef const double* source = doubles_of(values, size)
    cdef const Py_ssize_t* first = indices_of(firsts, n)
    cdef const Py_ssize_t* stop = indices_of(stops, n)
    check_ranges(first, stop, n, size)
    gathered = np.empty(np.sum(stops - firsts))
    cdef double* out = doubles_of(gathered, gathered.size)
    with nogil:
        for i in range(n):
            for j in range(first[i], stop[i]):
                out[filled] = source[j]
                filled += 1
    return gathered


def accumulate(values, starts):
    """Turn each values[starts[i]:starts[i + 1]] into its running totals, in place."""
    cdef Py_ssize_t n = len(starts) - 1, size = len(values), i, j
    cdef double* value = doubles_of(values, size)
    cdef const Py_ssize_t* start = indices_of(starts, n + 1)
    check_ranges(start, start + 1, n, size)
    with nogil:
        for i in range(n):
            for j in range(start[i] + 1, start[i + 1]):
                value[j] += value[j - 1]


def search(values, firsts, stops, levels):
    """In each rising range of values, the first place that reaches its level, or else its stop."""
    cdef Py_ssize_t n = len(firsts), size = len(values), i
    cdef const double* value = doubles_of(values, size)
    cdef const double* level = doubles_of(levels, n)
    cdef const Py_ssize_t* first = indices_of(firsts, n)
    cdef const Py_ssize_t* stop = indices_of(stops, n)
    check_ranges(first, stop, n, size)
    places = np.empty(n, np.intp)
    cdef Py_ssize_t* out = indices_of(places, n)
    with nogil:
        for i in range(n):
            out[i] = first[i] + count_below(value + first[i], stop[i] - first[i], level[i])
    return places


def bin_totals(values, weights, edges):
    """Sums of weight and of weight times value, in the bins that close at `edges` and the rest."""
    cdef Py_ssize_t n = len(values), n_edges = len(edges), i, place
    cdef const double* value = doubles_of(values, n)
    cdef const double* weight = doubles_of(weights, n)
    cdef const double* edge = doubles_of(edges, n_edges)
    totals = np.zeros((2, n_edges + 1))
    cdef double* out = doubles_of(totals, totals.size)
    with nogil:
        for i in range(n):
            place = count_below(edge, n_edges, value[i])
            out[place] += weight[i]
            out[n_edges + 1 + place] += weight[i] * value[i]
    return totals


def logistic_sums(values, weights, segments, intercepts, centres, double slope):
    """For eta = intercepts[s] + slope * x, with x = value - centres[s] and s the cell's segment.

    Return the sum of w log(1 + exp(eta)), and by segment those of w p, w p x, w v, w v x and
    w v x^2, where p is the logistic of eta and v = p (1 - p).
    """
    cdef Py_ssize_t n = len(values), size = len(intercepts), begin, count, i, s
    cdef const double* value = doubles_of(values, n)
    cdef const double* weight = doubles_of(weights, n)
    cdef const Py_ssize_t* segment = indices_of(segments, n)
    cdef const double* intercept = doubles_of(intercepts, size)
    cdef const double* centre = doubles_of(centres, size)
    check_ranges(segment, segment, n, size - 1)
    sums = np.zeros((size, 5))
    cdef double* out = doubles_of(sums, 5 * size)
    cdef double[STRIP] xs, etas, odds
    cdef double loss = 0.0, w, x, product, share, first, second
    with nogil:
        for i in range(STRIP):
            odds[i] = 0.0
        for begin from 0 <= begin < n by STRIP:
            count = min(n - begin, <Py_ssize_t>STRIP)
            for i in range(count):
                xs[i] = value[begin + i] - centre[segment[begin + i]]
                etas[i] = intercept[segment[begin + i]] + slope * xs[i]
                odds[i] = -fabs(etas[i])
            kernels.exponentiate(odds, padded(count))
            w, product = weight[begin], 1.0
            for i in range(count):
                if weight[begin + i] != w:  # cells of one weight share a logarithm
                    loss += w * log(product)
                    w, product = weight[begin + i], 1.0
                product *= 1.0 + odds[i]
                s, x, share = 5 * segment[begin + i], xs[i], 1.0 / (1.0 + odds[i])
                first = w * share * odds[i]
                second = first * share
                if etas[i] > 0.0:
                    first = w * share
                    loss += w * etas[i]
                out[s] += first
                out[s + 1] += first * x
                out[s + 2] += second
                out[s + 3] += second * x
                out[s + 4] += second * x * x
            loss += w * log(product)
    return loss, sums.T


def counts_below(edges, values):
    """`searchsorted`, without the branches that unordered values mispredict."""
    cdef Py_ssize_t n_edges = len(edges), n = len(values), i
    counts = np.zeros(n, np.intp)
    cdef const double* edge = doubles_of(edges, n_edges)
    cdef const double* value = doubles_of(values, n)
    cdef Py_ssize_t* out = indices_of(counts, n)
    with nogil:
        for i in range(n if n_edges else 0):
            out[i] = count_below(edge, n_edges, value[i])
    return counts
