"""Sequences of warm-started fits: the lasso's path, and refits on a list of supports."""

cimport cython
from libc.math cimport INFINITY, log, sqrt
from libc.string cimport memcpy

from dsurv._core.hat cimport hat_trace
from dsurv._core.newton cimport Newton
from dsurv._core.penalty cimport norm
from dsurv._core.runtime cimport doubles_of

import numpy as np

# A longer jump than this ratio is taken by way of rough fits in between, down to the floor.
cdef double WAYPOINT_RATIO = 0.7
cdef double WAYPOINT_FLOOR = 1e-6
cdef double WAYPOINT_TOL = 0.02


@cython.final
cdef class Fits:
    """A row per fit. `loss` is per cell; `df` is filled only when asked for."""

    cdef readonly object coefs, baselines, loss, df, converged
    cdef double* coef_data
    cdef double* baseline_data
    cdef double* summary_data
    cdef Py_ssize_t count
    cdef bint wants_df

    def __init__(self, Newton solver, Py_ssize_t count, bint wants_df):
        self.count, self.wants_df = count, wants_df
        self.coefs = np.zeros((count, solver.p))
        self.baselines = np.empty((count, solver.cells.n_periods))
        summaries = np.zeros((3, count))
        self.loss, self.df, self.converged = summaries
        self.coef_data = doubles_of(self.coefs, count * solver.p)
        self.baseline_data = doubles_of(self.baselines, count * solver.cells.n_periods)
        self.summary_data = doubles_of(summaries, 3 * count)

    cdef int record(self, Newton solver, Py_ssize_t i, bint converged) except -1 nogil:
        solver.report(
            self.coef_data + i * solver.p, self.baseline_data + i * solver.cells.n_periods
        )
        self.summary_data[i] = solver.loss
        self.summary_data[2 * self.count + i] = converged
        if self.wants_df:
            self.summary_data[self.count + i] = hat_trace(solver)
        return 0


