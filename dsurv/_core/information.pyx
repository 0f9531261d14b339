"""The likelihood's slope and curvature at a fit, for standard errors and smoothing."""

from libc.string cimport memcpy

from dsurv._core.cells cimport Cells
from dsurv._core.frailty cimport Frailty
from dsurv._core.newton cimport Newton
from dsurv._core.runtime cimport doubles_of, indices_of
from dsurv._core.working_set cimport WorkingSet

import numpy as np

cdef double STEP = 1e-6


def information(Newton solver, Cells cells):
    """Return the solver's point, the loss's slope there, and the Hessian of `cells`.

    They hold the design's columns, then the basis functions. `cells` may be None for the solver's.
    """
    cdef Py_ssize_t p = solver.p, m = solver.m, size = p + m, i, j
    point, slope, hessian = np.empty(size), np.empty(size), np.zeros((size, size))
    cdef Frailty frailty = solver.frailty if solver.frailty and solver.frailty.variance else None
    if cells is None or frailty is not None:  # which has no expected information
        cells = solver.cells
    cdef:
        double* slope_data = doubles_of(slope, size)
        double* out = doubles_of(hessian, size * size)
        WorkingSet working = WorkingSet(cells, solver.design, solver.basis, frailty)
    working.keeps_baseline = True
    starts = np.arange(p, size) * size
    cdef const Py_ssize_t* row_at = indices_of(starts, m)
    with nogil:
        solver.evaluate()  # a Hessian since the last sweep would have overwritten its sums
        solver.slopes_outside(True)
        memcpy(slope_data, solver.slope, p * sizeof(double))
        solver.basis.project(solver.cells.by_period, slope_data + p)
        for j in range(solver.design.n_groups):
            working.add(j)
        working.freeze(solver.baseline, solver.offset)
        for j in range(p):
            memcpy(out + j * size, working.gram + j * working.gram_stride, (j + 1) * sizeof(double))
            for i in range(m):
                out[(p + i) * size + j] = working.cross[j * working.cross_stride + i]
        solver.basis.accumulate(
            cells.by_period, NULL if frailty is None else working.coupling.among_basis,
            out + p, row_at,
        )
        for i in range(size):
            for j in range(i):
                out[j * size + i] = out[i * size + j]
    memcpy(doubles_of(point, size), solver.coef, size * sizeof(double))
    return point, slope, hessian


def marginal_hessian(Newton solver):
    """The marginal loss's Hessian in the columns, the basis functions and the variance.

    The solver's own is only an approximation. This one takes differences of the exact slopes.
    """
    cdef Py_ssize_t p = solver.p, size = p + solver.m + 1, j
    cdef Frailty frailty = solver.frailty
    slopes = np.empty((size + 1, size))
    cdef double* out = doubles_of(slopes, slopes.size)
    steps = np.full(size, STEP)
    steps[size - 1] = STEP * (10.0 * frailty.variance + 100.0 * frailty.error())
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
            solver.slopes_outside(True)
            moved[0] = before
            memcpy(out + j * size, solver.slope, p * sizeof(double))
            solver.basis.project(solver.cells.by_period, out + j * size + p)
            out[j * size + size - 1] = frailty.slope
    hessian = (slopes[:size] - slopes[size]) / steps[:, None]
    hessian[:, size - 1] = hessian[size - 1]  # the variance's own slope is the noisier
    return 0.5 * (hessian + hessian.T)


def quadratic(Newton solver, wanted):
    """Return the columns of the groups marked in `wanted`, which must cover the active ones, and
    their coefficients, the loss's slope and its Hessian, with the baseline at its optimum.
    """
    cdef const double* marks = doubles_of(wanted, solver.design.n_groups)
    with nogil:
        solver.slopes_outside(True)
        solver.expose(marks)
    cdef Py_ssize_t size = solver.working.size, i
    if size and not solver.working.has_gram:
        raise ValueError(f"{size:,} columns are too many for intervals. Select fewer.")
    columns, vectors, hessian = np.empty(size, np.intp), np.empty((2, size)), np.empty((size, size))
    cdef double* out = doubles_of(hessian, size * size)
    memcpy(indices_of(columns, size), solver.working.columns, size * sizeof(Py_ssize_t))
    memcpy(doubles_of(vectors, 2 * size), solver.descent.value, size * sizeof(double))
    memcpy(doubles_of(vectors, 2 * size) + size, solver.descent.slope, size * sizeof(double))
    for i in range(size):
        memcpy(
            out + i * size, solver.working.gram + i * solver.working.gram_stride,
            size * sizeof(double),
        )
    return columns, vectors[0], vectors[1], hessian
