"""Seeks a frailty's variance: a secant on its pull, within a bracket."""

from libc.math cimport INFINITY, fabs

cdef struct Secant:
    double gain  # the pull's fall per unit of variance, which carries over to the next search
    double least
    double most
    double last_variance
    double last_pull


cdef inline void restart_secant(Secant* search) noexcept nogil:
    search.least, search.most, search.last_variance = -1.0, INFINITY, -1.0
    search.gain = search.gain or 1.0


cdef inline double next_variance(
    Secant* search, double variance, double pull, double largest
) noexcept nogil:
    """Returns `variance` itself once the bracket has closed."""
    cdef double gain, proposed
    if search.last_variance >= 0.0:
        gain = (search.last_pull - pull) / (variance - search.last_variance)
        search.gain = min(gain, 10.0) if gain > 0.0 else 0.3 * search.gain
    search.last_variance, search.last_pull = variance, pull
    if pull > 0.0:
        search.least = variance
    else:
        search.most = variance
    proposed = variance + pull / max(search.gain, 1e-6)
    proposed = min(max(proposed, 0.0), 4.0 * variance + 1.0, largest)
    if not search.least < proposed < search.most:
        proposed = 0.5 * (max(search.least, 0.0) + min(search.most, largest))
    return variance if fabs(proposed - variance) <= 1e-9 * variance else proposed
