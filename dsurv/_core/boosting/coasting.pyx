"""Boosts a resample on the loss's quadratic, between sweeps that put it right.

Late in a run, steps are so small that a sweep for each tells nothing new. So a run of n iterations
costs about log(n) sweeps. The held-out loss is exact at those, and a straight line in between.
"""

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.boosting.booster cimport Booster, score_of
from dsurv._core.common.runtime cimport Arena, doubles_of
from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport Columns, columns_of, padded
from dsurv._core.newton.working_set cimport WorkingSet

import numpy as np

cdef enum:
    STRIDES = 16  # a stretch adds at most one in so many to the iterations so far
    SHORTEST = 3
    MOST_COLUMNS = 2000
    MAX_HALVINGS = 60

cdef double LEAST_WORK = 1e5  # of a sweep: below it, nobody waits for the exact run
# In the norm of the standardised coefficients: how far a stretch may go, and one Hessian.
cdef double STRETCH = 0.1
cdef double HESSIAN_REACH = 0.3


@cython.final
cdef class Coaster:
    """Takes over `Booster.score` where that pays: the baseline is refitted, and has no frailty."""

    cdef Arena arena
    cdef readonly Booster booster
    cdef WorkingSet working
    cdef Py_ssize_t p
    cdef double first  # iteration from which it coasts
    cdef double travelled  # since the Hessian was taken
    cdef Py_ssize_t* every
    cdef double* gradient
    cdef double* scaled
    cdef double* change
    cdef double* basis_change
    cdef double* eta

    def __init__(self, Booster booster):
        cdef Py_ssize_t p = booster.design.n_columns, n = booster.cells.n_rows, j
        cdef double work = booster.cells.work
        self.booster, self.p, self.first, self.travelled = booster, p, INFINITY, INFINITY
        if not booster.basis_coef or booster.loss.has_variance or work < LEAST_WORK:
            return
        if not 0 < p <= MOST_COLUMNS:
            return
        # Once the exact iterations have cost as much as a few Hessians will.
        self.first = max(STRIDES * SHORTEST, 2.0 * n * p * p / (work + 80.0 * n))
        self.arena = Arena()
        self.working = WorkingSet(booster.loss, booster.design, booster.basis)
        self.gradient, self.change = self.arena.doubles(padded(p)), self.arena.doubles(padded(p))
        self.scaled, self.every = self.arena.doubles(p), self.working.columns
        self.basis_change = self.arena.doubles(self.working.cross_stride)
        self.eta = self.arena.doubles(n * booster.cells.n_layers)
        for j in range(booster.design.n_groups):
            self.working.add(j)

    def score(self, Py_ssize_t done, Py_ssize_t count, double rate, double armijo):
        """Go on from `done` iterations. Return the held-out loss now and after each further one."""
        cdef Py_ssize_t at = <Py_ssize_t>min(max(self.first - done, 0.0), count), taken, i
        risks = np.empty(count + 1)
        risks[: at + 1] = self.booster.score(at, rate, armijo)
        cdef double* risk = doubles_of(risks, count + 1)
        with nogil:
            while at < count:
                taken = self.coast(min((done + at) // STRIDES, count - at), rate, armijo)
                risk[at + taken] = self.booster.held_out_loss()
                for i in range(1, taken):
                    risk[at + i] = risk[at] + (risk[at + taken] - risk[at]) * i / taken
                at += taken
        return risks

    cdef Py_ssize_t coast(self, Py_ssize_t most, double rate, double armijo) except -1 nogil:
        """Run up to `most` iterations, and return how many."""
        cdef Py_ssize_t taken = 0
        cdef double length = 0.0
        if self.travelled > HESSIAN_REACH:
            self.take_hessian()
        self.take_gradient()
        while taken < most and length < STRETCH:
            self.step(rate, armijo)
            length, taken = sqrt(kernels.dot(self.change, self.change, self.p)), taken + 1
        self.travelled += length
        cdef double before = self.booster.value + self.booster.roughness()
        kernels.combine(self.cross(), self.change, self.working.cross_stride, self.basis_change)
        self.booster.basis.backward(self.basis_change)
        self.land(1.0)
        if self.booster.value + self.booster.roughness() <= before * (1.0 + 1e-12):
            self.booster.refit()
            return taken
        # The quadratic misled, as it can where a few rows lie far out.
        self.land(-1.0)
        self.booster.advance(rate, armijo)
        self.travelled = INFINITY
        return 1

    cdef Columns cross(self) noexcept nogil:
        return columns_of(self.working.cross, self.working.cross_stride, NULL, self.p)

    cdef int take_hessian(self) except -1 nogil:
        cdef Py_ssize_t n = self.booster.cells.n_rows, layer
        for layer in range(self.booster.cells.n_layers):  # without the held-out rows
            memcpy(
                self.eta + layer * n, self.booster.eta + layer * self.booster.design.n_all_rows,
                n * sizeof(double),
            )
        self.working.freeze(self.booster.baseline, self.eta, self.working.rough_pays())
        self.travelled = 0.0
        return self.booster.sweep()

    cdef int take_gradient(self) except -1 nogil:
        """With the baseline at its optimum, to which `basis_change` is the step, half solved."""
        cdef Py_ssize_t m = self.booster.basis.size, j
        self.booster.design.watch.spend(
            2.0 * self.booster.cells.work + self.p * self.booster.design.column_work()
        )
        memset(self.change, 0, self.p * sizeof(double))
        memset(self.gradient, 0, self.p * sizeof(double))
        self.booster.design.collect(
            self.every, self.p, self.booster.cells.by_row, 0, self.booster.cells.n_rows,
            self.gradient,
        )
        self.booster.propose_refit()
        for j in range(m):
            self.basis_change[j] = -self.booster.refit_step[j]
        kernels.dots(self.cross(), self.basis_change, self.working.cross_stride, self.gradient)
        memcpy(self.basis_change, self.booster.refit_step, m * sizeof(double))
        return 0

    cdef void step(self, double rate, double armijo) noexcept nogil:
        """One iteration of `Booster`, on the quadratic."""
        cdef:
            const Py_ssize_t* starts = self.booster.design.starts
            const double* gains = self.booster.gains
            const double* kept = self.booster.kept
            double* step = self.booster.step
            Py_ssize_t stride = self.working.gram_stride, start = 0, size = 0, g, j, _
            double best = 0.0, descent = 0.0, square = 0.0, score
        for j in range(self.p):
            self.scaled[j] = self.gradient[j] * (gains[j] if gains else 1.0)
        for g in range(self.booster.design.n_groups):
            j = starts[g]
            score = score_of(self.scaled + j, kept + j, starts[g + 1] - j)
            if score > best and self.booster.keys[g] > -INFINITY:
                best, start, size = score, j, starts[g + 1] - j
        for j in range(start, start + size):
            step[j - start] = -kept[j] * self.scaled[j] * (gains[j] if gains else 1.0)
            descent -= step[j - start] * self.gradient[j]
        for j in range(size):
            square += step[j] * kernels.dot(
                self.working.gram + (start + j) * stride + start, step, size
            )
        for _ in range(MAX_HALVINGS):
            if 0.5 * rate * square <= (1.0 - armijo) * descent:
                break
            rate *= 0.5
        for j in range(size):
            self.change[start + j] += rate * step[j]
            kernels.axpy(
                rate * step[j], self.working.gram + (start + j) * stride, self.gradient,
                padded(self.p),
            )

    cdef int land(self, double sign) except -1 nogil:
        """Move the booster by the stretch, or back, and sweep there."""
        cdef Py_ssize_t n = self.booster.design.n_all_rows, j
        cdef double* coef = self.booster.coef
        cdef double* basis_coef = self.booster.basis_coef
        for j in range(self.p):
            self.scaled[j] = sign * self.change[j]
            coef[j] += self.scaled[j]
        self.booster.design.spread(self.every, self.p, self.scaled, 0, n, self.booster.eta, n)
        for j in range(self.booster.basis.size):
            basis_coef[j] -= sign * self.basis_change[j]
        self.booster.basis.expand(basis_coef, self.booster.baseline)
        self.booster.set_baseline()
        return self.booster.sweep()
