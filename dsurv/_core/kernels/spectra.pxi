# The SVD of a risk set's design and the choice of its ridge, with an event time in each lane.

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


cdef bint rotate(const Spectra* spectra, Py_ssize_t round_) noexcept nogil:
    """One-sided Jacobi on the pairs with i + j = round_ modulo their count.

    The pairs are disjoint, so their square roots overlap in time. Returns whether all were
    nearly orthogonal: convergence is quadratic, so they now are to rounding.
    """
    cdef Py_ssize_t count = spectra.count, length = spectra.size * LANES, i, j, k
    cdef double* x
    cdef double* y
    cdef vec zero = splat(0.0), excess = zero, a, b, xx, yy, xy, gap, tangent, cosine, sine
    for i in range(count):
        j = round_ - i if i <= round_ else round_ - i + count
        if j > i:
            x, y = vector(spectra, i), vector(spectra, j)
            xx = yy = xy = zero
            for k from 0 <= k < length by LANES:
                a, b = load(x + k), load(y + k)
                xx, yy, xy = xx + a * a, yy + b * b, xy + a * b
            # The matrix has norm one, so a vector shorter than 1e-15 is rounding.
            xy = if_less(smaller(xx, yy), splat(1e-30), zero, xy)
            excess = larger(excess, xy * xy - 1e-16 * xx * yy)
            gap = 0.5 * (yy - xx)
            tangent = if_less(gap, zero, -xy, xy) / (
                magnitude(gap) + root(gap * gap + xy * xy) + 1e-300
            )
            store(spectra.scratch + i * LANES, tangent)
            store(spectra.scratch + j * LANES, splat(1.0) / root(1.0 + tangent * tangent))
    for i in range(count):
        j = round_ - i if i <= round_ else round_ - i + count
        if j > i:
            x, y = vector(spectra, i), vector(spectra, j)
            cosine = load(spectra.scratch + j * LANES)
            sine = cosine * load(spectra.scratch + i * LANES)
            for k from 0 <= k < length by LANES:
                a, b = load(x + k), load(y + k)
                store(x + k, cosine * a - sine * b)
                store(y + k, sine * a + cosine * b)
    return max_lanes(excess) <= 0.0


cdef void project_events(Spectra* spectra) noexcept nogil:
    """From the orthogonal vectors d_j v_j and Y'dN in `rows`, find d_j^2, b_j^2 and the range."""
    cdef vec zero = splat(0.0), one = splat(1.0), floor = load(spectra.floor)
    cdef vec low = one, high = zero, events = load(spectra.rest), rest = events
    cdef vec square, kept, b
    cdef Py_ssize_t j
    for j in range(spectra.count):
        square = lane_dot(vector(spectra, j), vector(spectra, j), spectra.size)
        kept = if_less(floor, square, one, zero)
        square = if_less(floor, square, square, one)
        b = kept * lane_dot(vector(spectra, j), spectra.rows, spectra.size) / square
        store(spectra.kept + j * LANES, kept)
        store(spectra.squares + j * LANES, square)
        store(spectra.energies + j * LANES, b * b)
        low, high, rest = smaller(low, square), larger(high, kept * square), rest - b * b
        add_to(spectra.spare, -kept)
    # With no more at risk than columns, the fit is exact.
    rest = if_less(magnitude(load(spectra.spare)), splat(1e-9), zero, rest)
    store(spectra.rest, if_less(rest, 1e-12 * events, zero, rest))
    store(spectra.lowest, 1e-6 * low)
    store(spectra.highest, 100.0 * larger(high, low))


cdef inline Curves curves_at(const Spectra* spectra, vec ridge) noexcept nogil:
    cdef vec zero = splat(0.0), s = zero, bend = zero, r = zero, shrunk = zero
    cdef vec square, inverse, term, size
    cdef Curves curves
    cdef Py_ssize_t j
    for j from 0 <= j < spectra.count * LANES by LANES:
        square = load(spectra.squares + j)
        inverse = load(spectra.kept + j) / (square + ridge)
        term = load(spectra.energies + j) * inverse * inverse
        r, s, bend = r + term, s + term * square, bend + term * square * inverse
        shrunk = shrunk + inverse
    r = load(spectra.rest) + ridge * ridge * r
    curves.solution, curves.residual = s, r
    # The curvature depends on r and ridge * s only through their ratio, which cannot overflow.
    term = ridge * s / (r + 1e-300)
    size = 1.0 + term * term
    curves.curvature = term * (s / (2.0 * ridge * bend + 1e-300) - 1.0 - term) / (size * root(size))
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
    cdef Py_ssize_t step
    for step in range(1, <Py_ssize_t>(max_lanes(high - low) / GRID_STEP) + 2):
        trial = larger(high - step * GRID_STEP, low)
        value = merit(spectra, rule, trial)
        other = most + 1e-11 * magnitude(most)  # on a flat curve the strongest ridge stays
        best, most = if_less(other, value, trial, best), if_less(other, value, value, most)
    low, high = larger(best - GRID_STEP, low), smaller(best + GRID_STEP, high)
    for step in range(REFINEMENTS):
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


cdef void solve_spectra(const Spectra* spectra) noexcept nogil:
    """rows = V diag(1 / (d^2 + ridge)) V' rows, over the directions kept."""
    cdef vec square, factor
    cdef Py_ssize_t i, j
    for j in range(spectra.count):
        square = load(spectra.squares + j * LANES)
        factor = load(spectra.kept + j * LANES) / (square * (square + load(spectra.ridge)))
        store(
            spectra.scratch + j * LANES,
            factor * lane_dot(vector(spectra, j), spectra.rows, spectra.size),
        )
    for i from 0 <= i < spectra.size * LANES by LANES:
        factor = splat(0.0)
        for j in range(spectra.count):
            factor = factor + load(spectra.scratch + j * LANES) * load(vector(spectra, j) + i)
        store(spectra.rows + i, factor)
