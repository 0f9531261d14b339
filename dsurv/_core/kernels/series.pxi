# The sweep at a cost of rows + periods. With z = a[t] * b[i] and a cell's loss sum(c[k] * z**k):
#
#     A = np.cumsum(a[:, None] ** k, axis=0)  # after a row of zeros
#     by_row = weight * np.sum(c * b[:, None] ** k * (A[stop] - A[first]), axis=1)
#     R = at_risk.T @ (c * b[:, None] ** k)  # a running sum over the periods, from the last
#     by_period = np.sum(a[:, None] ** k * R, axis=1)
#
# The derivatives in eta only change c. The lanes of a vector hold the powers k.

# Row j is 1 where the power, less one, has the bit j.
cdef double[3 * PAD] BITS = [0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1]


cdef inline vec powers(double base, Py_ssize_t k) noexcept nogil:
    """base ** (k + 1), and so on along the lanes."""
    cdef vec x = splat(base), result = x, bit
    cdef Py_ssize_t j
    for j in range(3):
        bit = load(&BITS[j * PAD + k])
        result, x = result * (bit * x + (1.0 - bit)), x * x
    return result


cdef void sum_powers(const Series* series, Py_ssize_t n_periods) noexcept nogil:
    cdef Py_ssize_t k, t
    cdef vec total
    for k from 0 <= k < PAD by LANES:
        total = splat(0.0)
        for t in range(n_periods):
            total = total + powers(series.odds[t], k)
            store(series.sums + (t + 1) * PAD + k, total)


cdef void sum_moments(
    const Series* series, double* moments, Py_ssize_t n_periods, double* by_period
) noexcept nogil:
    """Add the series' share to `by_period`, and clear `moments` for the next sweep."""
    cdef vec[PAD] running
    cdef vec total, zero = splat(0.0)
    cdef Py_ssize_t k, t
    for k in range(PAD):
        running[k] = zero
    for t in range(n_periods - 1, -1, -1):
        total = zero
        for k from 0 <= k < PAD by LANES:
            running[k] = running[k] + load(moments + (t + 1) * PAD + k)
            store(moments + (t + 1) * PAD + k, zero)
            total = total + running[k] * powers(series.odds[t], k)
        by_period[t] += sum_lanes(total)


cdef inline void add_term(
    double* moments, Py_ssize_t first, Py_ssize_t stop, vec term
) noexcept nogil:
    add_to(moments + stop * PAD, term)
    if first:
        add_to(moments + first * PAD, -term)


cdef void sweep_series(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t row, vec odds, double* by_basis,
    vec* sums,
) noexcept nogil:
    """Give a tile's losses and its weighted derivatives, as if all survived.

    `odds` is exp(eta) times the series' scale.
    """
    cdef:
        const Series* series = state.series
        const double* coefs = series.coefs + PAD * (CURVATURE if want == CURVATURE else GRADIENT)
        double* terms = state.row_terms + row * PAD if state.row_terms else NULL
        double[PAD] bases, losses, totals
        Py_ssize_t lane, k, first, stop
        vec loss, total, term, span
    store(bases, larger(odds, splat(1e-30)))  # its powers stay normal numbers, which are quick
    for lane in range(LANES):
        first, stop = <Py_ssize_t>tiles.first[row + lane], <Py_ssize_t>tiles.stop[row + lane]
        loss = total = splat(0.0)
        for k from 0 <= k < PAD by LANES:
            term = powers(bases[lane], k)
            span = load(series.sums + stop * PAD + k) - load(series.sums + first * PAD + k)
            loss = loss + term * span * load(series.coefs + k)
            if want != LOSS:
                term = term * load(coefs + k) * state.weight[row + lane]
                total = total + term * span
                add_term(state.moments + k, first, stop, term)
                if terms:
                    store(terms + lane * PAD + k, term)
        if want == LOSS or want == GRADIENT:
            losses[lane] = sum_lanes(loss)
        totals[lane] = sum_lanes(total)
    sums[0] = load(losses) if want == LOSS or want == GRADIENT else splat(0.0)
    sums[1] = load(totals)
    if terms:
        state.took_series[row // LANES] = True
    if series.n_heavy:
        sweep_heavy(tiles, state, want, row, by_basis, sums)


cdef void sweep_heavy(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t row, double* by_basis, vec* sums
) noexcept nogil:
    """Add the periods whose odds are too large for the series."""
    cdef:
        Projection projection = state.projection
        vec zero = splat(0.0), chance = splat(1.0), inside, value
        bint is_expected = want == CURVATURE and tiles.is_expected
        Py_ssize_t h, t, k
        Cell cell
    for h in range(state.series.n_heavy):
        t = state.series.heavy[h]
        if not tiles.tile_first[row // LANES] <= t < tiles.tile_stop[row // LANES]:
            continue
        inside = if_less(splat(<double>t), load(tiles.stop + row), splat(1.0), zero)
        inside = if_less(splat(<double>t), load(tiles.first + row), zero, inside)
        value = load(state.eta + row) + state.baseline[t]
        cell = survived_inside(tiles.link, is_expected, value, inside)
        sums[0], chance = sums[0] + cell.loss, chance * cell.chance
        if want != LOSS:
            value = load(state.weight + row) * (
                cell.curvature if want == CURVATURE else cell.gradient
            )
            sums[1] = sums[1] + value
            add_to(state.by_period + t * LANES, value)
        for k in range(t * projection.width, (t + (want == CURVATURE)) * projection.width):
            add_to(
                by_basis + projection.lines[k] * state.by_basis_stride, value * projection.values[k]
            )
    if want == LOSS or want == GRADIENT:
        sums[0] = sums[0] - log_positive(chance)


cdef void weigh_terms(
    const Tiles* tiles, const Sweep* state, Columns columns, Py_ssize_t n_rows, double* moments
) noexcept nogil:
    """The moments of a sweep's `row_terms` times each of four columns, one after another."""
    cdef Py_ssize_t size = (state.n_periods + 1) * PAD, tile, i, j, k, first, stop
    cdef const double* x[4]
    cdef vec term
    for j in range(4):
        x[j] = column(columns, j)
    for tile in range(n_rows // LANES):
        for i in range(tile * LANES, (tile + state.took_series[tile]) * LANES):
            first, stop = <Py_ssize_t>tiles.first[i], <Py_ssize_t>tiles.stop[i]
            for k from 0 <= k < PAD by LANES:
                term = load(state.row_terms + i * PAD + k)
                for j in range(4):
                    add_term(moments + j * size + k, first, stop, term * x[j][i])
