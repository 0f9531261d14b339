# The sweep at a cost of rows + periods. Where a cell's loss, or a derivative, is A[t] @ B[i]:
#
#     sums = np.cumsum(A, axis=0)  # after a row of zeros
#     by_row = weight * np.sum(B * (sums[stop] - sums[first]), axis=1)
#     by_period = np.sum(A * (at_risk.T @ B), axis=1)  # a running sum, from the last period
#
# For the logit and the cloglog, A and B are powers of exp(baseline) and exp(eta). For the probit, A
# is the cell at each of some nodes in eta, and B interpolates between those by the barycentric
# formula (Berrut and Trefethen 2004). The lanes of a vector run along the terms.

# Row j is 1 where the power, less one, has the bit j.
cdef double[24] BITS = [0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1]


cdef inline vec powers(double base, Py_ssize_t k) noexcept nogil:
    """base ** (k + 1), and so on along the lanes."""
    cdef vec x = splat(base), result = x, bit
    cdef Py_ssize_t j
    for j in range(3):
        bit = load(&BITS[j * N_POWERS + k])
        result, x = result * (bit * x + (1.0 - bit)), x * x
    return result


cdef inline vec places_of(const Series* series, vec eta) noexcept nogil:
    """For powers, the rows' scaled odds, with a floor whose powers stay normal; or else eta."""
    if series.size == N_NODES:
        return eta
    return larger(exp_clamped(eta) * series.scale, splat(1e-30))


