"""Smooths a life table, and weighs how smooth it is by Laplace's approximation (Wood 2011)."""

cimport cython
from libc.math cimport INFINITY, exp, fabs, log, log1p, sqrt
from libc.string cimport memcpy

from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.common.runtime cimport Arena, doubles_of

import numpy as np

cdef enum:
    MAX_STEPS = 60
    MAX_HALVINGS = 30

cdef double SETTLED = 1e-3  # gain in the log posterior


@cython.final
cdef class Smoother:
    """events[t] ~ Binomial(at_risk[t], expit(spline[t] + u[t])), with u[t] ~ N(0, variances[t]).

    The basis's last contrast keeps its precision, and the others' is chosen.
    """

    cdef Arena arena
    cdef object arrays
    cdef Basis basis
    cdef Py_ssize_t q, m
    cdef const double* events
    cdef const double* at_risk
    cdef const double* variances
    cdef double* point  # the spline's m coefficients, then u
    cdef double* origin
    cdef double* step
    cdef double* spline
    cdef double* weight
    cdef double* residual
    cdef double* fixed_contrast
    cdef double inflation  # the sum of log(1 + variance * information)

    def __init__(self, Basis basis, events, at_risk, double start):
        cdef Py_ssize_t q = basis.n_periods, m = basis.size, j
        cdef Arena arena = Arena()
        self.arena, self.arrays, self.basis, self.q, self.m = arena, (events, at_risk), basis, q, m
        self.events, self.at_risk = doubles_of(events, q), doubles_of(at_risk, q)
        self.point, self.origin = arena.doubles(m + q), arena.doubles(m + q)
        self.step, self.spline = arena.doubles(m), arena.doubles(q)
        self.weight, self.residual = arena.doubles(q), arena.doubles(q)
        self.fixed_contrast = arena.doubles(basis.span)
        memcpy(self.fixed_contrast, self.last_contrast(), basis.span * sizeof(double))
        for j in range(m):
            self.point[j] = start

    def choose(self, variances, precisions, Py_ssize_t place):
        """Climb through `precisions` from `place`; return the best place and its log evidence."""
        cdef Py_ssize_t count = len(precisions), start = place, fitted = place, direction
        cdef const double* tried = doubles_of(precisions, count)
        cdef double best, evidence
        self.variances = doubles_of(variances, self.q)
        with nogil:
            best = self.fit(tried[place])
            for direction in range(1, -2, -2):
                while 0 <= place + direction < count:
                    fitted = place + direction
                    evidence = self.fit(tried[fitted])
                    if not evidence > best:
                        break
                    place, best = fitted, evidence
                if place != start:
                    break
            if fitted != place:
                self.fit(tried[place])
        return place, best

    def curve(self):
        """Return the spline of the last choice."""
        curve = np.empty(self.q)
        memcpy(doubles_of(curve, self.q), self.spline, self.q * sizeof(double))
        return curve

    cdef double* last_contrast(self) noexcept nogil:
        return self.basis.weights + (self.basis.n_contrasts - 1) * self.basis.span

    cdef double fit(self, double precision) noexcept nogil:
        """Newton's method from the last fit; returns the log evidence, less a constant."""
        cdef Py_ssize_t size = self.m + self.q, j, _step, _halving
        cdef double value, before
        self.basis.strength = precision
        for j in range(self.basis.span):
            self.last_contrast()[j] = self.fixed_contrast[j] / sqrt(precision)
        for j in range(self.q):
            self.point[self.m + j] *= self.variances[j] > 0.0
        value = self.evaluate()
        for _step in range(MAX_STEPS):
            before = value
            memcpy(self.origin, self.point, size * sizeof(double))
            self.propose()
            for _halving in range(MAX_HALVINGS):
                value = self.evaluate()
                if value <= before + 1e-13 * fabs(before):
                    break
                for j in range(size):
                    self.point[j] = 0.5 * (self.point[j] + self.origin[j])
            if not before - value > SETTLED:
                break
        return -value + 0.5 * (
            (self.basis.n_contrasts - 1) * log(precision) - self.basis.log_determinant()
            - self.inflation
        )

    cdef double evaluate(self) noexcept nogil:
        """Return minus the log posterior, and leave the penalty's gradient in `step`."""
        cdef const double* u = self.point + self.m
        cdef double total = 0.0, eta, odds, hazard
        cdef Py_ssize_t t
        self.basis.expand(self.point, self.spline)
        for t in range(self.q):
            eta = self.spline[t] + u[t]
            odds = exp(-fabs(eta))
            hazard = (1.0 if eta > 0.0 else odds) / (1.0 + odds)
            total += self.at_risk[t] * (log1p(odds) + max(eta, 0.0)) - self.events[t] * eta
            total += 0.5 * u[t] * u[t] / self.variances[t] if u[t] else 0.0
            self.residual[t] = self.events[t] - self.at_risk[t] * hazard
            self.weight[t] = self.at_risk[t] * odds / ((1.0 + odds) * (1.0 + odds))
        for t in range(self.m):
            self.step[t] = 0.0
        total += self.basis.penalize(self.point, self.step)
        return total if total == total else INFINITY

    cdef void propose(self) noexcept nogil:
        """Take Newton's step, with u eliminated from the spline's equations."""
        cdef double* u = self.point + self.m
        cdef double factor
        cdef Py_ssize_t t
        self.inflation = 0.0
        for t in range(self.q):
            factor = 1.0 + self.variances[t] * self.weight[t]
            self.inflation += log(factor) if self.variances[t] else 0.0
            self.residual[t] = (self.residual[t] + self.weight[t] * u[t]) / factor
            self.weight[t] /= factor
        self.basis.factorize(self.weight, NULL)
        self.basis.project(self.residual, self.point)  # `origin` has the point
        for t in range(self.m):
            self.step[t] = self.point[t] - self.step[t]
        self.basis.forward(self.step)
        self.basis.backward(self.step)
        self.basis.expand(self.step, self.spline)
        for t in range(self.m):
            self.point[t] = self.origin[t] + self.step[t]
        for t in range(self.q):
            u[t] = self.variances[t] * (self.residual[t] - self.weight[t] * self.spline[t])
