"""Sequences of warm-started fits: the lasso's path, and refits on a list of supports."""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy

from dsurv._core.newton.hat cimport hat_trace
from dsurv._core.newton.penalty cimport norm
from dsurv._core.common.runtime cimport doubles_of

import numpy as np

# A longer jump than this ratio is taken by way of rough fits in between, down to the floor.
cdef double WAYPOINT_RATIO = 0.7
cdef double WAYPOINT_FLOOR = 1e-6
cdef double WAYPOINT_TOL = 0.02
cdef double PARABOLA_STEP = 0.1  # in log(alpha); over longer or uneven steps, a line is safer

cdef enum:
    MAX_LINEARISATIONS = 20000  # of the MCP at one alpha; near a jump each gains little


@cython.final
cdef class Fits:
    """A row per fit. `loss` is per cell; `df` is filled only when asked for."""

    cdef readonly object coefs, baselines, loss, df, converged, variances
    cdef double* coef_data
    cdef double* baseline_data
    cdef double* summary_data
    cdef Py_ssize_t count
    cdef bint wants_df

    def __init__(self, Newton solver, Py_ssize_t count, bint wants_df):
        self.count, self.wants_df = count, wants_df
        self.coefs = np.zeros((count, solver.p))
        self.baselines = np.empty((count, solver.cells.n_slots))
        summaries = np.zeros((4, count))
        self.loss, self.df, self.converged, self.variances = summaries
        self.coef_data = doubles_of(self.coefs, count * solver.p)
        self.baseline_data = doubles_of(self.baselines, count * solver.cells.n_slots)
        self.summary_data = doubles_of(summaries, 4 * count)

    cdef keep(self, Py_ssize_t count):
        self.coefs, self.baselines = self.coefs[:count], self.baselines[:count]
        self.loss, self.df = self.loss[:count], self.df[:count]
        self.converged, self.variances = self.converged[:count], self.variances[:count]

    cdef int record(self, Newton solver, Py_ssize_t i, bint converged) except -1 nogil:
        solver.design.watch.report(i + 1, self.count)
        solver.report(
            self.coef_data + i * solver.p, self.baseline_data + i * solver.cells.n_slots
        )
        self.summary_data[i] = solver.value
        self.summary_data[2 * self.count + i] = converged
        self.summary_data[3 * self.count + i] = solver.loss.variance
        if self.wants_df:
            self.summary_data[self.count + i] = hat_trace(solver)
        return 0


