"""Aalen's (1989) increments: inverse(Y'Y + ridge) Y'dN at every event time."""

cimport cython
from libc.math cimport exp, log, sqrt
from libc.string cimport memchr, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.aalen.event_grid cimport accumulate
from dsurv._core.kernels.table cimport GCV, LCURVE, PAD, Triangle
from dsurv._core.aalen.risk_sets cimport RiskSets
from dsurv._core.common.runtime cimport doubles_of, flags_of
from dsurv._core.aalen.spectra cimport Batch

import numpy as np

cdef enum:
    FIXED = -1
    RUN = 8 * PAD  # times that go to one part: whole batches, so that results do not depend on it

RULES = {"lcurve": LCURVE, "gcv": GCV}

# Singular values below these shares of the design's norm are rounding. Standardising a column
# with a distant origin magnifies its rounding, hence the wider allowance.
cdef double RANK_TOLERANCE = 1e-13
cdef double STANDARDIZED_RANK_TOLERANCE = 1e-9
# With every pivot above this share of the largest, the triangular solve is safe without an SVD.
cdef double SAFE_PIVOT = 1e-10
# A ridge hides a singular design, whose rounding it then magnifies, so it needs more room.
cdef double SAFE_RIDGE_PIVOT = 1e-7


@cython.final
cdef class Aalen(RiskSets):
    """A row with `event` has it at its last time. Use it once."""

    cdef Py_ssize_t* events  # those at time k are the rows events[starts[k]:starts[k + 1]]
    cdef Py_ssize_t* starts
    cdef Batch batch
    cdef Py_ssize_t[PAD] batch_times
    cdef Py_ssize_t part, n_parts, n_batched
    cdef int rule
    cdef double ridge
    cdef bint ridge_is_in_factor
    cdef char* is_done
    cdef double* totals
    cdef double* tied  # a time's events, one in each lane
    cdef double* per_unit  # these two take a solution back to X's units
    cdef double* origin
    cdef const double* recoding  # if not NULL, it does so instead
    cdef double* recoded
    cdef bint squares_weights
    cdef double* increments
    cdef double* variances  # NULL where they are not wanted
    cdef double* ridges
    cdef double* factors

    def __init__(self, design, first, stop, event, weight, Py_ssize_t n_times, bint standardize):
        super().__init__(design, first, stop, weight, n_times, standardize)
        self.list_events(flags_of(event, self.n_rows))
        self.batch = Batch(
            self.size, standardize,
            STANDARDIZED_RANK_TOLERANCE if standardize else RANK_TOLERANCE, self.design.watch,
        )
        self.totals = self.arena.doubles(self.stride)
        self.tied = self.arena.doubles(self.size * kernels.lanes)
        self.per_unit, self.origin = self.arena.doubles(self.size), self.arena.doubles(self.size)
        cdef Py_ssize_t j
        for j in range(self.size):
            self.per_unit[j] = 1.0
            if standardize and j and self.design.scale[j - 1] > 0.0:
                self.per_unit[j] /= self.design.scale[j - 1]
                self.origin[j] = -self.design.centre[j - 1] * self.per_unit[j]
        self.is_done = <char*>self.arena.allocate(self.n_times)

    cdef int list_events(self, const char* event) except -1:
        cdef Py_ssize_t count = 0, i
        self.events = self.arena.indices(self.n_rows)
        self.starts = self.arena.indices(self.n_times + 1)
        for i in range(self.n_rows):
            self.events[count] = i
            count += (event[i] != 0) & (self.weight[i] > 0.0)
            self.starts[self.stop[i]] = count
        for i in range(self.n_times):
            self.starts[i + 1] = max(self.starts[i + 1], self.starts[i])
        return 0

    def report_as(self, recoding, bint squares_weights):
        """Have `fit` report the upper triangle `recoding` @ each solution, unless that is None.

        Variances take the square of a sampling weight.
        """
        self.squares_weights = squares_weights
        if recoding is not None:
            self.arrays += (recoding,)
            self.recoding = doubles_of(recoding, self.size * self.size)
            self.recoded = self.arena.doubles(self.size)

    def blank_results(self):
        both = np.empty((2, self.n_times, self.size))
        both.fill(0.0)  # np.zeros would fault twice on each page: to read it, then to write it
        return both[0], both[1], np.empty(self.n_times)

    def fit(self, alpha, results=None, Py_ssize_t part=0, Py_ssize_t n_parts=1):
        """Return each time's increment and its variance, in X's units, and its ridge.

        `alpha` is a ridge, or the name of the rule that chooses one at each time. Under a rule,
        `n_parts` fits can share the times, and fill the same `results` from `blank_results`.
        """
        self.rule, self.ridge = (RULES[alpha], 0.0) if alpha in RULES else (FIXED, alpha)
        self.part, self.n_parts = part, n_parts
        cdef Py_ssize_t length = self.n_times * self.size
        increments, variances, ridges = results = results or self.blank_results()
        if self.rule == FIXED:
            ridges.fill(self.ridge)
        self.increments = doubles_of(increments, length)
        self.variances = doubles_of(variances, length)
        self.ridges = doubles_of(ridges, self.n_times)
        with nogil:
            self.find_increments()
        return results

    def fit_cumulative(self, double ridge, out):
        """Fill `out` with the sums of the first 0, 1, ... increments. It can serve many fits."""
        cdef Py_ssize_t length = (self.n_times + 1) * self.size
        cdef double* sums = doubles_of(out, length)
        self.rule, self.ridge, self.increments = FIXED, ridge, sums + self.size
        with nogil:
            memset(sums, 0, length * sizeof(double))
            self.find_increments()
            accumulate(self.increments, self.n_times, self.size, sums)

    cdef int find_increments(self) except -1 nogil:
        if self.ridge > 0.0:
            self.ridge_is_in_factor = True
            self.walk(self.ridge)
            self.ridge_is_in_factor = False
        if memchr(self.is_done, 0, self.n_times):
            self.walk(0.0)
            self.flush()
        return 0

    def triangles(self):
        """Return each time's upper triangular R, with R'R = Y'Y."""
        factors = np.zeros((self.n_times, self.size, self.size))
        self.factors = doubles_of(factors, self.n_times * self.size * self.size)
        with nogil:
            self.walk(0.0)
        return factors

    def curves(self, Py_ssize_t count):
        """For a problem with one time: `count` ridges over the search range, and at each the
        squared norms of the solution and of the residual, the L-curve's curvature, and GCV.
        """
        table = np.empty((count, 5))
        cdef double* row = doubles_of(table, count * 5)
        cdef Py_ssize_t i
        self.rule = LCURVE
        with nogil:
            self.walk(0.0)
            self.batch.decompose()
        cdef double low = log(self.batch.spectra.lowest[0]), unit = self.batch.norms[0] ** 2
        cdef double step = (log(self.batch.spectra.highest[0]) - low) / (count - 1)
        for i in range(count):
            self.batch.spectra.ridge[0] = exp(low + i * step)
            kernels.trace_curves(&self.batch.spectra, row + 1)
            row[0], row[1] = self.batch.spectra.ridge[0] * unit, row[1] / unit
            row += 5
        return table

    cdef int visit(self, Py_ssize_t time, const Triangle* factor) except -1 nogil:
        cdef Py_ssize_t i, row
        if self.factors:
            self.catch_up(factor)
            self.keep_factor(time, factor)
            return 0
        if self.is_done[time] or self.starts[time] == self.starts[time + 1]:
            self.is_done[time] = True
            return 0
        # A block moves no pivot far, so one look at the factor serves all its rows.
        if self.rule == FIXED and (self.lane >= 0 and self.is_block_solved or self.is_safe(factor)):
            self.solve(time, factor)
            self.is_done[time] = True
        if self.is_done[time] or self.ridge_is_in_factor:
            return 0
        self.n_batched += 1
        if self.n_parts > 1 and (self.n_batched - 1) // RUN % self.n_parts != self.part:
            return 0
        self.catch_up(factor)
        if self.batch.filled == kernels.lanes:
            self.flush()
        memset(self.totals, 0, self.stride * sizeof(double))
        for i in range(self.starts[time], self.starts[time + 1]):
            row = self.events[i]
            self.read(row, self.x)
            kernels.axpy(self.weight[row], self.x, self.totals, self.stride)
        self.batch_times[self.batch.filled] = time
        self.batch.add(factor, self.n_at_risk, self.totals)
        return 0

    cdef void solve(self, Py_ssize_t time, const Triangle* factor) noexcept nogil:
        cdef Py_ssize_t lanes = kernels.lanes, end = self.starts[time + 1], step, lane, i
        cdef const double* solution
        if end == self.starts[time] + 1 and self.events[end - 1] == self.newest:
            solution = self.solve_newest(factor, &step)
            self.record(time, self.newest, solution, step)
            return
        self.catch_up(factor)
        for i from self.starts[time] <= i < end by lanes:
            if end - i < lanes:
                memset(self.tied, 0, self.size * lanes * sizeof(double))
            for lane in range(min(lanes, end - i)):
                self.read_into_lane(self.events[i + lane], self.tied + lane)
            kernels.solve_rows(factor, self.tied)
            for lane in range(min(lanes, end - i)):
                self.record(time, self.events[i + lane], self.tied + lane, lanes)

    cdef bint is_safe(self, const Triangle* factor) noexcept nogil:
        if self.ridge_is_in_factor:
            return self.least_pivot(factor) > SAFE_RIDGE_PIVOT
        return self.ridge == 0.0 and self.least_pivot(factor) > SAFE_PIVOT

    cdef int flush(self) except -1 nogil:
        """Finish the times that wait in the batch, a tied event from each at a time."""
        cdef Py_ssize_t lanes = self.batch.filled, most = 0, lane, tie, i
        cdef const Py_ssize_t* times = self.batch_times
        cdef double unit
        if not lanes:
            return 0
        self.batch.decompose()
        if self.rule != FIXED:
            kernels.choose_ridge(&self.batch.spectra, self.rule)
        for lane in range(lanes):
            most = max(most, self.starts[times[lane] + 1] - self.starts[times[lane]])
            unit = self.batch.norms[lane] ** 2
            if self.rule == FIXED:
                self.batch.spectra.ridge[lane] = self.ridge / unit
            else:
                self.ridges[times[lane]] = self.batch.spectra.ridge[lane] * unit
        for tie in range(most):
            self.design.watch.spend(20.0 * self.size * self.size)
            memset(self.batch.spectra.rows, 0, self.size * kernels.lanes * sizeof(double))
            for lane in range(lanes):
                i = self.starts[times[lane]] + tie
                if i < self.starts[times[lane] + 1]:
                    self.read(self.events[i], self.x)
                    self.batch.put(lane, self.x)
            self.batch.solve()
            for lane in range(lanes):
                i = self.starts[times[lane]] + tie
                if i < self.starts[times[lane] + 1]:
                    self.batch.take(lane, self.x)
                    self.record(times[lane], self.events[i], self.x, 1)
        self.batch.clear()
        return 0

    cdef void record(
        self, Py_ssize_t time, Py_ssize_t row, const double* x, Py_ssize_t step
    ) noexcept nogil:
        """Add one event's solution, whose entries are `step` apart."""
        cdef const double* per_unit = self.per_unit
        cdef Py_ssize_t size = self.size, j
        cdef double* out = self.increments + time * size
        cdef double weight = self.weight[row], intercept = x[0], value
        if self.recoding:
            self.record_recoded(time, weight, x, step)
            return
        for j in range(1, size):
            intercept += x[j * step] * self.origin[j]
            out[j] += weight * x[j * step] * per_unit[j]
        out[0] += weight * intercept
        if self.variances:
            out = self.variances + time * size
            weight *= weight if self.squares_weights else 1.0
            for j in range(1, size):
                value = x[j * step] * per_unit[j]
                out[j] += weight * value * value
            out[0] += weight * intercept * intercept

    cdef void record_recoded(
        self, Py_ssize_t time, double weight, const double* x, Py_ssize_t step
    ) noexcept nogil:
        cdef Py_ssize_t size = self.size, j
        cdef double value, factor = weight * weight if self.squares_weights else weight
        for j in range(size):
            self.recoded[j] = x[j * step]
        for j in range(size):
            value = kernels.dot(self.recoding + j * size + j, self.recoded + j, size - j)
            self.increments[time * size + j] += weight * value
            self.variances[time * size + j] += factor * value * value

    cdef void keep_factor(self, Py_ssize_t time, const Triangle* factor) noexcept nogil:
        cdef double* out = self.factors + time * self.size * self.size
        cdef double length
        cdef Py_ssize_t i, j
        for i in range(self.size):
            out[i * self.size + i] = length = sqrt(factor.pivots[i])
            for j in range(i + 1, self.size):
                out[i * self.size + j] = length * factor.upper[i * factor.stride + j]
