"""Seeks a loss's variance: a secant on its scoring step, within a bracket."""

from libc.math cimport INFINITY, fabs

cdef struct Secant:
    double gain  # the step's fall per unit of variance, which carries over to the next search
    double least
    double most
    double last_variance
    double last_step


cdef inline void restart_secant(Secant* search) noexcept nogil:
    search.least, search.most, search.last_variance = -1.0, INFINITY, -1.0
    search.gain = search.gain or 1.0


cdef inline double next_variance(
    Secant* search, double variance, double step, double largest
) noexcept nogil:
    """Returns `variance` itself once the bracket has closed."""
    cdef double gain, proposed
    if search.last_variance >= 0.0:
        gain = (search.last_step - step) / (variance - search.last_variance)
        search.gain = min(gain, 10.0) if gain > 0.0 else 0.3 * search.gain
    search.last_variance, search.last_step = variance, step
    if step > 0.0:
        search.least = variance
    else:
        search.most = variance
    proposed = variance + step / max(search.gain, 1e-6)
    proposed = min(max(proposed, 0.0), 4.0 * variance + 1.0, largest)
    if not search.least < proposed < search.most:
        proposed = 0.5 * (max(search.least, 0.0) + min(search.most, largest))
    return variance if fabs(proposed - variance) <= 1e-9 * variance else proposed
