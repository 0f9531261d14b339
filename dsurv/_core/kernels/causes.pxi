# A tile of the sweep where several causes compete: the multinomial logit (Tutz and Schmid 2016,
# chapter 8). A cell's loss is log(1 + sum(exp(predictors))), less the predictor of its event.

cdef inline vec sweep_causes(
    const Tiles* tiles, const Sweep* state, Py_ssize_t n_causes, bint split, int want,
    Py_ssize_t row, double* by_basis, Py_ssize_t run,
) noexcept nogil:
    """Sweep the tile that starts at `row` as if all survived, and return its weighted losses."""
    cdef:
        Py_ssize_t n_profiles = 0 if split else state.n_profiles, depth = n_profiles + 1
        Py_ssize_t q = state.n_periods, t, k, other, r, at
        Py_ssize_t start = tiles.tile_first[row // LANES], end = tiles.tile_stop[row // LANES]
        const Py_ssize_t* only = heavy_only(state, &start, &end)
        const double* etas = state.eta + row
        const double* profile
        double* by_row = state.by_row + row
        double* lines
        Projection projection = state.projection
        vec[MAX_CAUSES] eta, hazard, total
        vec zero = splat(0.0), loss = zero, period
        vec first = load(tiles.first + row), stop = load(tiles.stop + row)
        vec weight = load(state.weight + row), inside, top, odds, product, value
    for k in range(n_causes):
        eta[k], total[k] = load(etas + k * depth * state.eta_stride), zero
        if split:
            eta[k] = exp_in_range(eta[k])
        for r in range(1, depth if want == GRADIENT else 0):
            store(by_row + (k * depth + r) * state.by_row_stride, zero)
    while start < end:
        product = splat(1.0)
        for at in range(start, min(start + run, end)):
            t = only[at] if only else at
            period = splat(<double>t)
            inside = if_less(period, first, zero, if_less(period, stop, splat(1.0), zero))
            profile, top = state.profiles + t * n_profiles, zero
            for k in range(0 if split else n_causes):
                hazard[k] = eta[k] + state.baseline[k * q + t]
                for r in range(n_profiles):
                    hazard[k] = hazard[k] + profile[r] * load(
                        etas + (k * depth + r + 1) * state.eta_stride
                    )
                top = larger(top, inside * hazard[k])
            odds = splat(1.0) if split else exp_clamped(-top)  # of all outcomes, in a common unit
            for k in range(n_causes):
                hazard[k] = inside * (
                    eta[k] * state.exp_baseline[k * q + t] if split
                    else exp_clamped(hazard[k] - top)
                )
                odds = odds + hazard[k]
            loss, product = loss + top, product * odds
            odds = splat(1.0) / odds
            for k in range(0 if want == LOSS else n_causes):
                hazard[k] = hazard[k] * odds
            for k in range(n_causes if want == GRADIENT else 0):
                value = weight * hazard[k]
                total[k] = total[k] + value
                add_to(state.by_period + (k * q + t) * LANES, value)
                for r in range(n_profiles):
                    add_to(by_row + (k * depth + r + 1) * state.by_row_stride, value * profile[r])
                for r in range(t * projection.width, (t + (not split)) * projection.width):
                    lines = by_basis + (k + projection.lines[r]) * state.by_basis_stride
                    add_to(lines, value * projection.values[r])
            for k in range(n_causes if want == CURVATURE else 0):
                for other in range(k * state.is_rough, k + 1 if state.is_rough else n_causes):
                    value = weight * hazard[k] * (<double>(k == other) - hazard[other])
                    add_to(state.by_period + ((k * n_causes + other) * q + t) * LANES, value)
                    lines = by_basis + (k * projection.plane + other) * state.by_basis_stride
                    for r in range(t * projection.width, (t + 1) * projection.width):
                        if projection.values[r]:  # a period's own intercept fills few of the band
                            add_to(
                                lines + projection.lines[r] * state.by_basis_stride,
                                value * projection.values[r],
                            )
        loss = loss + log_positive(product)
        start += run
    for k in range(n_causes if want == GRADIENT else 0):
        store(by_row + k * depth * state.by_row_stride, total[k])
    return zero if want == CURVATURE else weight * loss + add_events(
        tiles, state, n_causes, n_profiles, want, row
    )


cdef inline vec add_events(
    const Tiles* tiles, const Sweep* state, Py_ssize_t n_causes, Py_ssize_t n_profiles, int want,
    Py_ssize_t row,
) noexcept nogil:
    """An event adds minus its cause's predictor; the caller adds the baseline's share."""
    cdef double[PAD] lanes
    cdef vec zero = splat(0.0), loss = zero, cause = load(tiles.cause + row), weight, events
    cdef Py_ssize_t r, k, lane, layer
    for r in range(n_profiles + 1):
        weight = load(state.event_weight + row)
        if r:
            for lane in range(LANES):
                lanes[lane] = state.profiles[tiles.event_period[row + lane] * n_profiles + r - 1]
            weight = weight * load(lanes)
        for k in range(n_causes):
            events = if_less(magnitude(cause - <double>k), splat(0.5), -weight, zero)
            layer = k * (n_profiles + 1) + r
            loss = loss + events * load(state.eta + layer * state.eta_stride + row)
            if want == GRADIENT:
                add_to(state.by_row + layer * state.by_row_stride + row, events)
    return loss