@cython.final
cdef class Path:
    """Penalises group g by alpha * (l1_ratio * weights[g] |b| + ridges[g] |b|^2 / 2).

    On creation it fits the unpenalised part and finds `entry`, the alpha * l1_ratio below which
    a penalised group enters. Violations count as zero below `floor`. With a `concavity`, the first
    part is Zhang's (2010) MCP, fitted by Zou and Li's (2008) linearisation: its derivative falls by
    that much per unit of |b|, down to zero. A fit stops at a violation of tol * unit * alpha.
    """

    def __init__(
        self, Newton solver, weights, ridges, double l1_ratio, double floor, double concavity,
        double tol, double unit,
    ):
        cdef Py_ssize_t n_groups = solver.design.n_groups, g, j
        cdef const Py_ssize_t* starts = solver.design.starts
        cdef double length
        self.solver, self.arrays = solver, (weights, ridges)
        self.weights, self.ridges = doubles_of(weights, n_groups), doubles_of(ridges, n_groups)
        self.l1_ratio, self.floor, self.concavity = l1_ratio, floor, concavity
        self.tol, self.unit = tol, unit
        self.previous_coef = solver.arena.doubles(2 * (solver.p + solver.m))
        self.previous_gradient = solver.arena.doubles(2 * (solver.p + solver.m))
        with nogil:
            for g in range(n_groups):
                solver.l1[g] = 0.0 if self.weights[g] == 0.0 else INFINITY
            for j in range(solver.p):
                solver.l2[j] = solver.least_l2[j]
            solver.solve(100.0 * floor, 1e-4)
            solver.gradients_outside(True)
            for g in range(n_groups):
                if self.weights[g] > 0.0:
                    length = norm(solver.gradient + starts[g], starts[g + 1] - starts[g])
                    self.entry = max(self.entry, length / self.weights[g])
        self.alpha = self.alpha_max = self.entry / max(l1_ratio, 1e-3)  # glmnet's, for a ridge

    def fit(self, alphas, bint wants_df, Py_ssize_t enough):
        """Fit falling `alphas`, and stop after a fit with `enough` penalised groups."""
        cdef Py_ssize_t count = len(alphas), i = 0
        cdef const double* targets = doubles_of(alphas, count)
        cdef Fits fits = Fits(self.solver, count, wants_df)
        with nogil:
            while i < count and (i == 0 or self.n_active() < enough):
                fits.record(self.solver, i, self.reach(targets[i]))
                i += 1
        fits.keep(i)
        return fits

    def lengths(self):
        """Return each group's |b| at the last fit."""
        lengths = np.empty(self.solver.design.n_groups)
        cdef double* out = doubles_of(lengths, self.solver.design.n_groups)
        cdef Py_ssize_t g
        for g in range(self.solver.design.n_groups):
            out[g] = self.length(g)
        return lengths

    cdef double length(self, Py_ssize_t g) noexcept nogil:
        cdef const Py_ssize_t* starts = self.solver.design.starts
        return norm(self.solver.coef + starts[g], starts[g + 1] - starts[g])

    cdef Py_ssize_t n_active(self) noexcept nogil:
        cdef Py_ssize_t count = 0, i, g
        for i in range(self.solver.working.n_groups):
            g = self.solver.working.groups[i]
            count += self.weights[g] > 0.0 and self.length(g) > 0.0
        return count

    cdef double set_penalty(self, double alpha) noexcept nogil:
        """With the MCP's derivative at the current point; returns the largest change in any l1."""
        cdef double l1, change = 0.0
        cdef Py_ssize_t g, j
        for g in range(self.solver.design.n_groups):
            if self.weights[g] < INFINITY:
                l1 = alpha * self.l1_ratio * self.weights[g]
                if self.concavity > 0.0:
                    l1 = max(l1 - self.concavity * self.length(g), 0.0)
                change, self.solver.l1[g] = max(change, fabs(l1 - self.solver.l1[g])), l1
                for j in range(self.solver.design.starts[g], self.solver.design.starts[g + 1]):
                    self.solver.l2[j] = alpha * self.ridges[g] + self.solver.least_l2[j]
        return change

    cdef int reach(self, double alpha) except -1 nogil:
        """Fit `alpha`, and return whether that converged."""
        while WAYPOINT_RATIO * self.alpha > max(1.1 * alpha, WAYPOINT_FLOOR * self.alpha_max):
            self.advance(WAYPOINT_RATIO * self.alpha, WAYPOINT_TOL)
        return self.advance(alpha, self.tol)

    cdef int advance(self, double alpha, double tol) except -1 nogil:
        cdef double tolerance = max(tol * self.unit * alpha, self.floor), fall, before
        cdef bint converged = False
        cdef Py_ssize_t _
        self.set_penalty(alpha)
        if alpha < self.alpha:
            fall = 1.0 - alpha / self.alpha
            self.solver.margin = min(3.0 * fall, 0.3)
            before = self.solver.objective()
            self.extrapolate(alpha)
            self.solver.admit(1.0 - 0.3 * self.solver.margin, 0.0)
            self.solver.propose(0.3 * tolerance)
            if self.solver.search(before, 1):
                self.solver.gradients_outside(False)
            self.oldest_alpha, self.previous_alpha = self.previous_alpha, self.alpha
            self.alpha = alpha
        for _ in range(MAX_LINEARISATIONS):
            converged = self.solver.solve(tolerance, max(sqrt(tol), 1e-6))
            if self.concavity == 0.0 or not converged or self.set_penalty(alpha) <= tolerance:
                return converged
        return False

    cdef void extrapolate(self, double alpha) noexcept nogil:
        """Carry on the parabola through the last three fits, in coefficients and gradients alike.

        The pair stays consistent to high order, so a Newton step can start from it
        without a sweep, and deals with the groups that enter or leave on the way.
        """
        cdef Py_ssize_t size = self.solver.p + self.solver.m, n_members = self.solver.working.size
        cdef double* coef = self.solver.coef
        cdef double reach = 0.0, second = 0.0, ahead, last, earlier
        cdef Py_ssize_t i, j
        if self.previous_alpha > 0.0 and alpha > 0.0:
            ahead, last = log(self.alpha / alpha), log(self.previous_alpha / self.alpha)
            reach = min(ahead / last, 1.5)
            earlier = log(self.oldest_alpha / self.previous_alpha) if self.oldest_alpha else 0.0
            if fabs(ahead - last) + fabs(last - earlier) < 1e-6 * last and ahead < PARABOLA_STEP:
                second = 1.0
        memcpy(self.solver.origin, coef, size * sizeof(double))
        for i in range(n_members + self.solver.m):
            j = self.solver.working.columns[i] if i < n_members else i - n_members + self.solver.p
            coef[j] = carried(coef[j], self.previous_coef + j, size, reach, second)
        memcpy(self.previous_coef + size, self.previous_coef, size * sizeof(double))
        memcpy(self.previous_coef, self.solver.origin, size * sizeof(double))
        for j in range(size):
            last = self.solver.gradient[j]
            self.solver.gradient[j] = carried(last, self.previous_gradient + j, size, reach, second)
            self.previous_gradient[size + j] = self.previous_gradient[j]
            self.previous_gradient[j] = last


cdef inline double carried(
    double now, const double* past, Py_ssize_t stride, double reach, double second
) noexcept nogil:
    return now + reach * (now - past[0]) + second * (now - 2.0 * past[0] + past[stride])


def refit(Newton solver, supports, ridges, double tolerance, double precision, bint wants_df):
    """Fit each row of `supports`, 1.0 for the groups to use, under `ridges` and no lasso."""
    cdef:
        Py_ssize_t count = len(supports), n_groups = solver.design.n_groups, i
        const double* used = doubles_of(supports, count * n_groups)
        Fits fits = Fits(solver, count, wants_df)
        const double* ridge = doubles_of(ridges, solver.p)
    with nogil:
        solver.set_ridges(ridge)
        for i in range(count):
            solver.restrict(used + i * n_groups)
            fits.record(solver, i, solver.solve(tolerance, precision))
    return fits
