"""The constants behind kernels/series.pxi, and what is left to the plain sweep."""

from libc.math cimport INFINITY, cos, exp, log, pi, sin
from libc.string cimport memcpy

from dsurv._core.common.runtime cimport doubles_of
from dsurv._core.kernels.table cimport N_NODES, N_POWERS

from functools import cache

import numpy as np

cdef enum:
    N_BINS = 40  # of a period's headroom: how large an eta it can bear
    MOST_HEAVY = 512  # so that the product of their chances cannot underflow

cdef double LIMIT = 0.125  # up to these odds, eight terms give the curvature to 1e-11
cdef double LOG_LIMIT = log(LIMIT)
cdef double FARTHEST = 300.0  # that baseline and eta may lie apart, as exp() is taken of each
cdef double BIN_WIDTH = 0.25
cdef double HEAVY_COST = 4.0  # in plain cells
# The probit's nodes reach this far in eta, which keeps the error below 1e-11. It falls more
# slowly than the hazard does, and is 1e-8 of that at the lowest baseline that is allowed.
cdef double REACH = 1.75
cdef double LOWEST_PEAK = -5.5

# A survived cell's curvature over its odds, by link and by whether it is the expected one.
_CURVATURES = {
    ("logit", False): lambda z: (1 + z) ** -2,
    ("cloglog", False): np.ones_like,
    ("cloglog", True): lambda z: z / np.expm1(z),
}
SERIES_LINKS = {"probit", *(link for link, _ in _CURVATURES)}


@cache
def _coefs(link, is_expected):
    """The curvature's Chebyshev interpolant, and its integrals in eta, so that the three agree."""
    exact = _CURVATURES[link, is_expected]
    fitted = np.polynomial.Chebyshev.interpolate(exact, N_POWERS - 1, [0, LIMIT])
    curvature = fitted.trim(1e-15).convert(kind=np.polynomial.Polynomial).coef
    curvature, k = np.pad(curvature, (0, N_POWERS - len(curvature))), np.arange(N_POWERS) + 1
    return np.array([curvature / k**2, curvature / k, curvature])


cdef Series* make_series(Arena arena, str link, bint is_expected, Py_ssize_t n_periods) except NULL:
    cdef Series* series = <Series*>arena.allocate(sizeof(Series))
    cdef Py_ssize_t size = N_NODES if link == "probit" else N_POWERS, k
    coefs = np.ones((3, size)) if size == N_NODES else _coefs(link, is_expected)
    memcpy(series.coefs, doubles_of(coefs, 3 * size), coefs.nbytes)
    series.size = size
    for k in range(3):  # the derivatives of a power differ only in their coefficients
        series.sums[k] = (
            series.sums[0] if k and size == N_POWERS else arena.doubles((n_periods + 1) * size)
        )
    series.odds, series.heavy = arena.doubles(n_periods), arena.indices(MOST_HEAVY)
    for k in range(N_NODES):  # Chebyshev's points of the first kind
        series.nodes[k] = REACH * cos(pi * (k + 0.5) / N_NODES)
        series.node_weights[k] = (1 - 2 * (k % 2)) * sin(pi * (k + 0.5) / N_NODES)
    return series


cdef int find_lines(
    Arena arena, Series* series, Band band, Py_ssize_t n_periods, Py_ssize_t n_lines
) except -1 nogil:
    """Make room for projections on the basis."""
    cdef Py_ssize_t total = n_lines, t, j
    series.line_first, series.line_stop = arena.indices(n_lines), arena.indices(n_lines)
    series.line_sums, series.n_lines = <double**>arena.allocate(n_lines * sizeof(double*)), n_lines
    for t in range(n_periods):
        for j in range(band.first[t], band.first[t] + band.width):
            if band.values[t * band.width + j - band.first[t]]:
                series.line_first[j] = series.line_first[j] if series.line_stop[j] else t
                series.line_stop[j] = t + 1
    for j in range(n_lines):
        total += series.line_stop[j] - series.line_first[j]
    cdef double* sums = arena.doubles(total * series.size)
    for j in range(n_lines):
        series.line_sums[j] = sums
        sums += (series.line_stop[j] - series.line_first[j] + 1) * series.size
    return 0


cdef void set_range(Series* series, const Sweep* state, double mean_length) noexcept nogil:
    """Say for which eta the series holds, at the sweep's baseline."""
    cdef double peak = -INFINITY
    cdef Py_ssize_t t
    if series.size == N_POWERS:
        set_apart(series, state, mean_length)
        series.low, series.high = -INFINITY, min(LOG_LIMIT - log(series.scale), FARTHEST)
        series.high = series.high if series.high > -FARTHEST else -INFINITY
        return
    for t in range(state.n_periods):
        peak = max(peak, state.baseline[t])
    series.low, series.high = -REACH, REACH if peak > LOWEST_PEAK else -INFINITY


cdef inline Py_ssize_t bin_of(double baseline) noexcept nogil:
    cdef double place = (LOG_LIMIT - baseline) * (1.0 / BIN_WIDTH)
    return <Py_ssize_t>min(place, N_BINS - 1.0) if place > 0.0 else 0


cdef void set_apart(Series* series, const Sweep* state, double mean_length) noexcept nogil:
    """Choose the heavy periods, and scale the odds of the others.

    A tile takes the series only if all its odds are small, so a few high periods would shut many
    out. Those that are set apart are chosen for the least work, under an exponential tail of eta.
    """
    cdef Py_ssize_t[N_BINS] counts
    cdef Py_ssize_t n_heavy = 0, cut = 0, b, t
    cdef double least = INFINITY, work, largest = 1e-250
    for b in range(N_BINS):
        counts[b] = 0
    for t in range(state.n_periods):
        b = bin_of(state.baseline[t])
        if b < N_BINS - 1:
            counts[b] += 1
    for b in range(N_BINS):
        work = HEAVY_COST * n_heavy + mean_length * min(8.0 * exp(-1.5 * BIN_WIDTH * b), 1.0)
        if work < least and n_heavy <= MOST_HEAVY:
            least, cut = work, b
        n_heavy += counts[b]
    series.n_heavy = 0
    for t in range(state.n_periods):
        series.odds[t] = state.exp_baseline[t]
        if bin_of(state.baseline[t]) < cut:
            series.heavy[series.n_heavy], series.odds[t] = t, 0.0
            series.n_heavy += 1
        largest = max(largest, series.odds[t])
    series.scale = largest
    for t in range(state.n_periods):
        series.odds[t] *= 1.0 / largest
