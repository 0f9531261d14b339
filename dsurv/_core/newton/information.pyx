"""The likelihood's gradient and curvature at a fit, for standard errors and smoothing."""

from libc.string cimport memcpy

from dsurv._core.likelihood.frailty cimport Frailty
from dsurv._core.likelihood.loss cimport Loss
from dsurv._core.newton.solver cimport Newton
from dsurv._core.common.runtime cimport doubles_of, indices_of
from dsurv._core.newton.working_set cimport WorkingSet

import numpy as np

cdef double STEP = 1e-6


def information(Newton solver, Loss expected, bint may_be_rough):
    """Return the solver's point, the loss's gradient there, and the `expected` Hessian.

    They hold the design's columns, then the basis functions. Without `expected`, or where the loss
    has a variance, the Hessian is the solver's own. A rough one has the same null space.
    """
    cdef Py_ssize_t p = solver.p, m = solver.m, size = p + m, i, j
    point, gradient, hessian = np.empty(size), np.empty(size), np.zeros((size, size))
    cdef:
        Loss loss = solver.loss if expected is None or solver.loss.variance else expected
        double* gradient_data = doubles_of(gradient, size)
        double* out = doubles_of(hessian, size * size)
        WorkingSet working = WorkingSet(loss, solver.design, solver.basis)
    working.keeps_baseline = True
    starts = np.arange(p, size) * size
    cdef const Py_ssize_t* row_at = indices_of(starts, m)
    with nogil:
        solver.evaluate()  # a Hessian since the last sweep would have overwritten its sums
        solver.gradients_outside(True)
        memcpy(gradient_data, solver.gradient, p * sizeof(double))
        solver.basis.project(solver.cells.by_period, gradient_data + p)
        for j in range(solver.design.n_groups):
            working.add(j)
        working.freeze(solver.baseline, solver.eta, may_be_rough and solver.trusts_rough)
        for j in range(p):
            memcpy(out + j * size, working.gram + j * working.gram_stride, (j + 1) * sizeof(double))
            for i in range(m):
                out[(p + i) * size + j] = working.cross[j * working.cross_stride + i]
        solver.basis.accumulate(loss.cells.by_period, working.source.among_basis, out + p, row_at)
        for i in range(size):
            for j in range(i):
                if out[i * size + j]:  # most are zero where periods have their own intercepts
                    out[j * size + i] = out[i * size + j]
    memcpy(doubles_of(point, size), solver.coef, size * sizeof(double))
    return point, gradient, hessian


def marginal_hessian(Newton solver):
    """The marginal loss's Hessian in the columns, the basis functions and the variance.

    The solver's own is only an approximation. This one takes differences of the exact gradients.
    """
    cdef Py_ssize_t p = solver.p, size = p + solver.m + 1, j
    cdef Frailty frailty = solver.loss
    gradients = np.empty((size + 1, size))
    cdef double* out = doubles_of(gradients, gradients.size)
    steps = np.full(size, STEP)
    steps[size - 1] = STEP * (10.0 * frailty.variance + 100.0 * frailty.variance_error())
    cdef const double* step = doubles_of(steps, size)
    cdef double* moved
    cdef double before
    frailty.tolerance = 1e-4 * STEP  # or each point's nodes would remember the one before
    with nogil:
        for j in range(size + 1):  # the last is the point itself
            moved = solver.coef + j if j < size - 1 else &frailty.variance
            before = moved[0]
            moved[0] += step[j] if j < size else 0.0
            solver.evaluate()
            solver.gradients_outside(True)
            moved[0] = before
            memcpy(out + j * size, solver.gradient, p * sizeof(double))
            solver.basis.project(solver.cells.by_period, out + j * size + p)
            out[j * size + size - 1] = frailty.variance_gradient
    hessian = (gradients[:size] - gradients[size]) / steps[:, None]
    hessian[:, size - 1] = hessian[size - 1]  # the variance's own gradient is the noisier
    return 0.5 * (hessian + hessian.T)


def quadratic(Newton solver, wanted):
    """Return the columns of the groups marked in `wanted`, which must cover the active ones, and
    their coefficients, the loss's gradient and its Hessian, with the baseline at its optimum.
    """
    cdef const double* marks = doubles_of(wanted, solver.design.n_groups)
    with nogil:
        solver.gradients_outside(True)
        solver.expose(marks)
    cdef Py_ssize_t size = solver.working.size, i
    if size and not solver.working.has_gram:
        raise ValueError(f"{size:,} columns are too many for intervals. Select fewer.")
    columns, vectors, hessian = np.empty(size, np.intp), np.empty((2, size)), np.empty((size, size))
    cdef double* out = doubles_of(hessian, size * size)
    memcpy(indices_of(columns, size), solver.working.columns, size * sizeof(Py_ssize_t))
    memcpy(doubles_of(vectors, 2 * size), solver.descent.value, size * sizeof(double))
    memcpy(doubles_of(vectors, 2 * size) + size, solver.descent.gradient, size * sizeof(double))
    for i in range(size):
        memcpy(
            out + i * size, solver.working.gram + i * solver.working.gram_stride,
            size * sizeof(double),
        )
    return columns, vectors[0], vectors[1], hessian
