# The sure way to a risk set's spectrum: the SVD of its factor, with an event time in each lane.
# The method is Hestenes's (1958) one-sided Jacobi.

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
    """The spectrum, from the orthogonal vectors d_j v_j and Y'dN in `rows`."""
    cdef vec square, along
    cdef Py_ssize_t j
    for j in range(spectra.count):
        square = lane_dot(vector(spectra, j), vector(spectra, j), spectra.size)
        along = lane_dot(vector(spectra, j), spectra.rows, spectra.size)
        store(spectra.squares + j * LANES, square)
        store(spectra.energies + j * LANES, along / root(square + 1e-300))
    weigh_events(spectra, spectra.count, load(spectra.floor))


cdef void solve_rotated(const Spectra* spectra) noexcept nogil:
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
