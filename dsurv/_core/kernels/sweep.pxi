# The sweep over the cells at risk, on which every discrete-time fit stands. It equals this, on the
# person-period table of Allison (1982), with l a cell's loss from links.pxi:
#
#     t = np.arange(n_periods)
#     at_risk = weight[:, None] * (first[:, None] <= t) * (t < stop[:, None])
#     failed = event[:, None] & (t == stop[:, None] - 1)
#     predictor = baseline + eta[0][:, None] + eta[1:].T @ profiles.T
#     loss = np.sum(at_risk * l(predictor, failed))
#     cells = at_risk * dl(predictor, failed)  # or the second derivative, for CURVATURE
#     by_period, by_row = cells.sum(axis=0), [cells.sum(axis=1), *(cells @ profiles).T]

# Up to here exp(baseline) * exp(eta) cannot overflow, and saves an exp per cell.
cdef double SPLIT_RANGE = 300.0
# A running product is folded into its logarithm before it falls below exp(-LOG_RANGE).
cdef double LOG_RANGE = 700.0

cdef enum:
    ODDS_ROWS = 128

cdef enum:  # routes through a sweep, fastest first
    SPLIT = 0
    WHOLE = 1
    GENERAL = 2  # also with profiles, for the expected curvature, and to project gradients


cdef void set_baseline(Sweep* state, Py_ssize_t n_periods) noexcept nogil:
    """Prepare for `state.baseline`, which is padded with zeros."""
    cdef vec value, low = splat(0.0), high = splat(0.0)
    cdef Py_ssize_t t
    for t from 0 <= t < n_periods by LANES:
        value = load(state.baseline + t)
        low = larger(low, -value)
        high = larger(high, value)
        store(state.exp_baseline + t, exp_clamped(value))
    state.extremes[0] = -max_lanes(low)
    state.extremes[1] = max_lanes(high)


cdef void sum_periods(const Sweep* state, Py_ssize_t n_periods, double* sums) noexcept nogil:
    """Collect the lanes' sums, and clear them for the next sweep."""
    cdef Py_ssize_t t
    for t in range(n_periods):
        sums[t] = sum_lanes(load(state.by_period + t * LANES))
        store(state.by_period + t * LANES, splat(0.0))


cdef inline Py_ssize_t sweep_pairs(
    const Sweep* state, int want, Py_ssize_t t, Py_ssize_t stop, vec odds, vec weight,
    vec* product, vec* total,
) noexcept nogil:
    """The logit where no lane needs a mask: two periods share a division. Returns the next one."""
    cdef const double* baseline = state.exp_baseline
    cdef vec one, two, both
    while t + 1 < stop:
        one, two = 1.0 + odds * baseline[t], 1.0 + odds * baseline[t + 1]
        both = one * two
        product[0] = product[0] * both
        if want != LOSS:
            both = weight * odds / both
            one, two = two * baseline[t], one * baseline[t + 1]
            total[0] = total[0] + both * (one + two)
            add_to(state.by_period + t * LANES, both * one)
            add_to(state.by_period + (t + 1) * LANES, both * two)
        t += 2
    return t


