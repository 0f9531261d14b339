# Dense linear algebra. BLAS would need contiguous copies of the working set's columns, takes
# a global lock in several routines, and starts threads of its own inside users' workers.

cdef enum:
    GRAM_ROWS = 512  # four weighted columns of this length stay in the L1 cache


cdef double dot(const double* x, const double* y, Py_ssize_t length) noexcept nogil:
    cdef vec even = splat(0.0), odd = splat(0.0)
    cdef double tail = 0.0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= length:
        even = even + load(x + i) * load(y + i)
        odd = odd + load(x + i + LANES) * load(y + i + LANES)
        i += 2 * LANES
    if i + LANES <= length:
        even = even + load(x + i) * load(y + i)
        i += LANES
    while i < length:
        tail += x[i] * y[i]
        i += 1
    return tail + sum_lanes(even + odd)


cdef void axpy(double factor, const double* x, double* y, Py_ssize_t length) noexcept nogil:
    """y += factor * x, over a padded length."""
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        add_to(y + i, load(x + i) * factor)


cdef void multiply(const double* x, const double* y, double* out, Py_ssize_t length) noexcept nogil:
    """out = x * y, over a padded length."""
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        store(out + i, load(x + i) * load(y + i))


cdef void add_product(
    double factor, const double* x, const double* y, double* out, Py_ssize_t length
) noexcept nogil:
    """out += factor * x * y, over a padded length."""
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        add_to(out + i, load(x + i) * factor * load(y + i))


cdef void exponentiate(double* x, Py_ssize_t length) noexcept nogil:
    """x = exp(x) over a padded length, or 0 where that would vanish beside 1."""
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        store(x + i, if_less(load(x + i), splat(-50.0), splat(0.0), exp_clamped(load(x + i))))


cdef double track(
    const double* new, double* old, const double* weight, Py_ssize_t length
) noexcept nogil:
    """Return sum(weight * (new - old)^2) over a padded length, and set old = new."""
    cdef vec total = splat(0.0), change
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        change = load(new + i) - load(old + i)
        total = total + load(weight + i) * change * change
        store(old + i, load(new + i))
    return sum_lanes(total)


cdef inline void four_dots(
    const double* a, const double* b, const double* c, const double* d,
    const double* x, Py_ssize_t length, double* out,
) noexcept nogil:
    cdef vec value, sum_a = splat(0.0), sum_b = sum_a, sum_c = sum_a, sum_d = sum_a
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        value = load(x + i)
        sum_a = sum_a + load(a + i) * value
        sum_b = sum_b + load(b + i) * value
        sum_c = sum_c + load(c + i) * value
        sum_d = sum_d + load(d + i) * value
    out[0] = sum_lanes(sum_a)
    out[1] = sum_lanes(sum_b)
    out[2] = sum_lanes(sum_c)
    out[3] = sum_lanes(sum_d)


cdef void dots(Columns columns, const double* x, Py_ssize_t length, double* out) noexcept nogil:
    """out += columns.T @ x, over a padded length."""
    cdef double[4] sums
    cdef Py_ssize_t j, k
    for j in range(0, columns.count, 4):
        if j + 1 == columns.count:
            out[j] += dot(column(columns, j), x, length)
            return
        four_dots(
            column(columns, j), column(columns, j + 1), column(columns, j + 2),
            column(columns, j + 3), x, length, sums,
        )
        for k in range(min(4, columns.count - j)):
            out[j + k] += sums[k]


cdef void combine(
    Columns columns, const double* factors, Py_ssize_t length, double* out
) noexcept nogil:
    """out += columns @ factors, over a padded length. Columns with a zero are not read."""
    cdef const double* x[4]
    cdef double[4] f
    cdef Py_ssize_t i, j, held = 0
    for j in range(columns.count):
        if factors[j] == 0.0:
            continue
        x[held] = column(columns, j)
        f[held] = factors[j]
        held += 1
        if held == 4:
            held = 0
            for i from 0 <= i < length by LANES:
                add_to(
                    out + i,
                    (load(x[0] + i) * f[0] + load(x[1] + i) * f[1])
                    + (load(x[2] + i) * f[2] + load(x[3] + i) * f[3]),
                )
    for j in range(held):
        axpy(f[j], x[j], out, length)


cdef inline void gram_block(
    const double* packed, Columns right, Py_ssize_t j, Py_ssize_t length, double* sums
) noexcept nogil:
    """Products of four interleaved columns with three of `right`: AVX2 has 16 registers."""
    cdef vec[12] total
    cdef vec[3] value
    cdef vec left
    cdef const double* x[3]
    cdef Py_ssize_t i, a, b
    for a in range(12):
        total[a] = splat(0.0)
    for b in range(3):
        x[b] = column(right, j + b)
    for i from 0 <= i < length by LANES:
        for b in range(3):
            value[b] = load(x[b] + i)
        for a in range(4):
            left = load(packed + 4 * i + a * LANES)
            for b in range(3):
                total[3 * a + b] = total[3 * a + b] + left * value[b]
    for a in range(12):
        sums[a] = sum_lanes(total[a])


