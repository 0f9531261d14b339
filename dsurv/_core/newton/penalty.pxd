"""The penalty on one group of coefficients: l1 |b| + sum(l2 b^2) / 2."""

from libc.math cimport fabs, sqrt


cdef inline double norm(const double* x, Py_ssize_t size) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t j
    if size == 1:
        return fabs(x[0])
    for j in range(size):
        total += x[j] * x[j]
    return sqrt(total)


cdef inline double group_penalty(
    const double* coef, Py_ssize_t size, double l1, const double* l2
) noexcept nogil:
    cdef double length = norm(coef, size), total
    cdef Py_ssize_t j
    if length == 0.0:  # l1 may be infinite
        return 0.0
    total = l1 * length
    for j in range(size):
        total += 0.5 * l2[j] * coef[j] * coef[j]
    return total


cdef inline double group_violation(
    const double* coef, const double* gradient, Py_ssize_t size, double l1, const double* l2
) noexcept nogil:
    """The distance from zero to the objective's subdifferential; negative when inside it."""
    cdef double length = norm(coef, size), total = 0.0, entry
    cdef Py_ssize_t j
    if length == 0.0:
        return norm(gradient, size) - l1
    if size == 1:
        return fabs(gradient[0] + l2[0] * coef[0] + (l1 if coef[0] > 0.0 else -l1))
    for j in range(size):
        entry = gradient[j] + (l2[j] + l1 / length) * coef[j]
        total += entry * entry
    return sqrt(total)