cdef inline vec sweep_survived(
    const Tiles* tiles, const Sweep* state, int link, int route, int want,
    Py_ssize_t row, double* by_basis, Py_ssize_t run, const double* odds, vec* shared,
) noexcept nogil:
    """Sweep the tile that starts at `row`, and return its weighted losses.

    A split sweep takes exp(eta) from `odds`.
    With `shared`, the running product goes on in there, and the caller takes its logarithm.
    """
    cdef:
        bint split = route == SPLIT, has_gradient = want == GRADIENT or want == GRADIENT_ONLY
        Py_ssize_t n_profiles = state.n_profiles if route == GENERAL else 0
        const double* profile
        const double* baseline = state.exp_baseline if split else state.baseline
        double* by_period = state.by_period
        Projection projection = state.projection
        Py_ssize_t stride = state.by_basis_stride
        Py_ssize_t start = tiles.tile_first[row // LANES]
        Py_ssize_t end = tiles.tile_stop[row // LANES]
        Py_ssize_t t, k, rest, at
        const Py_ssize_t* only = heavy_only(state, &start, &end) if route == GENERAL else NULL
        vec zero = splat(0.0)
        vec first = load(tiles.first + row), stop = load(tiles.stop + row)
        vec weight = load(state.weight + row)
        vec eta = load(odds if split else state.eta + row)
        vec loss = zero, total = zero, period, chance, value, inside
        Cell cell
    for k in range(n_profiles if has_gradient else 0):
        store(state.by_row + (k + 1) * state.by_row_stride + row, zero)
    while start < end:
        chance, rest = splat(1.0), start
        if split and link == LOGIT and want != CURVATURE:
            rest = min(start + run, tiles.tile_full[row // LANES])
            rest = sweep_pairs(state, want, start, rest, eta, weight, &chance, &total)
        period = splat(<double>rest)
        for at in range(rest, min(start + run, end)):
            t = only[at] if only else at
            period = splat(<double>t) if only else period
            inside = if_less(period, stop, eta if split else splat(1.0), zero)
            inside = if_less(period, first, zero, inside)
            period = period + 1.0
            if split and link == LOGIT:
                cell = logit_survived_odds(inside * baseline[t])
            elif split:
                cell = cloglog_survived_rate(inside * baseline[t])
            else:
                value, profile = eta + baseline[t], state.profiles + t * n_profiles
                for k in range(n_profiles):
                    value = value + profile[k] * load(
                        state.eta + (k + 1) * state.eta_stride + row
                    )
                cell = survived_inside(
                    link, route == GENERAL and want == CURVATURE and tiles.is_expected, value,
                    inside,
                )
            if not (split and link == LOGIT):
                loss = loss + cell.loss
            if split and link == LOGIT:
                chance = chance * (1.0 + inside * baseline[t])  # inverted, to spare a division
            else:
                chance = chance * cell.chance
            if want != LOSS:
                value = weight * (cell.gradient if has_gradient else cell.curvature)
                total = total + value
                add_to(by_period + t * LANES, value)
            for k in range(n_profiles if has_gradient else 0):
                add_to(state.by_row + (k + 1) * state.by_row_stride + row, value * profile[k])
            if want == CURVATURE or (route == GENERAL and has_gradient):
                for k in range(t * projection.width, (t + 1) * projection.width):
                    add_to(by_basis + projection.lines[k] * stride, value * projection.values[k])
        if shared:
            shared[0] = shared[0] * chance
        elif (want == LOSS or want == GRADIENT) and link != CLOGLOG:
            loss = loss + magnitude(log_positive(chance))
        start += run
    return close_tile(state, link == LOGIT and not n_profiles, want, row, loss, total)


cdef inline vec close_tile(
    const Sweep* state, bint is_shortcut, int want, Py_ssize_t row, vec loss, vec total
) noexcept nogil:
    """Store the rows' derivatives, and weigh their losses."""
    cdef vec weight = load(state.weight + row), value
    if is_shortcut:
        # An event adds -eta to the loss of surviving; the caller adds the baseline's share.
        value = load(state.event_weight + row)
        if want != LOSS:
            store(state.by_row + row, total if want == CURVATURE else total - value)
        if want == GRADIENT_ONLY:
            return splat(0.0)
        return weight * loss - value * load(state.eta + row)
    if want != LOSS:
        store(state.by_row + row, total)
    return weight * loss


cdef inline vec sweep_failed(
    const Tiles* tiles, const Sweep* state, int link, int route, int want,
    Py_ssize_t row, double* by_basis,
) noexcept nogil:
    """Add the cells in which the tile's events happen, and return their weighted losses."""
    cdef:
        double[PAD] lanes
        const Py_ssize_t* periods = tiles.event_period + row
        vec weight = load(state.event_weight + row), value
        Projection projection = state.projection
        Py_ssize_t n_profiles = state.n_profiles if route == GENERAL else 0, lane, k, t
        Cell cell
    if max_lanes(weight) == 0.0:
        return weight
    for lane in range(LANES):
        lanes[lane] = state.baseline[periods[lane]]
        for k in range(n_profiles):
            lanes[lane] += (
                state.profiles[periods[lane] * n_profiles + k]
                * state.eta[(k + 1) * state.eta_stride + row + lane]
            )
    value = load(lanes) + load(state.eta + row)
    cell = failed(link, value)
    if want != LOSS:
        value = weight * (cell.gradient if want != CURVATURE else cell.curvature)
        add_to(state.by_row + row, value)
        store(lanes, value)
        for lane in range(LANES):
            if lanes[lane] == 0.0:
                continue
            t = periods[lane]
            state.by_period[t * LANES + lane] += lanes[lane]
            for k in range(n_profiles if want != CURVATURE else 0):
                state.by_row[(k + 1) * state.by_row_stride + row + lane] += (
                    lanes[lane] * state.profiles[t * n_profiles + k]
                )
            if want == CURVATURE or route == GENERAL:
                for k in range(t * projection.width, (t + 1) * projection.width):
                    by_basis[projection.lines[k] * state.by_basis_stride + lane] += (
                        lanes[lane] * projection.values[k]
                    )
    return weight * (cell.loss - log_positive(cell.chance))


cdef inline double sweep_rows(
    const Tiles* tiles, const Sweep* state, Py_ssize_t n_causes, int link, int route, int want,
    Py_ssize_t begin, Py_ssize_t end, Py_ssize_t run,
) noexcept nogil:
    cdef vec total = splat(0.0), product = splat(1.0), loss
    cdef double[ODDS_ROWS] odds
    cdef double* ahead = odds + <Py_ssize_t>ODDS_ROWS
    cdef double* by_basis = NULL
    cdef Py_ssize_t row, length, used = 0, i
    # Under one weight, neighbouring tiles can share a logarithm too.
    cdef bint shares = want == LOSS and n_causes == 1 and link == LOGIT and route == SPLIT and (
        tiles.common_weight > 0.0 and state.row_loss == NULL and run >= state.n_periods
    )
    for row from begin <= row < end by LANES:
        if route == SPLIT and n_causes == 1 and ahead == odds + <Py_ssize_t>ODDS_ROWS:
            # In a loop of their own, since in a tile's everything else would wait for them.
            ahead, length = odds, min(end - row, <Py_ssize_t>ODDS_ROWS)
            for i from 0 <= i < length by LANES:
                store(odds + i, exp_in_range(load(state.eta + row + i)))
        if (want == CURVATURE or route == GENERAL) and state.by_basis:
            by_basis = state.by_basis + (row - begin)
        if n_causes > 1:
            loss = sweep_causes(
                tiles, state, n_causes, route == SPLIT,
                GRADIENT if want == GRADIENT_ONLY else want, row, by_basis, run,
            )
        elif shares:
            length = tiles.tile_stop[row // LANES] - tiles.tile_first[row // LANES]
            if used + length > run:
                total = total + tiles.common_weight * log_positive(product)
                product, used = splat(1.0), 0
            loss = sweep_survived(tiles, state, link, route, want, row, NULL, run, ahead, &product)
            used += length
        else:
            loss = sweep_survived(tiles, state, link, route, want, row, by_basis, run, ahead, NULL)
            if link != LOGIT or (route == GENERAL and tiles.has_event_cells):
                loss = loss + sweep_failed(tiles, state, link, route, want, row, by_basis)
        if want == LOSS and state.row_loss:
            store(state.row_loss + row, loss)
        total = total + loss
        if route == SPLIT and n_causes == 1:
            ahead += LANES
    if shares:
        total = total + tiles.common_weight * log_positive(product)
    return sum_lanes(total)


cdef inline double sweep_link(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef vec extent = splat(0.0)
    cdef Py_ssize_t n_causes = tiles.n_causes, row, run, k
    for k in range(n_causes):
        for row from begin <= row < end by LANES:
            extent = larger(extent, magnitude(load(state.eta + k * state.eta_stride + row)))
    cdef double reach = max_lanes(extent)
    cdef bint split = max(reach, state.extremes[1], -state.extremes[0]) < SPLIT_RANGE
    # With every link, -log(chance) < n_causes + max(eta, 0).
    reach = max(reach + state.extremes[1], 0.0) + n_causes
    run = <Py_ssize_t>(LOG_RANGE / reach) if reach < LOG_RANGE else 1
    if state.n_profiles:  # no cell's chance is then small enough for 16 to underflow
        run, split = 16, False
    cdef bint is_general = tiles.is_expected or state.n_profiles
    if want != CURVATURE and state.by_basis:
        split, is_general = False, True
    # The constants let the compiler specialise each loop.
    if n_causes == 2 and split:
        return sweep_rows(tiles, state, 2, LOGIT, SPLIT, want, begin, end, run)
    if n_causes == 3 and split:
        return sweep_rows(tiles, state, 3, LOGIT, SPLIT, want, begin, end, run)
    if n_causes > 1 and split:
        return sweep_rows(tiles, state, n_causes, LOGIT, SPLIT, want, begin, end, run)
    if not is_general:
        if tiles.link == LOGIT and split:
            return sweep_rows(tiles, state, 1, LOGIT, SPLIT, want, begin, end, run)
        if tiles.link == CLOGLOG and split:
            return sweep_rows(tiles, state, 1, CLOGLOG, SPLIT, want, begin, end, run)
        if tiles.link == PROBIT:
            return sweep_rows(tiles, state, 1, PROBIT, WHOLE, want, begin, end, run)
    return sweep_rows(tiles, state, n_causes, tiles.link, GENERAL, want, begin, end, run)


cdef double sweep_plainly(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    if want == LOSS:
        return sweep_link(tiles, state, LOSS, begin, end)
    if want == GRADIENT:
        return sweep_link(tiles, state, GRADIENT, begin, end)
    if want == GRADIENT_ONLY:
        return sweep_link(tiles, state, GRADIENT_ONLY, begin, end)
    return sweep_link(tiles, state, CURVATURE, begin, end)


cdef double sweep(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    """Sweep the padded range of rows from `begin` to `end`, and return its loss."""
    if not state.series:
        return sweep_plainly(tiles, state, want, begin, end)
    if state.series.layers.count:
        return sweep_by_layers(tiles, state, want, begin, end)
    cdef Sweep rest = state[0]  # for each run of tiles that the series does not take
    cdef Py_ssize_t waiting = begin, row
    cdef double* by_basis = NULL
    cdef vec[2] sums
    cdef vec total = splat(0.0), loss
    cdef double plain = 0.0
    for row from begin <= row <= end by LANES:
        by_basis = state.by_basis + (row - begin) if state.by_basis else NULL
        if row < end and not sweep_series(tiles, state, want, row, by_basis, sums):
            continue
        if waiting < row:
            rest.by_basis = by_basis - (row - waiting) if by_basis else NULL
            plain += sweep_plainly(tiles, &rest, want, waiting, row)
        waiting = row + LANES
        if row < end:
            loss = close_tile(state, not tiles.has_event_cells, want, row, sums[0], sums[1])
            if tiles.has_event_cells:
                loss = loss + sweep_failed(tiles, state, tiles.link, GENERAL, want, row, by_basis)
            if want == LOSS and state.row_loss:
                store(state.row_loss + row, loss)
            total = total + loss
    return sum_lanes(total) + plain
