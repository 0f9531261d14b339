"""Visits the risk set of every event time with a triangular factor of its design.

Rows are only ever added to a factor, since taking one out loses digits. Walking back in time
does that by itself until someone's entry is passed. A range of times with entries inside is
halved, so that a spell is added O(log(times)) times at most.
"""

from libc.string cimport memcpy

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.runtime cimport doubles_of, indices_of

cdef enum:
    ROWS_AT_ONCE = 64


cdef class RiskSets:
    """Row i of `design` is at risk at the times first[i] <= k < stop[i], sorted by stop.

    A factor covers the intercept and then the columns, standardised or else in X's units.
    Subclasses override `visit`, and `catch_up` there before they read the factor.
    """

    def __init__(self, Design design, first, stop, weight, Py_ssize_t n_times, bint standardize):
        self.arena, self.arrays, self.design = Arena(), (first, stop, weight), design
        self.n_rows, self.n_times, self.standardize = len(first), n_times, standardize
        self.first, self.stop = indices_of(first, self.n_rows), indices_of(stop, self.n_rows)
        self.weight = doubles_of(weight, self.n_rows)
        self.size = design.n_columns + 1
        self.stride = padded(self.size)
        self.x, self.gains = self.arena.doubles(self.stride), self.arena.doubles(self.stride)
        cdef Py_ssize_t length = self.size * kernels.lanes
        self.block.rows, self.block.pivots = self.arena.doubles(length), self.arena.doubles(length)
        self.block.upper = self.arena.doubles(length * self.size // 2)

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

    cdef void read_into_lane(self, Py_ssize_t row, double* lane) noexcept nogil:
        cdef Py_ssize_t lanes = kernels.lanes, j
        self.read(row, self.x)
        for j in range(self.size):
            lane[j * lanes] = self.x[j]

    cdef int add(self, Triangle factor, const Py_ssize_t* rows, Py_ssize_t count) except -1 nogil:
        """Add the last of `count` rows. The others must be the next, from the last back."""
        self.newest, self.n_added = rows[count - 1], self.n_added + 1
        if self.n_added % ROWS_AT_ONCE == 0:  # threads share the watch, so it is touched seldom
            self.design.watch.spend(ROWS_AT_ONCE * self.size * (4.0 * self.size + 100.0))
        if 0 <= self.lane < kernels.lanes - 1:
            self.lane, self.is_behind = self.lane + 1, True
            return 0
        self.catch_up(factor)
        if count >= kernels.lanes and self.n_added > 2 * self.size and self.start_block(
            factor, rows + count - 1
        ):
            self.lane, self.is_behind, self.is_block_solved = 0, True, False
        else:
            self.lane = -1
            self.read(self.newest, self.x)
            kernels.absorb(factor, self.x, self.weight[self.newest], self.gains)
        return 0

    cdef bint start_block(self, Triangle factor, const Py_ssize_t* rows) noexcept nogil:
        """Try a block of rows[0], rows[-1] and so on."""
        cdef Py_ssize_t lane
        for lane in range(kernels.lanes):
            self.read_into_lane(rows[-lane], self.block.rows + lane)
            self.block.weight[lane] = self.weight[rows[-lane]]
        return kernels.absorb_block(factor, &self.block)

    cdef void catch_up(self, Triangle factor) noexcept nogil:
        if self.is_behind:
            kernels.take_factor(factor, &self.block, self.lane)
            self.is_behind = False

    cdef const double* solve_newest(self, Triangle factor, Py_ssize_t* step) noexcept nogil:
        """inverse(Y'Y) @ the newest row, with entries `step` apart. Adding it did half of that."""
        cdef double inverse = 1.0 / self.weight[self.newest]
        cdef Py_ssize_t j
        if self.lane < 0:
            for j in range(self.size):
                self.x[j] = self.gains[j] * inverse
            kernels.solve_upper(factor, self.x)
            step[0] = 1
            return self.x
        if not self.is_block_solved:
            kernels.solve_block(self.size, &self.block)
            self.is_block_solved = True
        step[0] = kernels.lanes
        return self.block.rows + self.lane

    cdef int walk(self, double ridge) except -1 nogil:
        """Visit every time, last first, with `ridge` added to the penalised columns."""
        cdef Triangle factor
        self.allocate(&factor)
        cdef Py_ssize_t* rows = self.arena.indices(self.n_rows)
        cdef Py_ssize_t count = 0, i
        for i in range(self.standardize, self.size):
            factor.pivots[i] = ridge
        for i in range(self.n_rows):
            rows[count] = i
            count += self.weight[i] > 0.0
        self.n_added = 0
        return self.walk_range(factor, 0, self.n_times, rows, count)

    cdef int walk_range(
        self, Triangle factor, Py_ssize_t low, Py_ssize_t high, Py_ssize_t* rows, Py_ssize_t count
    ) except -1 nogil:
        """`rows` holds all that are at risk in the range but not in `factor`; both are used up."""
        cdef Py_ssize_t middle = (low + high) // 2, kept = 0, later = 0, n_covering = 0, time, i
        cdef Py_ssize_t[ROWS_AT_ONCE] covering
        cdef bint has_entries = False
        self.newest, self.lane, self.is_behind = -1, -1, False
        for i in range(count):
            if self.first[rows[i]] <= low and self.stop[rows[i]] >= high:
                covering[n_covering] = rows[i]
                n_covering += 1
            elif self.first[rows[i]] < high:
                has_entries |= self.first[rows[i]] > low
                later += self.stop[rows[i]] > middle
                rows[kept] = rows[i]
                kept += 1
            if n_covering == ROWS_AT_ONCE or i == count - 1:
                while n_covering:
                    self.add(factor, covering, n_covering)
                    n_covering -= 1
        if not has_entries:
            for time in range(high - 1, low - 1, -1):
                while kept and self.stop[rows[kept - 1]] > time:
                    self.add(factor, rows, kept)
                    kept -= 1
                self.visit(time, factor)
            return 0
        self.catch_up(factor)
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
