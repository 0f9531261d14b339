# The quick way to a risk set's spectrum: Y'Y = Q T Q' with T tridiagonal, an event time in each
# lane. It squares the condition number, so `find_spectrum` says whether the result will do.
# The reduction is Householder's, as in Golub and Van Loan (2013), section 8.3.

cdef double LEAST_EIGENVALUE = 1e-5  # of the largest, which leaves errors near 1e-11
cdef double NULL_EIGENVALUE = 1e-14
cdef double LEAST_REST = 1e-5  # of |dN|^2; it is a difference, so a smaller one has few digits

cdef enum:
    MAX_SHIFTS = 30  # an eigenvalue needs about three


cdef inline double* gram_row(const Spectra* spectra, Py_ssize_t i) noexcept nogil:
    return spectra.gram + i * (i + 1) // 2 * LANES


cdef inline void lane_axpy(vec factor, const double* x, double* y, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < size * LANES by LANES:
        add_to(y + i, factor * load(x + i))


cdef void form_gram(const Spectra* spectra) noexcept nogil:
    """The lower triangle of Y'Y from the factor's rows, with Y'dN as one more row."""
    cdef Py_ssize_t size = spectra.size, i, j, k, a
    cdef const double* x
    cdef vec[4] sums
    for i in range(size):
        # What runs past the end of a row lands on later ones, which are still to be written.
        for j in range(0, i + 1, 4):
            for a in range(4):
                sums[a] = splat(0.0)
            for k in range(min(j + 4, i + 1)):
                x = vector(spectra, k)
                for a in range(4):
                    sums[a] = sums[a] + load(x + i * LANES) * load(x + (j + a) * LANES)
            for a in range(4):
                store(gram_row(spectra, i) + (j + a) * LANES, sums[a])
    memcpy(gram_row(spectra, size), spectra.rows, size * LANES * sizeof(double))


cdef void reflect(const Spectra* spectra, Py_ssize_t last) noexcept nogil:
    """Householder's I - u u' leaves row `last` one entry before its diagonal. u takes its place."""
    cdef double* u = gram_row(spectra, last)
    cdef double* w = spectra.scratch
    cdef double* row
    cdef vec zero = splat(0.0), lead = load(u + (last - 1) * LANES), square = lane_dot(u, u, last)
    cdef vec link = if_less(lead, zero, root(square), -root(square)), entry, other, total
    cdef vec scale = if_less(splat(1e-200), square, splat(1.0) / root(square - lead * link), zero)
    cdef Py_ssize_t i, j
    store(spectra.links + last * LANES, link)
    store(u + (last - 1) * LANES, lead - link)
    for i in range(last):
        row, entry = gram_row(spectra, i), load(u + i * LANES) * scale
        store(u + i * LANES, entry)
        total = load(row + i * LANES) * entry
        for j from 0 <= j < i * LANES by LANES:
            other = load(row + j)
            total = total + other * load(u + j)
            add_to(w + j, other * entry)
        store(w + i * LANES, total)
    lane_axpy(-0.5 * lane_dot(u, w, last), u, w, last)
    for i in range(last):
        row, entry, other = gram_row(spectra, i), load(u + i * LANES), load(w + i * LANES)
        for j from 0 <= j <= i * LANES by LANES:
            store(row + j, load(row + j) - entry * load(w + j) - other * load(u + j))


cdef inline void shifted_step(double* d, double* e, double* z, Py_ssize_t size) noexcept nogil:
    """One QL step with Wilkinson's shift. e[i] joins d[i - 1] to d[i], and z turns with them."""
    cdef Py_ssize_t end = (size - 1) * LANES, i
    cdef vec zero = splat(0.0), link = load(e + LANES), gap = 0.5 * (load(d + LANES) - load(d))
    cdef vec length = root(gap * gap + link * link) + 1e-300
    cdef vec shift = load(d) - link * link / (gap + if_less(gap, zero, -length, length))
    cdef vec cosine = splat(1.0), sine = zero, pivot = load(d + end) - shift
    cdef vec carried = load(z + end), square, inverse, below, beside, diagonal, entry
    for i from end - LANES >= i >= 0 by LANES:
        # A link that is never zero lets every lane go on until the slowest has converged.
        link, diagonal = load(e + i + LANES), load(d + i) - shift
        link = if_less(link * link, splat(1e-80), splat(1e-40), link)
        beside, below, square = cosine * link, cosine * pivot, pivot * pivot + link * link
        length = root(square)
        inverse = length * (splat(1.0) / square)  # the root and the division overlap in time
        store(e + i + 2 * LANES, sine * length)
        cosine, sine = pivot * inverse, link * inverse
        pivot = (pivot * diagonal - link * beside) * inverse
        store(d + i + LANES, shift + below + sine * (cosine * beside + sine * diagonal))
        entry = load(z + i)
        store(z + i + LANES, sine * entry + cosine * carried)
        carried = cosine * entry - sine * carried
    store(e + LANES, sine * pivot)
    store(d, shift + cosine * pivot)
    store(z, carried)


cdef bint find_spectrum(Spectra* spectra) noexcept nogil:
    """T's eigenvalues, and Y'dN along its eigenvectors. Returns whether all lanes are accurate.

    That takes a clear gap between the eigenvalues that count and those of rounding, of which
    there must be as many as the factor has shown.
    """
    cdef Py_ssize_t size = spectra.size, j, _
    cdef double* d = spectra.squares
    cdef double* e = spectra.scratch
    cdef double* z = spectra.energies
    cdef vec zero = splat(0.0), one = splat(1.0), high = zero, nulls = load(spectra.nulls), value
    for j in range(size):
        value = load(gram_row(spectra, j) + j * LANES)
        high = larger(high, value)
        store(d + j * LANES, value)
        store(e + j * LANES, load(spectra.links + j * LANES))
        store(z + j * LANES, load(spectra.links + size * LANES) if j == size - 1 else zero)
    for j in range(size - 1):
        for _ in range(MAX_SHIFTS):
            if max_lanes(magnitude(load(e + (j + 1) * LANES)) - 1e-15 * high - 1e-35) <= 0.0:
                break
            shifted_step(d + j * LANES, e + j * LANES, z + j * LANES, size - j)
        else:
            return False
    for j in range(size):
        high = larger(high, load(d + j * LANES))
    cdef vec null = NULL_EIGENVALUE * high, least = LEAST_EIGENVALUE * high + load(spectra.floor)
    cdef vec doubts = zero
    for j in range(size):
        value = load(d + j * LANES)
        nulls = nulls - if_less(null, value, zero, one)
        doubts = doubts + if_less(null, value, if_less(value, least, one, zero), zero)
    weigh_events(spectra, size, null)
    doubts = doubts + if_less(load(spectra.rest), LEAST_REST * load(spectra.events), one, zero)
    return max_lanes(doubts + magnitude(nulls)) == 0.0


cdef inline void factor_shifted(const Spectra* spectra, vec shift, double* inverses) noexcept nogil:
    """The reciprocal pivots of T + shift."""
    cdef vec inverse = splat(0.0), link
    cdef Py_ssize_t i
    for i in range(spectra.size):
        link = load(spectra.links + i * LANES)
        inverse = splat(1.0) / (
            load(gram_row(spectra, i) + i * LANES) + shift - link * link * inverse
        )
        store(inverses + i * LANES, inverse)


cdef inline void solve_shifted(
    const Spectra* spectra, const double* inverses, vec factor, const double* x, double* out
) noexcept nogil:
    """out = factor * inverse(T + shift) @ x, which may be in place."""
    cdef vec value = splat(0.0), inverse
    cdef Py_ssize_t length = spectra.size * LANES, i
    for i from 0 <= i < length by LANES:
        inverse = load(inverses + i)
        value = factor * load(x + i) * inverse - load(spectra.links + i) * inverse * value
        store(out + i, value)
    for i from length - 2 * LANES >= i >= 0 by LANES:
        value = load(out + i) - load(spectra.links + i + LANES) * load(inverses + i) * value
        store(out + i, value)


cdef inline void apply_reflection(const Spectra* spectra, Py_ssize_t last) noexcept nogil:
    cdef const double* u = gram_row(spectra, last)
    lane_axpy(-lane_dot(u, spectra.rows, last), u, spectra.rows, last)


cdef void solve_tridiagonal(const Spectra* spectra) noexcept nogil:
    """rows = Q inverse(T + ridge) Q' rows, over the directions kept."""
    cdef Py_ssize_t size = spectra.size, i
    cdef double* x = spectra.rows
    cdef double* inverses = spectra.scratch
    cdef double* extra = spectra.scratch + size * LANES
    cdef vec one = splat(1.0), ridge = load(spectra.ridge)
    # Far above the null eigenvalues, and so far below the others that its square is rounding.
    cdef vec between = 0.1 * load(spectra.lowest), shift = larger(ridge, between)
    for i in range(size, 0, -1):
        apply_reflection(spectra, i)
    factor_shifted(spectra, shift, inverses)
    solve_shifted(spectra, inverses, one, x, x)
    if max_lanes(shift - ridge) > 0.0:  # take back what the shift added to the ridge
        solve_shifted(spectra, inverses, shift - ridge, x, extra)
        lane_axpy(one, extra, x, size)
    if max_lanes(load(spectra.nulls)) > 0.0:  # (between / (T + between))^2 finds the null part
        factor_shifted(spectra, between, inverses)
        solve_shifted(spectra, inverses, between, x, extra)
        solve_shifted(spectra, inverses, between, extra, extra)
        lane_axpy(-one, extra, x, size)
    for i in range(1, size + 1):
        apply_reflection(spectra, i)
