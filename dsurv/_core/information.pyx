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
    """Return the solver's point, the loss's slope there, and the blocks of the Hessian of `cells`.

    The first two hold the design's columns, then the basis functions. The blocks are columns by
    columns (the lower triangle), columns by basis functions, a weight for each pair of causes and
    period, and the lower triangle that a frailty adds among the basis functions.
    """
    cdef Py_ssize_t p = solver.p, m = solver.m, q = cells.n_slots * cells.tiles.n_causes, j
    point, slope, periods = np.empty(p + m), np.empty(p + m), np.empty(q)
    columns, cross, extra = np.zeros((p, p)), np.empty((p, m)), None
    cdef Frailty frailty = solver.frailty if solver.frailty and solver.frailty.variance else None
    if frailty is not None:  # which has no expected information
        cells = solver.cells
    cdef:
        double* slope_data = doubles_of(slope, p + m)
        double* column_data = doubles_of(columns, p * p)
        double* cross_data = doubles_of(cross, p * m)
        WorkingSet working = WorkingSet(cells, solver.design, solver.basis, frailty)
    working.keeps_baseline = True
    with nogil:
        solver.evaluate()  # a Hessian since the last sweep would have overwritten its sums
        solver.slopes_outside(True)
        memcpy(slope_data, solver.slope, p * sizeof(double))
        solver.basis.project(solver.cells.by_period, slope_data + p)
        for j in range(solver.design.n_groups):
            working.add(j)
        working.freeze(solver.baseline, solver.offset)
        for j in range(p):
            memcpy(
                column_data + j * p, working.gram + j * working.gram_stride,
                (j + 1) * sizeof(double),
            )
            memcpy(cross_data + j * m, working.cross + j * working.cross_stride, m * sizeof(double))
    memcpy(doubles_of(point, p + m), solver.coef, (p + m) * sizeof(double))
    memcpy(doubles_of(periods, q), cells.by_period, q * sizeof(double))
    if frailty is not None:
        extra = np.empty((m, m))
        memcpy(doubles_of(extra, m * m), working.coupling.among_basis, m * m * sizeof(double))
    return point, slope, columns, cross, periods, extra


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
