"""Effective degrees of freedom: the trace of the penalised hat matrix (Gray 1992)."""

from libc.math cimport NAN
from libc.string cimport memcpy, memset

from dsurv._core.kernels.table cimport padded
from dsurv._core.newton.penalty cimport norm


cdef double hat_trace(Newton solver) except? -1.0 nogil:
    """tr(inverse(H + P) H) over the baseline and the active columns, at the current point.

    It is their number less tr(inverse(H + P) P), which splits over the Schur complement.
    A working set too wide for a Gram matrix gives NaN.
    """
    solver.refresh(False)
    solver.working.extend(False)
    if not solver.working.has_gram:
        return NAN
    solver.load()
    solver.descent.forget_factor()
    solver.descent.factor_active()
    return (
        solver.basis.degrees_of_freedom(solver.packed) + solver.descent.factor.size
        - lost_to_columns(solver) - lost_to_baseline(solver)
    )


cdef double lost_to_columns(Newton solver) except? -1.0 nogil:
    """The share of the columns' own penalty, whose Hessian is l2 + l1 (I - uu') / |b|."""
    cdef:
        Py_ssize_t k = solver.descent.factor.size, slot = 0, g, start, size, j
        double* x = solver.descent.scratch
        double lost = 0.0, length, curvature, weight
    for g in range(solver.working.n_groups):
        start = solver.working.starts[g]
        size = solver.working.starts[g + 1] - start
        if not solver.descent.factor.is_member[start]:
            continue
        length = norm(solver.descent.value + start, size)
        curvature = solver.descent.l1[g] / length if size > 1 and length > 0.0 else 0.0
        for j in range(size):
            weight = solver.descent.l2[start + j] + curvature
            if solver.working.diagonal[start + j] == 0.0:  # a column dropped from its group
                lost += 1.0
            elif weight > solver.basis.ridge:
                solver.design.watch.spend(<double>k * k)
                memset(x, 0, k * sizeof(double))
                x[slot + j] = 1.0
                lost += weight * solver.descent.factor.inverse_form(x, slot + j)
        if curvature > 0.0:
            memset(x, 0, k * sizeof(double))
            memcpy(x + slot, solver.descent.value + start, size * sizeof(double))
            lost -= curvature * solver.descent.factor.inverse_form(x, slot) / (length * length)
        slot += size
    return lost


cdef double lost_to_baseline(Newton solver) except? -1.0 nogil:
    """The share of the baseline's penalty that reaches the columns through the baseline."""
    cdef Py_ssize_t k = solver.descent.factor.size, m = solver.m, stride = padded(k), slot, i
    cdef Py_ssize_t n_contrasts = solver.basis.n_contrasts
    cdef double lost = 0.0
    if solver.basis.strength == 0.0 or n_contrasts <= 0:
        return 0.0
    cdef double* contrasts = solver.arena.doubles(n_contrasts * stride)
    for slot in range(k):
        memcpy(
            solver.packed,
            solver.working.cross
            + solver.descent.factor.members[slot] * solver.working.cross_stride,
            m * sizeof(double),
        )
        solver.basis.backward(solver.packed)
        for i in range(n_contrasts):
            contrasts[i * stride + slot] = solver.basis.contrast(solver.packed, i)
    for i in range(n_contrasts):
        solver.design.watch.spend(<double>k * k)
        lost += solver.descent.factor.inverse_form(contrasts + i * stride, 0)
    solver.arena.release(contrasts)
    return solver.basis.strength * lost
