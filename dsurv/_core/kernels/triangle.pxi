# A Gram matrix kept as U' D U, without ever squaring the data. U has a unit diagonal, which is
# not stored: row i is zero up to entry i. Both its sides are padded with zeros.

cdef double[PAD] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]


cdef void absorb(Triangle factor, double* x, double weight, double* gains) noexcept nogil:
    """Add weight * x x' by Gentleman's rotations, which need no square root. x is overwritten.

    Afterwards U @ inverse(U' D U) @ x is `gains` / weight, which is half of a solve for free.
    """
    cdef double* row
    cdef double lead, pivot, inverse, keep, take
    # The row's remaining weight is kept inverted, so that no division waits for the last one.
    cdef double slack = 1.0 / weight
    cdef vec old, new, lanes = load(LANE_NUMBERS)
    cdef Py_ssize_t i, j
    for i in range(factor.size):
        lead, pivot, gains[i] = x[i], factor.pivots[i], 0.0
        if lead * lead <= 1e-120 * slack:
            continue
        inverse = 1.0 / (slack * pivot + lead * lead)
        keep, take = slack * pivot * inverse, lead * inverse
        factor.pivots[i] = pivot + lead * lead / slack
        slack += lead * lead / pivot  # infinite once the row is used up on an empty direction
        row, gains[i] = factor.upper + i * factor.stride, take
        for j from (i + 1) & -LANES <= j < factor.size by LANES:
            old, new = load(row + j), load(x + j)
            store(x + j, new - old * lead)
            new = if_less(splat(<double>(i - j)), lanes, new, splat(0.0))
            store(row + j, old * keep + new * take)


cdef void solve_lower(Triangle factor, double* x) noexcept nogil:
    """x = inverse(U' D) @ x, where x is padded with zeros."""
    cdef const double* row
    cdef double lead
    cdef Py_ssize_t i, j
    for i in range(factor.size - 1):
        row, lead = factor.upper + i * factor.stride, x[i]
        for j from (i + 1) & -LANES <= j < factor.size by LANES:
            store(x + j, load(x + j) - load(row + j) * lead)
    for i in range(factor.size):
        x[i] /= factor.pivots[i]


cdef void solve_upper(Triangle factor, double* x) noexcept nogil:
    """x = inverse(U) @ x. Four rows at a time, each of which waits for one product only."""
    cdef Py_ssize_t stride = factor.stride, i, j
    cdef const double* row
    cdef double a, b, c, d
    for i from (factor.size - 1) & -4 >= i >= 0 by 4:
        row = factor.upper + i * stride
        a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
        for j in range(factor.size - 1, i + 3, -1):
            a, b = a - row[j] * x[j], b - row[stride + j] * x[j]
            c, d = c - row[2 * stride + j] * x[j], d - row[3 * stride + j] * x[j]
        c -= row[2 * stride + i + 3] * d
        b = b - row[stride + i + 3] * d - row[stride + i + 2] * c
        x[i] = a - row[i + 3] * d - row[i + 2] * c - row[i + 1] * b
        x[i + 1], x[i + 2], x[i + 3] = b, c, d
