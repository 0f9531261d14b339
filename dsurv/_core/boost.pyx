"""Componentwise gradient boosting on the sweep."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.basis cimport Basis
from dsurv._core.cells cimport Cells
from dsurv._core.design cimport Design
from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport LOSS, SLOPE, columns_of, padded
from dsurv._core.runtime cimport Arena, doubles_of, indices_of

import numpy as np

cdef enum:
    TIME = -1
    MAX_HALVINGS = 60
    DENSE_PERIODS = 48  # up to here a product with the smoother beats two banded solves

# Widens every bound, so that rounding never rules out the true winner.
cdef double SLACK = 1.0 + 1e-9


cdef inline double score_of(
    const double* slopes, const double* kept, Py_ssize_t size
) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t j
    if size == 1:
        return fabs(slopes[0])
    for j in range(size):
        total += kept[j] * (2.0 - kept[j]) * slopes[j] * slopes[j]
    return sqrt(total)


@cython.final
cdef class Booster:
    """Advances `coef` (standardised) and `baseline` in place, so that a run can be resumed.

    The weights of `cells` sum to one over its cells, as `at_risk` does over periods.
    `held_out` covers the design's held-out rows, or is None. A column's learner keeps the share
    `kept` of its least-squares fit; 0 asks for the share that gives its group one df.

    A learner's score is the root of the fall in the residual sum of squares that it offers.
    No score moves further than the residuals do, so a learner is read only when its last score
    plus their `drift` since could win. The choice stays exact.
    """

    cdef Arena arena
    cdef object arrays
    cdef Cells cells, held_out
    cdef Design design
    cdef Basis basis
    cdef double* coef
    cdef double* baseline
    cdef const double* at_risk
    cdef double* offset
    cdef double loss
    # For the linear learners:
    cdef double* last_rows
    cdef double* row_metric
    cdef double* keys  # score less the drift when it was read
    cdef double* kept
    cdef double* slopes
    cdef Py_ssize_t* candidates
    cdef Py_ssize_t* columns
    cdef double drift, leading_score
    # For the time learner:
    cdef double* last_periods
    cdef double* period_metric
    cdef double* spline
    cdef double* curve
    cdef double* smoother
    cdef double time_bound
    # The chosen learner's fit to the negative gradient:
    cdef double* step
    cdef double descent

    def __init__(
        self, Cells cells, Cells held_out, Design design, Basis basis, at_risk, kept, coef, baseline
    ):
        cdef Arena arena = Arena()
        cdef Py_ssize_t p = design.n_columns, q = cells.n_periods, n = cells.n_rows, i, j
        cdef Py_ssize_t layered = n * cells.n_layers
        self.arena, self.arrays = arena, (at_risk, coef, baseline)
        self.cells, self.held_out, self.design, self.basis = cells, held_out, design, basis
        self.coef, self.baseline = doubles_of(coef, p), doubles_of(baseline, q)
        self.at_risk = doubles_of(at_risk, q)
        self.offset = arena.doubles(design.n_all_rows * cells.n_layers)
        cells.state.offset_stride = design.n_all_rows
        if held_out is not None:
            held_out.state.offset_stride = design.n_all_rows
        self.last_rows, self.row_metric = arena.doubles(layered), arena.doubles(layered)
        self.keys, self.kept = arena.doubles(p), arena.doubles(p)
        memcpy(self.kept, doubles_of(kept, p), p * sizeof(double))
        self.slopes, self.step = arena.doubles(p), arena.doubles(p)
        self.candidates = arena.indices(p + 1)
        self.columns = self.candidates if design.n_groups == p else arena.indices(p)
        self.last_periods, self.period_metric = arena.doubles(padded(q)), arena.doubles(padded(q))
        self.spline, self.curve = arena.doubles(basis.size), arena.doubles(padded(q))
        self.smoother = arena.doubles(q * padded(q)) if q <= DENSE_PERIODS else NULL
        self.time_bound = INFINITY
        with nogil:
            for i in range(n):
                self.row_metric[i] = 1.0 / design.weight[i] if design.weight[i] > 1e-300 else 0.0
            for i in range(n, layered):
                self.row_metric[i] = self.row_metric[i - n]
            for i in range(q):
                self.period_metric[i] = 1.0 / self.at_risk[i] if self.at_risk[i] > 1e-300 else 0.0
            for i in range(design.n_groups):
                self.keys[i] = INFINITY if design.rank[i] else -INFINITY
                for j in range(design.starts[i], design.starts[i + 1]):
                    self.columns[j] = j
                    if self.kept[j] == 0.0:  # solves rank * (2 kept - kept^2) = 1
                        self.kept[j] = 1.0 - sqrt(1.0 - 1.0 / max(design.rank[i], 1))
            basis.factorize(self.at_risk)
            for i in range(q if self.smoother else 0):
                self.curve[i] = 1.0
                self.fit_spline(self.curve)
                self.curve[i] = 0.0
                basis.expand(self.spline, self.smoother + i * padded(q))
            design.spread(
                self.columns, p, self.coef, 0, design.n_all_rows, self.offset, design.n_all_rows
            )
            self.set_baseline()
            self.loss = cells.sweep_all(SLOPE, self.offset)

    def exclude(self, groups):
        """Take these groups' learners out of the running."""
        cdef Py_ssize_t g
        for g in groups:
            if 0 <= g < self.design.n_groups:
                self.keys[g] = -INFINITY

    def score(self, Py_ssize_t count, double rate, double caution):
        """Run `count` iterations; return the held-out loss before each and after the last."""
        risks = np.empty(count + 1)
        cdef double* risk = doubles_of(risks, count + 1)
        cdef Py_ssize_t i
        with nogil:
            for i in range(count + 1):
                if i:
                    self.move(self.choose(), rate, caution)
                risk[i] = self.held_out.sweep_all(LOSS, self.offset + self.design.n_rows)
        return risks

    def record(self, Py_ssize_t count, double rate, double caution):
        """Run `count` iterations, and return them.

        That is the learners, the loss before each and after the last, what each added to the
        baseline at X = 0 through centring, and their increments end to end: coefficients in
        X's units, or those of the basis.
        """
        learners, losses, shifts = np.empty(count, np.intp), np.empty(count + 1), np.zeros(count)
        cdef:
            Py_ssize_t* learner = indices_of(learners, count)
            double* loss = doubles_of(losses, count + 1)
            double* shift = doubles_of(shifts, count)
            double* store = NULL
            Py_ssize_t used = 0, room = 0, size, i, j
            double taken
        with nogil:
            loss[0] = self.loss
            for i in range(count):
                learner[i] = self.choose()
                if learner[i] == TIME:
                    self.fit_spline(self.cells.by_period)
                taken = self.move(learner[i], rate, caution)
                loss[i + 1] = self.loss
                size = self.basis.size if learner[i] == TIME else self.size(learner[i])
                if used + size > room:
                    store = self.arena.regrow(store, 1, room, 1, 2 * (used + size) + count)
                    room = 2 * (used + size) + count
                if learner[i] == TIME:
                    memcpy(store + used, self.spline, size * sizeof(double))
                else:
                    shift[i] = -taken * self.design.to_user(learner[i], self.step, store + used)
                for j in range(used, used + size):
                    store[j] *= taken
                used += size
        increments = np.empty(used)
        if used:
            memcpy(doubles_of(increments, used), store, used * sizeof(double))
        return learners, losses, shifts, increments

    cdef inline Py_ssize_t size(self, Py_ssize_t group) noexcept nogil:
        return self.design.starts[group + 1] - self.design.starts[group]

    cdef void set_baseline(self) noexcept nogil:
        self.cells.set_baseline(self.baseline)
        if self.held_out is not None:
            self.held_out.set_baseline(self.baseline)

    cdef Py_ssize_t choose(self) except -2 nogil:
        """Return the best learner, the first on ties, with its fit ready for `move`."""
        cdef Py_ssize_t winner = self.choose_linear()
        self.time_bound += SLACK * sqrt(kernels.track(
            self.cells.by_period, self.last_periods, self.period_metric,
            padded(self.cells.n_periods),
        ))
        if SLACK * self.time_bound < self.leading_score:
            return winner
        return TIME if self.fit_time(self.leading_score) else winner

    cdef Py_ssize_t choose_linear(self) except -2 nogil:
        cdef:
            const Py_ssize_t* starts = self.design.starts
            const double* keys = self.keys
            Py_ssize_t* candidates = self.candidates
            Py_ssize_t n = self.cells.n_rows, count = 0, n_columns = 0, i, g, j
            Py_ssize_t winner = TIME, position = 0, winning_position = 0
            double moved = SLACK * sqrt(kernels.track(
                self.cells.state.by_row, self.last_rows, self.row_metric, n * self.cells.n_layers
            ))
            double best = 0.0, score, slope
        self.drift += moved
        # The last leader still scores at least its old score less what moved.
        cdef double threshold = (self.leading_score - moved) / SLACK - self.drift * (1.0 + 1e-14)
        for g in range(self.design.n_groups):
            candidates[count] = g
            count += keys[g] >= threshold
        if self.columns == candidates:
            n_columns = count
        else:
            for i in range(count):
                for j in range(starts[candidates[i]], starts[candidates[i] + 1]):
                    self.columns[n_columns] = j
                    n_columns += 1
        self.design.watch.spend(
            2.0 * self.cells.work + 8.0 * (n * n_columns + self.design.n_groups) + 4000.0
        )
        memset(self.slopes, 0, n_columns * sizeof(double))
        self.design.collect(self.columns, n_columns, &self.cells.state, 0, n, self.slopes)
        for i in range(count):
            g = candidates[i]
            score = score_of(
                self.slopes + position, self.kept + starts[g], starts[g + 1] - starts[g]
            )
            self.keys[g] = score - self.drift
            if score > best:
                best, winner, winning_position = score, g, position
            position += starts[g + 1] - starts[g]
        self.leading_score = best
        if winner != TIME:
            self.descent = 0.0
            for j in range(self.size(winner)):
                slope = self.slopes[winning_position + j]
                self.step[j] = -self.kept[starts[winner] + j] * slope
                self.descent -= self.step[j] * slope
        return winner

    cdef void fit_spline(self, const double* slope) noexcept nogil:
        """The basis's coefficients in the penalised least-squares fit to minus `slope`."""
        cdef Py_ssize_t j
        self.basis.project(slope, self.spline)
        for j in range(self.basis.size):
            self.spline[j] = -self.spline[j]
        self.basis.forward(self.spline)
        self.basis.backward(self.spline)

    cdef bint fit_time(self, double rival) noexcept nogil:
        """Fit the time learner, and return whether it scores at least `rival`."""
        cdef double along = 0.0, square = 0.0
        cdef Py_ssize_t q = self.cells.n_periods, t
        if self.smoother:
            memset(self.curve, 0, q * sizeof(double))
            kernels.dots(
                columns_of(self.smoother, padded(q), NULL, q), self.cells.by_period, padded(q),
                self.curve,
            )
        else:
            self.fit_spline(self.cells.by_period)
            self.basis.expand(self.spline, self.curve)
        for t in range(self.cells.n_periods):
            along -= self.curve[t] * self.cells.by_period[t]
            square += self.curve[t] * self.curve[t] * self.at_risk[t]
        self.time_bound = sqrt(max(2.0 * along - square, 0.0))
        if self.time_bound < rival:
            return False
        self.descent = along
        return True

    cdef double move(self, Py_ssize_t learner, double rate, double caution) noexcept nogil:
        """Add the learner's fit times `rate`, and return the rate taken.

        It is halved until the loss falls by at least `caution` times what its slope promises.
        """
        cdef double before = self.loss
        cdef Py_ssize_t _
        self.add(learner, rate)
        for _ in range(MAX_HALVINGS):
            self.loss = self.cells.sweep_all(SLOPE, self.offset)
            if self.loss <= before - caution * rate * self.descent + 1e-14 * (1.0 + before):
                break
            rate *= 0.5
            self.add(learner, -rate)
        return rate

    cdef void add(self, Py_ssize_t learner, double rate) noexcept nogil:
        cdef Py_ssize_t j, start
        if learner == TIME:
            for j in range(self.cells.n_periods):
                self.baseline[j] += rate * self.curve[j]
            self.set_baseline()
            return
        start = self.design.starts[learner]
        for j in range(self.size(learner)):
            self.coef[start + j] += rate * self.step[j]
            kernels.axpy(
                rate * self.step[j], self.design.column(start + j),
                self.offset + self.design.layer(start + j) * self.design.n_all_rows,
                self.design.n_all_rows,
            )
