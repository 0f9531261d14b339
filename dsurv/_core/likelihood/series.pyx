"""The constants behind kernels/series.pxi and layers.pxi, and what is left to the plain sweep."""

from libc.math cimport INFINITY, cos, exp, log, pi, sin
from libc.string cimport memcpy

from dsurv._core.common.runtime cimport doubles_of, indices_of
from dsurv._core.kernels.table cimport N_NODES, N_POWERS, N_TIME_NODES, Layers, padded

import numpy as np

from dsurv._core.likelihood.expansions import CURVATURES, LIMITS, power_coefs

cdef enum:
    N_BINS = 40  # of a period's headroom: how large an eta it can bear
    MOST_HEAVY = 512  # so that the product of their chances cannot underflow

cdef double FARTHEST = 300.0  # that baseline and eta may lie apart, as exp() is taken of each
cdef double BIN_WIDTH = 0.25
cdef double HEAVY_COST = 4.0  # in plain cells
# The probit's nodes reach this far in eta, which keeps the error below 1e-11. It falls more
# slowly than the hazard does, and is 1e-8 of that at the lowest baseline that is allowed.
cdef double REACH = 1.75
cdef double LOWEST_PEAK = -5.5

SERIES_LINKS = {"probit", *(link for link, _ in CURVATURES)}


cdef int set_coefs(Series* series, coefs, Py_ssize_t stride) except -1:
    cdef Py_ssize_t count = coefs.shape[1], order
    cdef const double* given = doubles_of(coefs, 3 * count)
    for order in range(3):
        memcpy(series.coefs + order * stride, given + order * count, count * sizeof(double))
    return 0


cdef Series* make_series(Arena arena, str link, bint is_expected, Py_ssize_t n_periods) except NULL:
    cdef Series* series = <Series*>arena.allocate(sizeof(Series))
    cdef Py_ssize_t size = N_NODES if link == "probit" else N_POWERS, k
    series.size, series.limit = size, LIMITS[N_POWERS - 1]
    if size == N_NODES:
        set_coefs(series, np.ones((3, size)), size)
    else:
        set_coefs(series, power_coefs(link, is_expected, size, series.limit), size)
    for k in range(3):  # the derivatives of a power differ only in their coefficients
        series.sums[k] = (
            series.sums[0] if k and size == N_POWERS else arena.doubles((n_periods + 1) * size)
        )
    series.odds, series.heavy = arena.doubles(n_periods), arena.indices(MOST_HEAVY)
    for k in range(N_NODES):  # Chebyshev's points of the first kind
        series.nodes[k] = REACH * cos(pi * (k + 0.5) / N_NODES)
        series.node_weights[k] = (1 - 2 * (k % 2)) * sin(pi * (k + 0.5) / N_NODES)
    return series


cdef Series* make_layers(Arena arena, object terms, Py_ssize_t n_causes) except NULL:
    """The caller keeps the `Terms` alive."""
    cdef Series* series = <Series*>arena.allocate(sizeof(Series))
    cdef Layers* layers = &series.layers
    cdef Py_ssize_t q = terms.starts[len(terms.starts) - 1], piece, t
    layers.n_pieces, layers.count, layers.width = terms.loadings.shape
    layers.n_causes, layers.n_powers = n_causes, terms.coefs.shape[1]
    layers.rough_width = padded(n_causes * (N_TIME_NODES if layers.count > n_causes else 1))
    series.size, series.limit = layers.n_powers * layers.width, terms.limit
    set_coefs(series, terms.coefs, N_POWERS)
    layers.starts = indices_of(terms.starts, layers.n_pieces + 1)
    layers.loadings = doubles_of(terms.loadings, terms.loadings.size)
    layers.weights = doubles_of(terms.weights, terms.weights.size)
    layers.weight_stride = layers.width if len(terms.weights) > 1 else 0
    layers.cubics = doubles_of(terms.cubics, terms.cubics.size)
    layers.piece_of, layers.n_heavy_before = arena.indices(q), arena.indices(q + 1)
    for piece in range(layers.n_pieces):
        for t in range(layers.starts[piece], layers.starts[piece + 1]):
            layers.piece_of[t] = piece
    layers.tops = arena.doubles(layers.n_pieces * n_causes)
    layers.factors = arena.doubles(q * series.size)
    series.sums[0] = arena.doubles((q + 1) * series.size)
    series.odds, series.heavy = arena.doubles(q), arena.indices(q)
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
    """Say for which periods and eta the series holds, at the sweep's baseline."""
    cdef double peak = -INFINITY
    cdef Py_ssize_t t
    if series.layers.count:
        set_apart_layers(series, state, mean_length)
        return
    if series.size == N_POWERS:
        set_apart(series, state, mean_length)
        series.low, series.high = -INFINITY, min(log(series.limit / series.scale), FARTHEST)
        series.high = series.high if series.high > -FARTHEST else -INFINITY
        return
    for t in range(state.n_periods):
        peak = max(peak, state.baseline[t])
    series.low, series.high = -REACH, REACH if peak > LOWEST_PEAK else -INFINITY


