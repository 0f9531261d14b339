"""Improves a set of groups by moves that a quadratic proposes and a real refit confirms."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcmp, memcpy

from dsurv._core.newton.solver cimport Newton
from dsurv._core.newton.penalty cimport norm
from dsurv._core.common.runtime cimport doubles_of
from dsurv._core.selection.subsets cimport Subsets

import numpy as np

cdef enum:
    MAX_ROUNDS = 40
    MAX_REFUSALS = 3
    CANDIDATES = 24  # columns outside the set that are considered, beside as many as it holds


@cython.final
cdef class Search:
    """Keeps the best set that any `start` has led to, with its `scale` and its criterion."""

    cdef Newton solver
    cdef Subsets subsets
    cdef double tolerance
    cdef double* spreads
    cdef double* accepted
    cdef double* proposed
    cdef readonly object support
    cdef readonly double scale, best

    def __init__(self, Newton solver, Subsets subsets, double tolerance, spreads):
        """`spreads` says how widely each group's gradient varies by chance, beside the others'."""
        self.spreads = solver.arena.doubles(len(spreads))
        memcpy(self.spreads, doubles_of(spreads, solver.design.n_groups), spreads.nbytes)
        self.solver, self.subsets, self.tolerance = solver, subsets, tolerance
        self.accepted = solver.arena.doubles(solver.design.n_groups)
        self.proposed = solver.arena.doubles(solver.design.n_groups)
        self.support, self.best = np.zeros(solver.design.n_groups), INFINITY
        self.scale = subsets.scale

    def start(self, support):
        """Search from `support`, 1.0 for each group in it; return whether it beat the best."""
        cdef Py_ssize_t n = self.solver.design.n_groups, g
        cdef const double* given = doubles_of(support, n)
        cdef double* best = doubles_of(self.support, n)
        cdef double before = self.best
        with nogil:
            for g in range(n):
                self.subsets.is_frozen[g] = fabs(self.subsets.costs[g]) == INFINITY
                self.subsets.chosen[g] = (
                    self.subsets.costs[g] < 0.0 if self.subsets.is_frozen[g] else given[g]
                )
            self.descend(best)
        return self.best < before

    cdef int descend(self, double* best) except -1 nogil:
        cdef Py_ssize_t n = self.solver.design.n_groups, size = n * sizeof(double)
        cdef Py_ssize_t moves = 0, most_moves = 4 * n, refusals = 0, _, g
        cdef double* chosen = self.subsets.chosen
        cdef double lowest = INFINITY, scale = self.subsets.scale, value
        for _ in range(MAX_ROUNDS):
            if not self.approximate():
                break
            value = self.subsets.value()
            if value < lowest or moves == 0:
                lowest, scale = value, self.subsets.scale
                memcpy(self.accepted, chosen, size)
                if value < self.best - 0.05 or memcmp(best, chosen, size) == 0:
                    self.best, self.scale = value, scale
                    memcpy(best, chosen, size)
                moves = self.subsets.improve(most_moves)
                if moves == 0 or (self.best < lowest and memcmp(best, chosen, size) == 0):
                    break  # at an optimum, or on the way to one that is known
                continue
            # The quadratic misled. Go back, and on by single moves, or without the last one.
            refusals += 1
            if refusals == MAX_REFUSALS:
                break
            for g in range(n if moves == 1 else 0):
                if chosen[g] != self.accepted[g]:
                    self.subsets.is_frozen[g] = True
            memcpy(chosen, self.accepted, size)
            self.subsets.scale, most_moves, moves = scale, 1, 0
        return 0

    cdef int approximate(self) except -1 nogil:
        """Refit the chosen groups, and take the quadratic over them and the likeliest others.

        Returns whether there are few enough columns for that.
        """
        cdef const Py_ssize_t* starts = self.solver.design.starts
        cdef Py_ssize_t g, j, _
        cdef double scale
        for _ in range(4):
            scale = self.subsets.scale
            for g in range(self.solver.design.n_groups):
                for j in range(starts[g], starts[g + 1]):
                    self.solver.l2[j] = (
                        self.solver.least_l2[j] + self.subsets.prior_ridge(g) / self.subsets.n_cells
                    )
            self.solver.restrict(self.subsets.chosen)
            self.solver.solve(self.tolerance, 0.03)
            self.nominate()
            self.solver.expose(self.proposed)
            if not self.solver.working.has_gram:
                return False
            self.subsets.approximate()
            # The quadratic holds only while the new scale barely moves the estimates.
            if self.subsets.largest_shift() < 0.3 or scale == self.subsets.scale:
                break
        return True

    cdef int nominate(self) except -1 nogil:
        """Mark in `proposed` the chosen groups, and those outside with the steepest gradients."""
        cdef const Py_ssize_t* starts = self.solver.design.starts
        cdef Py_ssize_t n = self.solver.design.n_groups, room = CANDIDATES, g, size, count, _
        cdef double low = 0.0, high = 0.0, middle
        self.solver.gradients_outside(True)
        for g in range(n):
            size, self.proposed[g] = starts[g + 1] - starts[g], -1.0
            if self.subsets.chosen[g]:
                room += 1
            elif not self.subsets.is_frozen[g]:
                self.proposed[g] = norm(self.solver.gradient + starts[g], size) / sqrt(size)
                self.proposed[g] /= self.spreads[g]
                high = max(high, self.proposed[g])
        for _ in range(20 if n > room else 0):
            middle, count = 0.5 * (low + high), 0
            for g in range(n):
                count += self.proposed[g] > middle
            low, high = (middle, high) if count > room else (low, middle)
        for g in range(n):
            count = self.proposed[g] >= low and (self.proposed[g] > high or room > 0)
            room -= count
            self.proposed[g] = count or self.subsets.chosen[g]
        return 0