cdef void gram(
    Columns left, Columns right, const double* weight, Py_ssize_t length, double sign,
    Py_ssize_t diagonal, double* out, Py_ssize_t out_stride,
) noexcept nogil:
    """out += sign * left.T @ diag(weight) @ right, over a padded length; weight may be NULL.

    Only entries (i, j) with j <= i + diagonal are computed.
    """
    cdef vec[4 * GRAM_ROWS / LANES] storage
    cdef double* packed = <double*>storage
    cdef double[12] sums
    cdef const double* x
    cdef double* row
    cdef vec scale = splat(sign)
    cdef Py_ssize_t begin, rows, i, j, a, b, r, stop
    for begin from 0 <= begin < length by GRAM_ROWS:
        rows = min(<Py_ssize_t>GRAM_ROWS, length - begin)
        for i in range(0, left.count, 4):
            for a in range(4):
                x = column(left, i + a) + begin
                for r from 0 <= r < rows by LANES:
                    if weight:
                        scale = load(weight + begin + r) * sign
                    store(packed + 4 * r + a * LANES, load(x + r) * scale)
            stop = min(right.count, i + 4 + diagonal)
            for j in range(0, stop, 3):
                gram_block(packed, right, j, rows, sums)
                for a in range(min(4, left.count - i)):
                    row = out + (left.places[i + a] if left.places else i + a) * out_stride
                    for b in range(min(3, stop - j, i + a + diagonal + 1 - j)):
                        row[right.places[j + b] if right.places else j + b] += sums[3 * a + b]
        right.data += GRAM_ROWS


# A triangular factor is stored by rows, with reciprocals on its diagonal.

cdef void forward(
    const double* factor, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t size, double* x
) noexcept nogil:
    """x = inverse(L) @ x, where x is zero before `start`."""
    cdef Columns rows
    cdef double[PAD] known
    cdef const double* row
    cdef double value
    cdef Py_ssize_t block, i, j
    start &= -PAD
    for block from start <= block < size by PAD:
        rows = columns_of(factor + block * stride + start, stride, NULL, size - block)
        for i in range(0, min(<Py_ssize_t>PAD, size - block), 4):
            four_dots(
                column(rows, i), column(rows, i + 1), column(rows, i + 2), column(rows, i + 3),
                x + start, block - start, known + i,
            )
        for i in range(block, min(block + PAD, size)):
            row = factor + i * stride
            value = x[i] - known[i - block]
            for j in range(block, i):
                value -= row[j] * x[j]
            x[i] = value * row[i]


cdef void backward(
    const double* factor, Py_ssize_t stride, Py_ssize_t size, double* x
) noexcept nogil:
    """x = inverse(L.T) @ x."""
    cdef double[PAD] solved
    cdef double value
    cdef Py_ssize_t block, stop, i, j
    for block from padded(size) - PAD >= block >= 0 by PAD:
        stop = min(block + PAD, size)
        for i in range(stop - 1, block - 1, -1):
            value = x[i]
            for j in range(stop - 1, i, -1):
                value -= factor[j * stride + i] * x[j]
            x[i] = value * factor[i * stride + i]
            solved[i - block] = -x[i]
        if block:
            combine(
                columns_of(factor + block * stride, stride, NULL, stop - block), solved, block, x
            )


cdef double standardize(
    double* x, const double* weight, Py_ssize_t length, Py_ssize_t total, double* centre
) noexcept nogil:
    """Centre and scale `total` values by the weighted moments of the first `length`.

    Both are padded, and the weights sum to one. Returns the standard deviation; a column
    that is constant up to rounding gets 0, and becomes zeros.
    """
    cdef double origin = x[0]
    cdef vec value, moment = splat(0.0), extent = splat(0.0)
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES:
        value = load(x + i) - origin
        moment = moment + value * load(weight + i)
        extent = larger(extent, magnitude(value))
    cdef double shift = sum_lanes(moment), spread = max_lanes(extent)
    cdef double scale = 0.0, factor = 0.0
    if spread > 1e-15 * fabs(origin) + 1e-150:
        moment = splat(0.0)
        for i from 0 <= i < length by LANES:
            value = (load(x + i) - origin) - shift
            moment = moment + value * value * load(weight + i)
        scale = sqrt(sum_lanes(moment))
        factor = 1.0 / scale if scale > 0.0 else 0.0
    for i from 0 <= i < total by LANES:
        store(x + i, ((load(x + i) - origin) - shift) * factor)
    centre[0] = origin + shift
    return scale
