"""Visits the risk set of every event time with a triangular factor of its design.

Rows are only ever added to a factor, since taking one out loses digits. Walking back in time
does that by itself until someone's entry is passed. A range of times with entries inside is
halved, so that a spell is added O(log(times)) times at most.
"""

from libc.string cimport memcpy

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.runtime cimport doubles_of, indices_of


cdef class RiskSets:
    """Row i of `design` is at risk at the times first[i] <= k < stop[i], sorted by stop.

    A factor covers the intercept and then the columns, standardised or else in X's units.
    Subclasses override `visit`.
    """

    def __init__(self, Design design, first, stop, weight, Py_ssize_t n_times, bint standardize):
        self.arena, self.arrays, self.design = Arena(), (first, stop, weight), design
        self.n_rows, self.n_times, self.standardize = len(first), n_times, standardize
        self.first, self.stop = indices_of(first, self.n_rows), indices_of(stop, self.n_rows)
        self.weight = doubles_of(weight, self.n_rows)
        self.size = design.n_columns + 1
        self.stride = padded(self.size)
        self.x, self.gains = self.arena.doubles(self.stride), self.arena.doubles(self.stride)

    cdef int allocate(self, Triangle* factor) except -1 nogil:
        factor.size, factor.stride = self.size, self.stride
        factor.upper = self.arena.doubles((self.stride + 1) * self.stride)
        factor.pivots = factor.upper + self.stride * self.stride
        return 0

    cdef void read(self, Py_ssize_t row, double* x) noexcept nogil:
        cdef Py_ssize_t j
        x[0] = 1.0
        self.design.read_row(row, x + 1)
        for j in range(0 if self.standardize else self.size - 1):
            x[j + 1] = x[j + 1] * self.design.scale[j] + self.design.centre[j]

    cdef int add(self, Triangle factor, Py_ssize_t row) except -1 nogil:
        if self.weight[row] == 0.0:
            return 0
        self.read(row, self.x)
        kernels.absorb(factor, self.x, self.weight[row], self.gains)
        self.newest, self.n_added = row, self.n_added + 1
        return self.design.watch.spend(self.size * (8.0 * self.size + 200.0))

    cdef int walk(self, double ridge) except -1 nogil:
        """Visit every time, last first, with `ridge` added to the penalised columns."""
        cdef Triangle factor
        self.allocate(&factor)
        cdef Py_ssize_t* rows = self.arena.indices(self.n_rows)
        cdef Py_ssize_t i
        for i in range(self.standardize, self.size):
            factor.pivots[i] = ridge
        for i in range(self.n_rows):
            rows[i] = i
        self.n_added = 0
        return self.walk_range(factor, 0, self.n_times, rows, self.n_rows)

    cdef int walk_range(
        self, Triangle factor, Py_ssize_t low, Py_ssize_t high, Py_ssize_t* rows, Py_ssize_t count
    ) except -1 nogil:
        """`rows` holds all that are at risk in the range but not in `factor`; both are used up."""
        cdef Py_ssize_t middle = (low + high) // 2, kept = 0, later = 0, time, i
        cdef bint has_entries = False
        self.newest = -1
        for i in range(count):
            if self.first[rows[i]] <= low and self.stop[rows[i]] >= high:
                self.add(factor, rows[i])
            elif self.first[rows[i]] < high:
                has_entries |= self.first[rows[i]] > low
                later += self.stop[rows[i]] > middle
                rows[kept] = rows[i]
                kept += 1
        if not has_entries:
            for time in range(high - 1, low - 1, -1):
                while kept and self.stop[rows[kept - 1]] > time:
                    kept -= 1
                    self.add(factor, rows[kept])
                self.visit(time, factor)
            return 0
        cdef Triangle copy
        self.allocate(&copy)
        cdef Py_ssize_t* later_rows = self.arena.indices(later)
        memcpy(copy.upper, factor.upper, (self.stride + 1) * self.stride * sizeof(double))
        memcpy(later_rows, rows + kept - later, later * sizeof(Py_ssize_t))
        cdef Py_ssize_t n_added = self.n_added
        self.walk_range(copy, middle, high, later_rows, later)
        self.n_added = n_added
        self.arena.release(later_rows)
        self.arena.release(copy.upper)
        return self.walk_range(factor, low, middle, rows, kept)

    cdef int visit(self, Py_ssize_t time, Triangle factor) except -1 nogil:
        return 0
