# A Gram matrix kept as U' D U, without ever squaring the data (Gentleman 1973). U has a unit
# diagonal, which is not stored: row i is zero up to entry i. Both its sides are padded with zeros.

cdef double[PAD] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]


cdef void absorb(const Triangle* factor, double* x, double weight, double* gains) noexcept nogil:
    """Add weight * x x' by Gentleman's rotations, which need no square root. x is overwritten.

    Afterwards U @ inverse(U' D U) @ x is `gains` / weight, which is half of a solve for free.
    A negative weight takes a row out, as long as every pivot stays well above zero.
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


cdef void solve_upper(const Triangle* factor, double* x) noexcept nogil:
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


cdef inline vec absorb_column(
    const double* x, double entry, vec lead, vec weighted, vec inverse, double* out
) noexcept nogil:
    """Update an entry of U into `out`, and return what is left of its column of the rows."""
    cdef vec rest = load(x) - lead * entry, change = running_lanes(weighted * rest)
    store(out, entry + change * inverse)
    return rest - lead * change * inverse


cdef bint absorb_block(const Triangle* factor, const Block* block) noexcept nogil:
    """As `absorb` for a row in each lane, in turn, by running sums over the lanes.

    The factor stays as it is: each lane gets the one that its row leaves. Sums lose digits to a
    row that outweighs all before it, so this returns False if one has a leverage above a half.
    """
    cdef double* x = block.rows
    cdef double* out = block.upper
    cdef const double* row
    cdef vec zero = splat(0.0), weight = load(block.weight), most = 2.0 * magnitude(weight)
    cdef vec lead = load(x), weighted, gain, total, inverse, following = zero
    cdef double pivot
    cdef Py_ssize_t i, j
    for i in range(factor.size):
        pivot = factor.pivots[i]
        if pivot == 0.0:
            lead = if_less(splat(1e-120), weight * lead * lead, lead, zero)
        weighted = weight * lead
        gain = weighted * lead
        total = running_lanes(gain)
        inverse = splat(1.0) / (total + (pivot + 1e-200))
        weight = weight + weight * gain / ((pivot + 1e-200) + (total - gain))
        store(block.pivots + i * LANES, pivot + total)
        store(x + i * LANES, lead * inverse)
        row = factor.upper + i * factor.stride
        if i + 1 < factor.size:  # the next lead stays in a register
            following = absorb_column(x + (i + 1) * LANES, row[i + 1], lead, weighted, inverse, out)
            out += LANES
        for j in range(i + 2, factor.size):
            store(x + j * LANES, absorb_column(x + j * LANES, row[j], lead, weighted, inverse, out))
            out += LANES
        lead = following
    return max_lanes(if_less(magnitude(weight), most, zero, splat(1.0))) == 0.0


cdef inline void substitute(
    double* x, Py_ssize_t count, const double* row, bint is_by_lane
) noexcept nogil:
    """Take from x's first entry the `count` after it times `row`, in two sums by turns."""
    cdef vec one = load(x), other = splat(0.0), entry
    cdef Py_ssize_t j
    for j in range(count, 0, -1):
        entry = load(row + (j - 1) * LANES) if is_by_lane else splat(row[j - 1])
        one, other = other - entry * load(x + j * LANES), one
    store(x, one + other)


cdef void solve_block(Py_ssize_t size, const Block* block) noexcept nogil:
    """After `absorb_block`, finish inverse(U' D U) @ x for each lane's own row and factor."""
    cdef const double* entry = block.upper + size * (size - 1) // 2 * LANES
    cdef Py_ssize_t i
    for i in range(size - 2, -1, -1):
        entry -= (size - 1 - i) * LANES
        substitute(block.rows + i * LANES, size - 1 - i, entry, True)


cdef void take_factor(const Triangle* factor, const Block* block, Py_ssize_t lane) noexcept nogil:
    cdef const double* entry = block.upper + lane
    cdef Py_ssize_t i, j
    for i in range(factor.size):
        factor.pivots[i] = block.pivots[i * LANES + lane]
        for j in range(i + 1, factor.size):
            factor.upper[i * factor.stride + j] = entry[0]
            entry += LANES


cdef void solve_rows(const Triangle* factor, double* x) noexcept nogil:
    """x = inverse(U' D U) @ x, for a row in each lane."""
    cdef const double* row
    cdef vec a
    cdef Py_ssize_t size = factor.size, i, j
    for i in range(size):
        row, a = factor.upper + i * factor.stride, load(x + i * LANES)
        for j in range(i + 1, size):
            store(x + j * LANES, load(x + j * LANES) - a * row[j])
        store(x + i * LANES, a / splat(factor.pivots[i]))
    for i in range(size - 2, -1, -1):
        substitute(x + i * LANES, size - 1 - i, factor.upper + i * factor.stride + i + 1, False)
