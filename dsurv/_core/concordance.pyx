"""Counts concordant pairs in O(n log n), with a Fenwick tree over the risk set."""

from dsurv._core.runtime cimport Arena, doubles_of, indices_of

import numpy as np


cdef inline void insert(double* tree, Py_ssize_t size, Py_ssize_t at, double weight) noexcept nogil:
    while at < size:
        tree[at] += weight
        at |= at + 1


cdef inline double below(const double* tree, Py_ssize_t at) noexcept nogil:
    cdef double total = 0.0
    while at > 0:
        total += tree[at - 1]
        at &= at - 1
    return total


def count_controls(ranks, changes, Py_ssize_t n_ranks):
    """Walk through entries that add their change to the controls, or are cases if it is zero.

    Returns, at each case, the weight of the controls that rank lower, with ties counting half,
    and the weight of them all.
    """
    cdef Py_ssize_t n = len(ranks), i
    cdef const Py_ssize_t* rank = indices_of(ranks, n)
    cdef const double* change = doubles_of(changes, n)
    counts = np.zeros((2, n))
    cdef double* out = doubles_of(counts, 2 * n)
    cdef Arena arena = Arena()
    cdef double* tree = arena.doubles(n_ranks)
    cdef double* tied = arena.doubles(n_ranks)
    cdef double total = 0.0
    cdef Py_ssize_t n_controls = 0  # exact, whereas the weights of those who left may not cancel
    with nogil:
        for i in range(n):
            if change[i] != 0.0:
                insert(tree, n_ranks, rank[i], change[i])
                tied[rank[i]] += change[i]
                total += change[i]
                n_controls += 1 if change[i] > 0.0 else -1
            elif n_controls > 0:
                out[i] = below(tree, rank[i]) + 0.5 * tied[rank[i]]
                out[n + i] = total
    return counts