cdef inline Py_ssize_t bin_of(double headroom) noexcept nogil:
    cdef double place = headroom * (1.0 / BIN_WIDTH)
    return <Py_ssize_t>min(place, N_BINS - 1.0) if place > 0.0 else 0


cdef Py_ssize_t heavy_bins(
    const double* baseline, Py_ssize_t n_periods, double log_limit, double mean_length
) noexcept nogil:
    """Periods in bins of headroom below this one are heavy.

    A tile takes the series only if all its odds are small, so a few high periods would shut many
    out. Those that are set apart are chosen for the least work, under an exponential tail of eta.
    """
    cdef Py_ssize_t[N_BINS] counts
    cdef Py_ssize_t n_heavy = 0, cut = 0, b, t
    cdef double least = INFINITY, work
    for b in range(N_BINS):
        counts[b] = 0
    for t in range(n_periods):
        b = bin_of(log_limit - baseline[t])
        if b < N_BINS - 1:
            counts[b] += 1
    for b in range(N_BINS):
        work = HEAVY_COST * n_heavy + mean_length * min(8.0 * exp(-1.5 * BIN_WIDTH * b), 1.0)
        if work < least and n_heavy <= MOST_HEAVY:
            least, cut = work, b
        n_heavy += counts[b]
    return cut


cdef void set_apart(Series* series, const Sweep* state, double mean_length) noexcept nogil:
    """Choose the heavy periods, and scale the odds of the others."""
    cdef double largest = 1e-250, log_limit = log(series.limit)
    cdef Py_ssize_t cut = heavy_bins(state.baseline, state.n_periods, log_limit, mean_length), t
    series.n_heavy = 0
    for t in range(state.n_periods):
        series.odds[t] = state.exp_baseline[t]
        if bin_of(log_limit - state.baseline[t]) < cut:
            series.heavy[series.n_heavy], series.odds[t] = t, 0.0
            series.n_heavy += 1
        largest = max(largest, series.odds[t])
    series.scale = largest
    for t in range(state.n_periods):
        series.odds[t] *= 1.0 / largest


cdef void set_apart_layers(Series* series, const Sweep* state, double mean_length) noexcept nogil:
    """Choose the heavy periods, by the odds of all causes together."""
    cdef double* levels = series.odds
    cdef double log_limit = log(series.limit)
    cdef Py_ssize_t q = state.n_periods, t, c
    for t in range(q):
        levels[t] = 0.0
        for c in range(series.layers.n_causes):
            levels[t] += state.exp_baseline[c * q + t]
        levels[t] = log(levels[t])
    cdef Py_ssize_t cut = heavy_bins(levels, q, log_limit, mean_length)
    series.n_heavy = 0
    for t in range(q):
        if bin_of(log_limit - levels[t]) < cut:
            series.heavy[series.n_heavy] = t
            series.n_heavy += 1
        series.layers.n_heavy_before[t + 1] = series.n_heavy