cdef inline void row_factors(
    const Series* series, Py_ssize_t size, double at, vec* factors
) noexcept nogil:
    cdef vec total = splat(0.0), gap
    cdef Py_ssize_t j
    for j in range(size // LANES):
        if size == N_POWERS:
            factors[j] = powers(at, j * LANES)
        else:
            gap = at - load(series.nodes + j * LANES)
            gap = if_less(magnitude(gap), splat(1e-100), splat(1e-100), gap)
            factors[j] = load(series.node_weights + j * LANES) / gap
            total = total + factors[j]
    if size == N_NODES:
        total = splat(1.0 / sum_lanes(total))
        for j in range(size // LANES):
            factors[j] = factors[j] * total


cdef inline vec period_factors(
    const Series* series, Py_ssize_t size, int want, Py_ssize_t t, Py_ssize_t k
) noexcept nogil:
    if size == N_POWERS:
        return powers(series.odds[t], k)
    return load(series.sums[want] + (t + 1) * size + k) - load(series.sums[want] + t * size + k)


cdef void sum_factors(const Tiles* tiles, const Sweep* state) noexcept nogil:
    """Fill the series' `sums`, at the sweep's baseline."""
    cdef const Series* series = state.series
    cdef Py_ssize_t size = series.size, k, t, at
    cdef vec total
    cdef Cell cell
    if series.layers.count:
        sum_layer_factors(tiles, state)
        return
    for k from 0 <= k < (size if size == N_POWERS else 0) by LANES:
        total = splat(0.0)
        for t in range(state.n_periods):
            total = total + powers(series.odds[t], k)
            store(series.sums[LOSS] + (t + 1) * N_POWERS + k, total)
    for t in range(state.n_periods if size == N_NODES else 0):
        for k from 0 <= k < N_NODES by LANES:
            at, total = t * N_NODES + k, load(series.nodes + k) + state.baseline[t]
            cell = survived_inside(PROBIT, tiles.is_expected, total, splat(1.0))
            total = cell.loss - log_positive(cell.chance)
            carry(series.sums[LOSS] + at, N_NODES, total)
            carry(series.sums[GRADIENT] + at, N_NODES, cell.gradient)
            carry(series.sums[CURVATURE] + at, N_NODES, cell.curvature)


cdef inline void carry(double* sums, Py_ssize_t size, vec value) noexcept nogil:
    store(sums + size, load(sums) + value)


cdef void sum_lines(const Series* series, int want, Band band, Py_ssize_t n_lines) noexcept nogil:
    """Fill the series' `line_sums`."""
    cdef Py_ssize_t size = series.size, j, t, k, place
    cdef double value
    for j in range(n_lines):
        for t in range(series.line_first[j], series.line_stop[j]):
            place = j - band.first[t]
            value = band.values[t * band.width + place] if 0 <= place < band.width else 0.0
            for k from 0 <= k < size by LANES:
                carry(
                    series.line_sums[j] + (t - series.line_first[j]) * size + k, size,
                    value * (
                        load(series.layers.factors + t * size + k) if series.layers.count
                        else period_factors(series, size, want, t, k)
                    ),
                )


cdef inline void sum_moments_of(
    const Series* series, Py_ssize_t size, int want, double* moments, Py_ssize_t n_periods,
    double* by_period,
) noexcept nogil:
    cdef vec[N_NODES] running
    cdef vec total, zero = splat(0.0)
    cdef Py_ssize_t j, t
    for j in range(size // LANES):
        running[j] = zero
    for t in range(n_periods - 1, -1, -1):
        total = zero
        for j in range(size // LANES):
            running[j] = running[j] + load(moments + (t + 1) * size + j * LANES)
            store(moments + (t + 1) * size + j * LANES, zero)
            total = total + running[j] * period_factors(series, size, want, t, j * LANES)
        by_period[t] += sum_lanes(total)


cdef void sum_moments(
    const Sweep* state, int want, Py_ssize_t layer, double* moments, double* by_period
) noexcept nogil:
    """Add the series' share to `by_period`, and clear `moments` for the next sweep.

    Those of `weigh_terms` name their column's `layer`, and give its curvature with each slot.
    """
    cdef const Series* series = state.series
    if series.layers.count:
        sum_layer_moments(state, want, layer, moments, by_period)
    elif series.size == N_POWERS:  # the constants let the compiler unroll
        sum_moments_of(series, N_POWERS, want, moments, state.n_periods, by_period)
    else:
        sum_moments_of(series, N_NODES, want, moments, state.n_periods, by_period)


cdef inline void add_term(
    double* moments, Py_ssize_t first, Py_ssize_t stop, vec term
) noexcept nogil:
    add_to(moments + stop, term)
    if first:
        add_to(moments + first, -term)


cdef inline void sweep_terms(
    const Tiles* tiles, const Sweep* state, Py_ssize_t size, int want, Py_ssize_t row, vec at,
    double* terms, vec* sums,
) noexcept nogil:
    cdef:
        const Series* series = state.series
        int order = CURVATURE if want == CURVATURE else GRADIENT
        bint has_loss = want == LOSS or want == GRADIENT
        const double* of_loss = series.sums[LOSS]
        const double* of_order = series.sums[order]
        double[PAD] places, losses, totals
        vec[N_NODES] factors
        Py_ssize_t lane, k, first, stop
        vec loss, total, term
    store(places, at)
    for lane in range(LANES):
        first = size * <Py_ssize_t>tiles.first[row + lane]
        stop = size * <Py_ssize_t>tiles.stop[row + lane]
        row_factors(series, size, places[lane], factors)
        loss = total = splat(0.0)
        for k from 0 <= k < size by LANES:
            if has_loss:
                term = factors[k // LANES] * load(series.coefs + k)
                loss = loss + term * (load(of_loss + stop + k) - load(of_loss + first + k))
            if want != LOSS:
                term = factors[k // LANES] * load(series.coefs + order * size + k)
                term = term * state.weight[row + lane]
                total = total + term * (load(of_order + stop + k) - load(of_order + first + k))
                add_term(state.moments + k, first, stop, term)
                if terms:
                    store(terms + lane * size + k, term)
        losses[lane] = sum_lanes(loss) if has_loss else 0.0
        totals[lane] = sum_lanes(total) if want != LOSS else 0.0
    sums[0], sums[1] = load(losses), load(totals)


cdef bint sweep_series(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t row, double* by_basis, vec* sums
) noexcept nogil:
    """Give a tile's losses and its weighted derivatives, as if all survived; or return False."""
    cdef const Series* series = state.series
    cdef vec eta = load(state.eta + row)
    cdef double[PAD * N_NODES] scratch
    cdef double* terms = &scratch[0] if by_basis and not state.took_series else NULL
    if tiles.tile_stop[row // LANES] - tiles.tile_first[row // LANES] < series.shortest:
        return False
    if not max_lanes(larger(eta - series.high, series.low - eta)) <= 0.0:
        return False
    if state.took_series:
        state.took_series[row // LANES] = True
    if series.size == N_POWERS:
        sweep_terms(tiles, state, N_POWERS, want, row, places_of(series, eta), terms, sums)
    else:
        sweep_terms(tiles, state, N_NODES, want, row, eta, terms, sums)
    if terms:
        project_terms(tiles, state, row, terms, by_basis)
    if series.n_heavy:
        sweep_heavy(tiles, state, want, row, by_basis, sums)
    return True


cdef void project_terms(
    const Tiles* tiles, const Sweep* state, Py_ssize_t row, const double* terms, double* by_basis
) noexcept nogil:
    cdef:
        const Series* series = state.series
        Py_ssize_t size = series.size, tile = row // LANES, j, k, lane, low, high, first, stop
        double latest = max_lanes(load(tiles.first + row))
        double earliest = -max_lanes(-load(tiles.stop + row))
        double[PAD * N_NODES] by_term
        double[PAD] lanes
        const double* sums
        vec total
    for k in range(size):
        for lane in range(LANES):
            by_term[k * LANES + lane] = terms[lane * size + k]
    for j in range(series.n_lines):
        low, high, sums = series.line_first[j], series.line_stop[j], series.line_sums[j]
        if high <= tiles.tile_first[tile] or low >= tiles.tile_stop[tile]:
            continue
        total = splat(0.0)
        if latest <= low and high <= earliest:  # every spell covers the whole function
            for k in range(size):
                total = total + load(by_term + k * LANES) * sums[(high - low) * size + k]
        else:
            for lane in range(LANES):
                first = size * (min(max(<Py_ssize_t>tiles.first[row + lane], low), high) - low)
                stop = size * (min(max(<Py_ssize_t>tiles.stop[row + lane], low), high) - low)
                total = splat(0.0)
                for k from 0 <= k < (size if stop > first else 0) by LANES:
                    total = total + load(terms + lane * size + k) * (
                        load(sums + stop + k) - load(sums + first + k)
                    )
                lanes[lane] = sum_lanes(total)
            total = load(lanes)
        add_to(by_basis + j * state.by_basis_stride, total)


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
        for k in range(t * projection.width, (t + (want != LOSS)) * projection.width):
            add_to(
                by_basis + projection.lines[k] * state.by_basis_stride, value * projection.values[k]
            )
    if want == LOSS or want == GRADIENT:
        sums[0] = sums[0] - log_positive(chance)


cdef inline void weigh_row(
    const Tiles* tiles, const Sweep* state, Py_ssize_t size, Py_ssize_t row, double at,
    const double* x, Py_ssize_t count, double* moments,
) noexcept nogil:
    cdef Py_ssize_t length = (state.n_periods + 1) * size, j, k
    cdef Py_ssize_t first = size * <Py_ssize_t>tiles.first[row]
    cdef Py_ssize_t stop = size * <Py_ssize_t>tiles.stop[row]
    cdef vec[N_NODES] factors
    cdef vec term
    row_factors(state.series, size, at, factors)
    for k from 0 <= k < size by LANES:
        term = factors[k // LANES] * load(state.series.coefs + CURVATURE * size + k)
        term = term * state.weight[row]
        for j in range(count):
            add_term(moments + j * length + k, first, stop, term * x[j])


cdef void weigh_terms(
    const Tiles* tiles, const Sweep* state, Columns columns, Py_ssize_t n_rows, double* moments
) noexcept nogil:
    """The moments of a curvature's terms times each of a few columns, one after another.

    The terms are too many to keep, and are made again.
    """
    cdef Py_ssize_t count = columns.count, begin, i, j
    cdef double[N_WEIGHED] x
    cdef double[PAD] places
    for begin from 0 <= begin < n_rows by LANES:
        if not state.took_series[begin // LANES]:
            continue
        store(places, places_of(state.series, load(state.eta + begin)))
        for i in range(begin, begin + LANES):
            for j in range(count):
                x[j] = column(columns, j)[i]
            if state.series.layers.count:
                weigh_layers(tiles, state, i, x, count, moments)
            elif state.series.size == N_POWERS:
                weigh_row(tiles, state, N_POWERS, i, places[i - begin], x, count, moments)
            else:
                weigh_row(tiles, state, N_NODES, i, places[i - begin], x, count, moments)
