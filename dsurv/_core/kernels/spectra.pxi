# The choice of a ridge from the spectrum of a risk set, with an event time in each lane: at the
# L-curve's corner (Hansen 1992), or by GCV (Golub, Heath and Wahba 1979).

cdef double RANGE_BELOW = 1e-6  # the search runs from this times the least d_j^2
cdef double RANGE_ABOVE = 100.0  # to this times the largest
cdef double GRID_STEP = 0.25  # in log(ridge); the criteria's peaks are several steps wide
cdef double GOLDEN = 0.6180339887498949

cdef enum:
    REFINEMENTS = 24  # golden sections, which leave the ridge good to 1e-5

cdef struct Curves:
    vec solution  # squared norms
    vec residual
    vec curvature
    vec gcv


cdef inline double* vector(const Spectra* spectra, Py_ssize_t j) noexcept nogil:
    return spectra.vectors + j * spectra.size * LANES


cdef inline vec lane_dot(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    cdef vec total = splat(0.0)
    cdef Py_ssize_t i
    for i from 0 <= i < size * LANES by LANES:
        total = total + load(x + i) * load(y + i)
    return total


cdef void weigh_events(Spectra* spectra, Py_ssize_t count, vec floor) noexcept nogil:
    """From `count` of d_j^2, and v_j' Y'dN in `energies`, find b_j^2 and the search range."""
    cdef vec zero = splat(0.0), one = splat(1.0), spare = load(spectra.freedom)
    cdef vec low = one, high = zero, events = load(spectra.events), rest = events
    cdef vec square, kept, energy
    cdef Py_ssize_t j
    for j from 0 <= j < count * LANES by LANES:
        square, energy = load(spectra.squares + j), load(spectra.energies + j)
        kept = if_less(floor, square, one, zero)
        square = if_less(floor, square, square, one)
        energy = kept * energy * energy / square
        store(spectra.kept + j, kept)
        store(spectra.squares + j, square)
        store(spectra.energies + j, energy)
        low, high = smaller(low, square), larger(high, kept * square)
        rest, spare = rest - energy, spare - kept
    # With no more at risk than columns, the fit is exact.
    rest = if_less(magnitude(spare), splat(1e-9), zero, rest)
    spectra.n_values = count
    store(spectra.spare, spare)
    store(spectra.rest, if_less(rest, 1e-12 * events, zero, rest))
    store(spectra.lowest, RANGE_BELOW * low)
    store(spectra.highest, RANGE_ABOVE * larger(high, low))


cdef inline Curves curves_at(const Spectra* spectra, vec ridge) noexcept nogil:
    cdef vec zero = splat(0.0), s = zero, cube = zero, r = zero, shrunk = zero
    cdef vec square, inverse, term, size
    cdef Curves curves
    cdef Py_ssize_t j
    for j from 0 <= j < spectra.n_values * LANES by LANES:
        square = load(spectra.squares + j)
        inverse = load(spectra.kept + j) / (square + ridge)
        term = load(spectra.energies + j) * inverse * inverse
        r, s, cube = r + term, s + term * square, cube + term * square * inverse
        shrunk = shrunk + inverse
    r = load(spectra.rest) + ridge * ridge * r
    curves.solution, curves.residual = s, r
    # The curvature depends on r and ridge * s only through their ratio, which cannot overflow.
    term = ridge * s / (r + 1e-300)
    size = 1.0 + term * term
    curves.curvature = term * (s / (2.0 * ridge * cube + 1e-300) - 1.0 - term) / (size * root(size))
    term = load(spectra.spare) + ridge * shrunk
    curves.gcv = if_less(zero, term, r / (term * term + 1e-300), splat(1e300))
    return curves


cdef inline vec merit(const Spectra* spectra, int rule, vec log_ridge) noexcept nogil:
    cdef Curves curves = curves_at(spectra, exp_in_range(log_ridge))
    return curves.curvature if rule == LCURVE else -curves.gcv


cdef void choose_ridge(Spectra* spectra, int rule) noexcept nogil:
    """Scan a grid, as the criteria can have several peaks, then narrow in on the best."""
    cdef vec low = log_positive(load(spectra.lowest)), high = log_positive(load(spectra.highest))
    cdef vec best = high, most = merit(spectra, rule, high), trial, value, other, wins
    cdef Py_ssize_t first = 1, step
    # Above every d_j^2 the curvature is negative, so a positive one at the lower end beats it.
    if rule == LCURVE and max_lanes(-merit(spectra, rule, low)) < 0.0:
        first = <Py_ssize_t>(max_lanes(log_positive(splat(RANGE_ABOVE))) / GRID_STEP)
    for step in range(first, <Py_ssize_t>(max_lanes(high - low) / GRID_STEP) + 2):
        trial = larger(high - step * GRID_STEP, low)
        value = merit(spectra, rule, trial)
        other = most + 1e-11 * magnitude(most)  # on a flat curve the strongest ridge stays
        best, most = if_less(other, value, trial, best), if_less(other, value, value, most)
    low, high = larger(best - GRID_STEP, low), smaller(best + GRID_STEP, high)
    # Well-determined steps have no corner: their curves fall from the lower end on.
    value = merit(spectra, rule, low + 1e-5)
    cdef bint is_at_end = max_lanes(larger(best - low, value - most)) <= 0.0
    for step in range(0 if is_at_end else REFINEMENTS):
        other = if_less(best - low, high - best, high, low)
        trial = other + GOLDEN * (best - other)
        value = merit(spectra, rule, trial)
        value = value - 1e-14 * magnitude(value)
        wins = if_less(most, value, trial, best)
        other = if_less(most, value, best, trial)  # the loser becomes an end
        low, high = if_less(other, wins, other, low), if_less(wins, other, other, high)
        best, most = wins, larger(most, value)
    store(spectra.ridge, exp_in_range(best))


cdef void trace_curves(const Spectra* spectra, double* out) noexcept nogil:
    """Write the first lane's four curves at its `ridge`."""
    cdef Curves curves = curves_at(spectra, load(spectra.ridge))
    cdef double[4 * PAD] lanes
    cdef Py_ssize_t i
    store(lanes, curves.solution)
    store(lanes + PAD, curves.residual)
    store(lanes + 2 * PAD, curves.curvature)
    store(lanes + 3 * PAD, curves.gcv)
    for i in range(4):
        out[i] = lanes[i * PAD]
