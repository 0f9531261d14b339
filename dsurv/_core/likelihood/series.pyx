"""The polynomial behind kernels/series.pxi, and the periods that are left to the plain sweep."""

from libc.math cimport INFINITY, exp, log
from libc.string cimport memcpy

from dsurv._core.common.runtime cimport doubles_of
from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD

from functools import cache

import numpy as np

cdef enum:
    N_BINS = 40  # of a period's headroom: how large an eta it can bear
    MOST_HEAVY = 512  # so that the product of their chances cannot underflow

cdef double LIMIT = 0.125  # up to these odds, eight terms give the curvature to 1e-11
cdef double LOG_LIMIT = log(LIMIT)
cdef double BIN_WIDTH = 0.25
cdef double HEAVY_COST = 4.0  # in plain cells

# A survived cell's curvature over its odds, by link and by whether it is the expected one.
_CURVATURES = {
    ("logit", False): lambda z: (1 + z) ** -2,
    ("cloglog", False): np.ones_like,
    ("cloglog", True): lambda z: z / np.expm1(z),
}
SERIES_LINKS = {link for link, _ in _CURVATURES}


@cache
def _coefs(link, is_expected):
    """The curvature's Chebyshev interpolant, and its integrals in eta, so that the three agree."""
    exact = _CURVATURES[link, is_expected]
    fitted = np.polynomial.Chebyshev.interpolate(exact, PAD - 1, [0, LIMIT])
    curvature = fitted.trim(1e-15).convert(kind=np.polynomial.Polynomial).coef
    curvature, k = np.pad(curvature, (0, PAD - len(curvature))), np.arange(1, PAD + 1)
    return np.array([curvature / k**2, curvature / k, curvature])


cdef Series* make_series(
    Arena arena, str link, bint is_expected, Py_ssize_t n_periods, Py_ssize_t shortest
) except NULL:
    cdef Series* series = <Series*>arena.allocate(sizeof(Series))
    memcpy(series.coefs, doubles_of(_coefs(link, is_expected), 3 * PAD), sizeof(series.coefs))
    series.limit, series.shortest, series.heavy = LIMIT, shortest, arena.indices(MOST_HEAVY)
    series.odds, series.sums = arena.doubles(n_periods), arena.doubles((n_periods + 1) * PAD)
    return series


cdef inline Py_ssize_t bin_of(double baseline) noexcept nogil:
    cdef double place = (LOG_LIMIT - baseline) * (1.0 / BIN_WIDTH)
    return <Py_ssize_t>min(place, N_BINS - 1.0) if place > 0.0 else 0


cdef void fit_series(Series* series, const Sweep* state, double mean_length) noexcept nogil:
    """Prepare for the sweep's baseline.

    A tile takes the series only if all its odds are small, so a few high periods would shut many
    out. Those that are set apart are chosen for the least work, under an exponential tail of eta.
    """
    cdef Py_ssize_t[N_BINS] counts
    cdef Py_ssize_t n_heavy = 0, cut = 0, b, t
    cdef double least = INFINITY, work, largest = 1e-300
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
    kernels.sum_powers(series, state.n_periods)