@cython.final
cdef class Path:
    """Penalises group g by alpha * (l1_ratio * weights[g] |b| + ridges[g] |b|^2 / 2).

    On creation it fits the unpenalised part and finds `entry`, the alpha * l1_ratio below which
    a penalised group enters. Violations count as zero below `floor`.
    """

    cdef Newton solver
    cdef object arrays
    cdef const double* weights
    cdef const double* ridges
    cdef double l1_ratio, floor
    cdef readonly double entry
    # The last two penalties solved, and the earlier one's solution.
    cdef double alpha, previous_alpha
    cdef double* previous_coef
    cdef double* previous_slope

    def __init__(self, Newton solver, weights, ridges, double l1_ratio, double floor):
        cdef Py_ssize_t n_groups = solver.design.n_groups, g, j
        cdef const Py_ssize_t* starts = solver.design.starts
        self.solver, self.arrays = solver, (weights, ridges)
        self.weights, self.ridges = doubles_of(weights, n_groups), doubles_of(ridges, n_groups)
        self.l1_ratio, self.floor = l1_ratio, floor
        self.previous_coef = solver.arena.doubles(solver.p + solver.m)
        self.previous_slope = solver.arena.doubles(solver.p + solver.m)
        with nogil:
            for g in range(n_groups):
                solver.l1[g] = 0.0 if self.weights[g] == 0.0 else INFINITY
            for j in range(solver.p):
                solver.l2[j] = solver.least_l2[j]
            solver.solve(100.0 * floor, 1e-4)
            solver.slopes_outside(True)
            for g in range(n_groups):
                if self.weights[g] > 0.0:
                    self.entry = max(
                        self.entry,
                        norm(solver.slope + starts[g], starts[g + 1] - starts[g]) / self.weights[g],
                    )
        self.alpha = self.entry / max(l1_ratio, 1e-3)  # glmnet's start for a ridge

    @property
    def alpha_max(self):
        return self.entry / max(self.l1_ratio, 1e-3)

    def fit(self, alphas, double tol, double unit, bint wants_df):
        """Fit falling `alphas`, each to a violation of tol * unit * alpha."""
        cdef Py_ssize_t count = len(alphas), i
        cdef const double* targets = doubles_of(alphas, count)
        cdef Fits fits = Fits(self.solver, count, wants_df)
        cdef double lowest = WAYPOINT_FLOOR * self.alpha_max
        with nogil:
            for i in range(count):
                while WAYPOINT_RATIO * self.alpha > max(1.1 * targets[i], lowest):
                    self.advance(WAYPOINT_RATIO * self.alpha, WAYPOINT_TOL, unit)
                fits.record(self.solver, i, self.advance(targets[i], tol, unit))
        return fits

    cdef int advance(self, double alpha, double tol, double unit) except -1 nogil:
        cdef double tolerance = max(tol * unit * alpha, self.floor), fall, before
        cdef Py_ssize_t g, j
        for g in range(self.solver.design.n_groups):
            if self.weights[g] < INFINITY:
                self.solver.l1[g] = alpha * self.l1_ratio * self.weights[g]
                for j in range(self.solver.design.starts[g], self.solver.design.starts[g + 1]):
                    self.solver.l2[j] = alpha * self.ridges[g] + self.solver.least_l2[j]
        if alpha < self.alpha:
            fall = 1.0 - alpha / self.alpha
            self.solver.margin = min(3.0 * fall, 0.3)
            before = self.solver.objective()
            self.extrapolate(alpha)
            self.solver.admit(1.0 - 0.3 * self.solver.margin, 0.0)
            self.solver.propose(0.3 * tolerance)
            if self.solver.search(before, 1):
                self.solver.slopes_outside(False)
            self.previous_alpha, self.alpha = self.alpha, alpha
        return self.solver.solve(tolerance, max(sqrt(tol), 1e-6))

    cdef void extrapolate(self, double alpha) noexcept nogil:
        """Carry on the last step, in coefficients and slopes alike.

        The pair stays consistent to second order, so a Newton step can start from it
        without a sweep, and deals with the groups that enter or leave on the way.
        """
        cdef Py_ssize_t size = self.solver.p + self.solver.m, g, j
        cdef double* coef = self.solver.coef
        cdef double* slope = self.solver.slope
        cdef double reach = 0.0, now
        if self.previous_alpha > 0.0 and alpha > 0.0:
            reach = min(log(alpha / self.alpha) / log(self.alpha / self.previous_alpha), 1.5)
        memcpy(self.solver.origin, coef, size * sizeof(double))
        for g in range(self.solver.working.size):
            j = self.solver.working.columns[g]
            coef[j] += reach * (coef[j] - self.previous_coef[j])
        for j in range(self.solver.p, size):
            coef[j] += reach * (coef[j] - self.previous_coef[j])
        memcpy(self.previous_coef, self.solver.origin, size * sizeof(double))
        for j in range(size):
            now = slope[j]
            slope[j] += reach * (now - self.previous_slope[j])
            self.previous_slope[j] = now


def refit(Newton solver, supports, double ridge, double tolerance, double precision, bint wants_df):
    """Fit each row of `supports`, 1.0 for the groups to use, under a ridge and no lasso."""
    cdef:
        Py_ssize_t count = len(supports), n_groups = solver.design.n_groups, i, g, j
        const double* used = doubles_of(supports, count * n_groups)
        Fits fits = Fits(solver, count, wants_df)
        double null_loss = solver.loss, start = solver.coef[solver.p] if solver.m else 0.0
        bint moved
    with nogil:
        for j in range(solver.p):
            solver.l2[j] = ridge + solver.least_l2[j]
        for i in range(count):
            moved = False
            for g in range(n_groups):
                if used[i * n_groups + g]:
                    solver.l1[g] = 0.0
                elif solver.l1[g] == 0.0:
                    solver.l1[g], moved = INFINITY, True
                    for j in range(solver.design.starts[g], solver.design.starts[g + 1]):
                        solver.coef[j] = 0.0
            if moved:
                solver.evaluate()
                if solver.loss > null_loss:  # what was dropped balanced the rest: start over
                    for j in range(solver.p + solver.m):
                        solver.coef[j] = 0.0 if j < solver.p else start
                    solver.evaluate()
            solver.slopes_outside(False)
            solver.admit(1.0, 0.0)
            fits.record(solver, i, solver.solve(tolerance, precision))
    return fits
