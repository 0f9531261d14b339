"""Visits the risk set of every event time with a triangular factor of its design.

Walking back in time only adds rows, until someone's entry is passed. Taking a row out loses
digits unless the rest outweigh it. So a range of times with entries inside is halved until those
at risk throughout do, or it has no entries. A spell is added O(log(times)) times at most.
"""

from libc.string cimport memcpy

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.common.runtime cimport doubles_of, indices_of

cdef enum:
    ROWS_AT_ONCE = 64

# Rows are taken out only from a factor whose pivots are far above rounding, and stay within a
# small multiple of what the rows that never leave give them.
cdef double FIRM_PIVOT = 1e-6
cdef double MOST_GROWTH = 8.0


cdef inline Py_ssize_t row_of(Py_ssize_t move) noexcept nogil:
    return move if move >= 0 else ~move


cdef class RiskSets:
    """Row i of `design` is at risk at the times first[i] <= k < stop[i], sorted by stop.

    A factor covers the intercept and then the columns, standardised or else in X's units.
    A move is a row's number to add it, or the complement ~row to take it out.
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

    cdef int allocate(self, Triangle* factor, const double* source) except -1 nogil:
        """An empty factor, or a copy of the one whose `upper` is `source`."""
        factor.size, factor.stride = self.size, self.stride
        factor.upper = self.arena.doubles((self.stride + 1) * self.stride)
        factor.pivots = factor.upper + self.stride * self.stride
        if source:
            memcpy(factor.upper, source, (self.stride + 1) * self.stride * sizeof(double))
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

    cdef int move(
        self, const Triangle* factor, const Py_ssize_t* moves, Py_ssize_t count
    ) except -1 nogil:
        """Make the last of `count` moves. The others must be the next, from the last back."""
        self.newest = moves[count - 1]
        self.n_at_risk += 1 if self.newest >= 0 else -1
        self.n_moves += 1
        if self.n_moves % ROWS_AT_ONCE == 0:  # threads share the watch, so it is touched seldom
            self.design.watch.spend(ROWS_AT_ONCE * self.size * (4.0 * self.size + 100.0))
        if 0 <= self.lane < kernels.lanes - 1:
            self.lane, self.is_behind = self.lane + 1, True
            return 0
        self.catch_up(factor)
        if count >= kernels.lanes and self.n_at_risk > 2 * self.size and self.start_block(
            factor, moves + count - 1
        ):
            self.lane, self.is_behind, self.is_block_solved = 0, True, False
        else:
            self.lane = -1
            self.read(row_of(self.newest), self.x)
            kernels.absorb(factor, self.x, self.weight_of(self.newest), self.gains)
        return 0

    cdef bint start_block(self, const Triangle* factor, const Py_ssize_t* moves) noexcept nogil:
        """Try a block of moves[0], moves[-1] and so on."""
        cdef Py_ssize_t lane
        for lane in range(kernels.lanes):
            self.read_into_lane(row_of(moves[-lane]), self.block.rows + lane)
            self.block.weight[lane] = self.weight_of(moves[-lane])
        return kernels.absorb_block(factor, &self.block)

    cdef void catch_up(self, const Triangle* factor) noexcept nogil:
        if self.is_behind:
            kernels.take_factor(factor, &self.block, self.lane)
            self.is_behind = False

    cdef const double* solve_newest(self, const Triangle* factor, Py_ssize_t* step) noexcept nogil:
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

    cdef double least_pivot(self, const Triangle* factor) noexcept nogil:
        """As a share of the largest, to which each column's mean is added."""
        cdef double low = factor.pivots[0], high = low, mean
        cdef Py_ssize_t j
        for j in range(1, self.size):
            mean = factor.upper[j]
            low = min(low, factor.pivots[j])
            high = max(high, factor.pivots[j] + factor.pivots[0] * mean * mean)
        return low / (high + 1e-300)

    cdef int walk(self, double ridge) except -1 nogil:
        """Visit every time, last first, with `ridge` added to the penalised columns."""
        cdef Triangle factor
        self.allocate(&factor, NULL)
        cdef Py_ssize_t* rows = self.arena.indices(self.n_rows)
        cdef Py_ssize_t count = 0, i
        for i in range(self.standardize, self.size):
            factor.pivots[i] = ridge
        for i in range(self.n_rows):
            rows[count] = i
            count += self.weight[i] > 0.0
        return self.walk_range(&factor, 0, Span(0, self.n_times, rows, count))

    cdef int walk_range(
        self, const Triangle* factor, Py_ssize_t n_at_risk, Span span
    ) except -1 nogil:
        """`factor` holds `n_at_risk` rows, and `span` the others. Both are used up."""
        self.n_at_risk, self.newest, self.lane, self.is_behind = n_at_risk, -1, -1, False
        if not self.add_covering(factor, &span):
            self.sweep(factor, span, NULL)
            return 0
        self.catch_up(factor)
        n_at_risk = self.n_at_risk
        if span.count < 3 * n_at_risk and self.least_pivot(factor) > FIRM_PIVOT:
            span.high = self.sweep_with_entries(factor, span)
        cdef Py_ssize_t middle = (span.low + span.high) // 2, later = 0
        if span.high == span.low:
            return 0
        while later < span.count and self.stop[span.rows[span.count - 1 - later]] > middle:
            later += 1
        cdef Triangle copy
        self.allocate(&copy, factor.upper)
        cdef Py_ssize_t* later_rows = self.arena.indices(later)
        memcpy(later_rows, span.rows + span.count - later, later * sizeof(Py_ssize_t))
        self.walk_range(&copy, n_at_risk, Span(middle, span.high, later_rows, later))
        self.arena.release(later_rows)
        self.arena.release(copy.upper)
        span.high = middle
        return self.walk_range(factor, n_at_risk, span) if middle > span.low else 0

    cdef int add_covering(self, const Triangle* factor, Span* span) except -1 nogil:
        """Add the rows at risk throughout, and keep those at risk in part. Do any enter?"""
        cdef Py_ssize_t kept = 0, n_covering = 0, row, i
        cdef Py_ssize_t[ROWS_AT_ONCE] covering
        cdef bint has_entries = False
        for i in range(span.count):
            row = span.rows[i]
            if self.first[row] <= span.low and self.stop[row] >= span.high:
                covering[n_covering] = row
                n_covering += 1
            elif self.first[row] < span.high:
                has_entries |= self.first[row] > span.low
                span.rows[kept] = row
                kept += 1
            if n_covering == ROWS_AT_ONCE or i == span.count - 1:
                while n_covering:
                    self.move(factor, covering, n_covering)
                    n_covering -= 1
        span.count = kept
        return has_entries

    cdef Py_ssize_t sweep(
        self, const Triangle* factor, Span moves, const double* floor
    ) except -1 nogil:
        """Make the moves as they fall due, and visit the times. Those below the result are left.

        With a `floor`, it gives up once a pivot has strayed too far from that.
        """
        cdef Py_ssize_t time, j
        for time in range(moves.high - 1, moves.low - 1, -1):
            while moves.count and self.due(moves.rows[moves.count - 1]) > time:
                self.move(factor, moves.rows, moves.count)
                moves.count -= 1
                for j in range(self.size if floor and self.lane <= 0 else 0):
                    if not 0.5 * floor[j] < factor.pivots[j] < MOST_GROWTH * floor[j]:
                        return time + 1
            self.visit(time, factor)
        return moves.low

    cdef Py_ssize_t sweep_with_entries(self, const Triangle* factor, Span span) except -1 nogil:
        """As `sweep`, on a copy of the factor, taking each row out as its entry is passed."""
        cdef Py_ssize_t width = span.high - span.low, added = span.count, row, i
        # The entrants by a counting sort, and then merged with the rows from the last back.
        cdef Py_ssize_t* moves = self.arena.indices(2 * span.count + width + 1)
        cdef Py_ssize_t* starts = moves + 2 * span.count
        for i in range(span.count):
            starts[max(self.first[span.rows[i]] - span.low, 0) + 1] += 1
        starts[1] = 0
        for i in range(width):
            starts[i + 1] += starts[i]
        cdef Py_ssize_t removed = starts[width], count = added + removed
        for i in range(span.count):
            row = span.rows[i]
            if self.first[row] > span.low:
                moves[starts[self.first[row] - span.low]] = ~row
                starts[self.first[row] - span.low] += 1
        while added:
            if removed and self.due(moves[removed - 1]) >= self.stop[span.rows[added - 1]]:
                removed -= 1
                moves[added + removed] = moves[removed]
            else:
                added -= 1
                moves[added + removed] = span.rows[added]
        cdef Triangle copy
        self.allocate(&copy, factor.upper)
        self.lane = self.newest = -1
        span.high = self.sweep(&copy, Span(span.low, span.high, moves, count), factor.pivots)
        self.arena.release(copy.upper)
        self.arena.release(moves)
        return span.high

    cdef int visit(self, Py_ssize_t time, const Triangle* factor) except -1 nogil:
        return 0
