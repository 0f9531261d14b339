# The series of series.pxi where eta has layers, for causes or for tv(). `Terms` in
# likelihood/expansions.py has the formula. Its derivative in a layer multiplies each term by the
# layer's loading. These add to a plain sweep of the heavy periods and the events.

cdef double LEAST_EXPONENT = -69.0  # powers of its exp stay normal numbers, which are quick
# On the Bernstein ellipse of radius 6, Chebyshev's polynomials reach these. While a row's cubic
# stays below the last there, 16 nodes give its exp to 1e-9 at worst (Trefethen 2013, theorem 8.2).
cdef double[4] ON_ELLIPSE = [0.0, 3.1, 18.1, 108.1]
cdef double WILDEST = 6.4


cdef inline const double* loadings_of(
    const Layers* layers, Py_ssize_t piece, Py_ssize_t layer
) noexcept nogil:
    return layers.loadings + (piece * layers.count + layer) * layers.width


cdef inline const Py_ssize_t* heavy_only(
    const Sweep* state, Py_ssize_t* start, Py_ssize_t* end
) noexcept nogil:
    """Where the sweep is of the heavy periods alone: their list, and the range as places in it."""
    if not state.only_heavy:
        return NULL
    start[0] = state.series.layers.n_heavy_before[start[0]]
    end[0] = state.series.layers.n_heavy_before[end[0]]
    return state.series.heavy


cdef void sum_layer_factors(const Tiles* tiles, const Sweep* state) noexcept nogil:
    """Fill `factors` and `sums`, with each cause's baseline taken from its top in the piece."""
    cdef:
        const Series* series = state.series
        const Layers* layers = &series.layers
        Py_ssize_t depth = state.n_profiles + 1, q = state.n_periods, piece, t, c, j, at
        double* tops
        vec base, value
    for piece in range(layers.n_pieces):
        tops = layers.tops + piece * tiles.n_causes
        for c in range(tiles.n_causes):
            tops[c] = -SPLIT_RANGE
            for t in range(layers.starts[piece], layers.starts[piece + 1]):
                if layers.n_heavy_before[t + 1] == layers.n_heavy_before[t]:
                    tops[c] = max(tops[c], state.baseline[c * q + t])
        for t in range(layers.starts[piece], layers.starts[piece + 1]):
            for j from 0 <= j < layers.width by LANES:
                base = value = splat(0.0)
                for c in range(tiles.n_causes):
                    base = base + load(loadings_of(layers, piece, c * depth) + j) * (
                        state.baseline[c * q + t] - tops[c]
                    )
                base = exp_in_range(smaller(larger(base, splat(LEAST_EXPONENT)), splat(0.0)))
                if layers.n_heavy_before[t + 1] == layers.n_heavy_before[t]:
                    value = load(layers.weights + t * layers.weight_stride + j)
                for at from t * series.size + j <= at < (t + 1) * series.size by layers.width:
                    value = value * base
                    store(layers.factors + at, value)
                    carry(series.sums[LOSS] + at, series.size, value)


cdef bint layers_hold(const Tiles* tiles, const Sweep* state, Py_ssize_t row) noexcept nogil:
    """Whether the tile's odds are small, and its effects smooth, wherever it is at risk."""
    cdef:
        const Layers* layers = &state.series.layers
        Py_ssize_t first = tiles.tile_first[row // LANES], stop = tiles.tile_stop[row // LANES]
        Py_ssize_t depth = state.n_profiles + 1, piece, r, c, d
        const double* etas
        vec odds, top, wildness, value
    if stop - first < state.series.shortest:
        return False
    for piece in range(layers.piece_of[first], layers.piece_of[stop - 1] + 1):
        odds = splat(0.0)
        for c in range(tiles.n_causes):
            etas = state.eta + c * depth * state.eta_stride + row
            top, wildness = load(etas) + layers.tops[piece * tiles.n_causes + c], splat(0.0)
            for d in range(4 if depth > 1 else 0):
                value = splat(0.0)
                for r in range(1, depth):
                    value = value + load(etas + r * state.eta_stride) * (
                        layers.cubics[(piece * 4 + d) * depth + r]
                    )
                top = top + (magnitude(value) if d else value)
                wildness = wildness + magnitude(value) * ON_ELLIPSE[d]
            odds = odds + exp_clamped(top)
            if not max_lanes(larger(odds - state.series.limit, wildness - WILDEST)) <= 0.0:
                return False
    return True


cdef inline Py_ssize_t width_used(const Sweep* state) noexcept nogil:
    return state.series.layers.rough_width if state.is_rough else state.series.layers.width


cdef inline Py_ssize_t terms_used(const Sweep* state, Py_ssize_t width) noexcept nogil:
    return width if state.is_rough else state.series.size


cdef inline void row_bases(
    const Sweep* state, Py_ssize_t n_causes, Py_ssize_t width, Py_ssize_t row, Py_ssize_t piece,
    double* bases,
) noexcept nogil:
    """The row's factors at the first power."""
    cdef const Layers* layers = &state.series.layers
    cdef Py_ssize_t cause = 0, layer, j
    cdef double eta
    cdef vec term
    for layer in range(layers.count):
        eta = state.eta[layer * state.eta_stride + row]
        if layer == cause * (state.n_profiles + 1):
            eta += layers.tops[piece * n_causes + cause]
            cause += 1
        for j from 0 <= j < width by LANES:
            term = load(loadings_of(layers, piece, layer) + j) * eta
            store(bases + j, term + load(bases + j) if layer else term)
    for j from 0 <= j < width by LANES:
        store(bases + j, exp_in_range(larger(load(bases + j), splat(LEAST_EXPONENT))))


cdef inline double weighed(
    const double* values, const double* loadings, Py_ssize_t width
) noexcept nogil:
    cdef vec total = splat(0.0)
    cdef Py_ssize_t j
    for j from 0 <= j < width by LANES:
        total = total + load(values + j) * load(loadings + j)
    return sum_lanes(total)


cdef inline void add_lines(
    const Sweep* state, Py_ssize_t n_causes, Py_ssize_t width, const double* loadings,
    const double* totals, bint of_pairs, double* lines,
) noexcept nogil:
    """Add a row's curvature, from its sums by term, where `Projection` has it.

    That is between each layer and one basis function, or else between the pairs of layers.
    """
    cdef:
        Py_ssize_t whole = state.series.layers.width, depth = state.n_profiles + 1
        Py_ssize_t step = depth * n_causes if of_pairs else state.projection.size
        Py_ssize_t k, r, other, s, j, at
        double[MAX_TERMS] scaled
        const double* own
    for k in range(n_causes):
        for r in range(of_pairs and n_causes == 1, depth):
            own, at = loadings + (k * depth + r) * whole, k * state.projection.plane + r * step
            for j from 0 <= j < width by LANES:
                store(scaled + j, load(totals + j) * load(own + j))
            for other in range(k * state.is_rough, k + 1 if state.is_rough else n_causes):
                for s in range(r + 1 if of_pairs else 1):
                    lines[(at + s * n_causes + other) * state.by_basis_stride] += weighed(
                        scaled, loadings + (other * depth + s) * whole, width
                    )


cdef inline void project_row(
    const Sweep* state, Py_ssize_t n_causes, Py_ssize_t width, int want, const double* loadings,
    const double* terms, Py_ssize_t first, Py_ssize_t stop, double* by_basis,
) noexcept nogil:
    cdef:
        const Series* series = state.series
        Py_ssize_t size = series.size, line, low, high, j, at
        double[MAX_TERMS] totals
        const double* sums
        double* lines
        vec total
    for line in range(series.n_lines):
        low, high = max(series.line_first[line], first), min(series.line_stop[line], stop)
        if low >= high:
            continue
        sums = series.line_sums[line] + (low - series.line_first[line]) * size
        for j from 0 <= j < width by LANES:
            total = splat(0.0)
            for at from j <= at < terms_used(state, width) by width:
                total = total + load(terms + at) * (
                    load(sums + (high - low) * size + at) - load(sums + at)
                )
            store(totals + j, total)
        lines = by_basis + line * n_causes * state.by_basis_stride
        if want == CURVATURE:
            add_lines(state, n_causes, width, loadings, totals, False, lines)
        for j in range(0 if want == CURVATURE else n_causes):
            lines[j * state.by_basis_stride] += weighed(
                totals, loadings + j * (state.n_profiles + 1) * series.layers.width, width
            )


cdef inline double sweep_piece(
    const Sweep* state, Py_ssize_t n_causes, Py_ssize_t width, int want, Py_ssize_t row,
    Py_ssize_t piece, Py_ssize_t first, Py_ssize_t stop, double* by_basis,
) noexcept nogil:
    """One row's periods in a piece. Returns its weighted loss there."""
    cdef:
        const Series* series = state.series
        const Layers* layers = &series.layers
        Py_ssize_t size = series.size, layer, j, k, at
        const double* loadings = loadings_of(layers, piece, 0)
        int order = CURVATURE if want == CURVATURE else GRADIENT
        const double* coefs = series.coefs + order * N_POWERS
        const double* at_first = series.sums[LOSS] + first * size
        const double* at_stop = series.sums[LOSS] + stop * size
        bint has_loss = want == LOSS or want == GRADIENT
        bint projects = want != LOSS and by_basis != NULL and state.took_series == NULL
        double[MAX_TERMS] terms, totals
        double weight = state.weight[row]
        vec loss = splat(0.0), base, power, change, term, total
    row_bases(state, n_causes, width, row, piece, totals)
    for j from 0 <= j < width by LANES:
        base, power, total = load(totals + j), splat(weight), splat(0.0)
        for k in range(1 if n_causes > 1 or state.is_rough else layers.n_powers):
            at, power = k * width + j, power * base
            change = load(at_stop + at) - load(at_first + at)
            if has_loss:
                loss = loss + power * series.coefs[k] * change
            if want != LOSS:
                term = power * coefs[k]
                total = total + term * change
                add_to(state.moments + stop * size + at, term)
                if first > layers.starts[piece]:
                    add_to(state.moments + first * size + at, -term)
                if projects:
                    store(terms + at, term)
        store(totals + j, total)
    if want == CURVATURE and n_causes == 1:
        state.by_row[row] += weighed(totals, loadings, width)
    if want == CURVATURE and by_basis:
        at = (state.n_profiles + 1) * state.projection.size * state.by_basis_stride
        add_lines(state, n_causes, width, loadings, totals, True, by_basis + at)
    for layer in range(layers.count if want == GRADIENT or want == GRADIENT_ONLY else 0):
        state.by_row[layer * state.by_row_stride + row] += weighed(
            totals, loadings + layer * layers.width, width
        )
    if projects:
        project_row(state, n_causes, width, want, loadings, terms, first, stop, by_basis)
    return sum_lanes(loss)


cdef inline double sweep_layers(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t begin, double* by_basis
) noexcept nogil:
    """Add the tile's periods that are not heavy, and return their weighted loss."""
    cdef const Layers* layers = &state.series.layers
    cdef Py_ssize_t row, piece, first, stop, low, high
    cdef double total = 0.0, loss
    cdef double* lines
    for row in range(begin, begin + LANES):
        first, stop, loss = <Py_ssize_t>tiles.first[row], <Py_ssize_t>tiles.stop[row], 0.0
        if first >= stop:
            continue
        lines = by_basis + (row - begin) if by_basis else NULL
        for piece in range(layers.piece_of[first], layers.piece_of[stop - 1] + 1):
            low, high = max(first, layers.starts[piece]), min(stop, layers.starts[piece + 1])
            if tiles.n_causes == 1:  # the constants let the compiler unroll
                loss += sweep_piece(state, 1, N_TIME_NODES, want, row, piece, low, high, lines)
            else:
                loss += sweep_piece(
                    state, tiles.n_causes, width_used(state), want, row, piece, low, high, lines
                )
        if want == LOSS and state.row_loss:
            state.row_loss[row] += loss
        total += loss
    return total


cdef double sweep_by_layers(
    const Tiles* tiles, const Sweep* state, int want, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef Sweep rest = state[0]
    cdef double loss = 0.0
    cdef Py_ssize_t row
    for row from begin <= row < end by LANES:
        rest.by_basis = state.by_basis + (row - begin) if state.by_basis else NULL
        rest.only_heavy = layers_hold(tiles, state, row)
        loss += sweep_plainly(tiles, &rest, want, row, row + LANES)
        if not rest.only_heavy:
            continue
        if state.took_series:
            state.took_series[row // LANES] = True
        if want == LOSS:
            loss += sweep_layers(tiles, state, LOSS, row, NULL)
        elif want == CURVATURE:
            loss += sweep_layers(tiles, state, CURVATURE, row, rest.by_basis)
        else:
            loss += sweep_layers(tiles, state, GRADIENT, row, rest.by_basis)
    return loss


cdef void weigh_layers(
    const Tiles* tiles, const Sweep* state, Py_ssize_t row, const double* x, Py_ssize_t count,
    double* moments,
) noexcept nogil:
    """One row's part of `weigh_terms`."""
    cdef:
        const Series* series = state.series
        const Layers* layers = &series.layers
        Py_ssize_t first = <Py_ssize_t>tiles.first[row], stop = <Py_ssize_t>tiles.stop[row]
        Py_ssize_t size = series.size, length = (state.n_periods + 1) * size
        Py_ssize_t width = width_used(state), piece, low, high, j, k, c
        double[MAX_TERMS] bases
        vec power, term
    if first >= stop:
        return
    for piece in range(layers.piece_of[first], layers.piece_of[stop - 1] + 1):
        low = size * first if first > layers.starts[piece] else 0
        high = size * min(stop, layers.starts[piece + 1])
        row_bases(state, layers.n_causes, width, row, piece, bases)
        for j from 0 <= j < width by LANES:
            power = splat(state.weight[row])
            for k in range(1 if state.is_rough else layers.n_powers):
                power = power * load(bases + j)
                term = power * series.coefs[CURVATURE * N_POWERS + k]
                for c in range(count):
                    add_term(moments + c * length + k * width + j, low, high, term * x[c])


cdef void sum_layer_moments(
    const Sweep* state, int want, Py_ssize_t layer, double* moments, double* by_period
) noexcept nogil:
    cdef:
        const Layers* layers = &state.series.layers
        Py_ssize_t size = state.series.size, width = width_used(state), n_causes = layers.n_causes
        Py_ssize_t used = terms_used(state, width), q = state.n_periods, piece, t, j, k, other, at
        Py_ssize_t depth = state.n_profiles + 1
        const double* own
        double[MAX_TERMS] running, totals, scaled
        vec total, value, zero = splat(0.0)
    for piece in range(layers.n_pieces):
        memset(running, 0, size * sizeof(double))
        for t in range(layers.starts[piece + 1] - 1, layers.starts[piece] - 1, -1):
            for j from 0 <= j < width by LANES:
                total = zero
                for at from j <= at < used by width:
                    value = load(running + at) + load(moments + (t + 1) * size + at)
                    store(running + at, value)
                    store(moments + (t + 1) * size + at, zero)
                    total = total + value * load(layers.factors + t * size + at)
                if layer >= 0:
                    total = total * load(loadings_of(layers, piece, layer) + j)
                store(totals + j, total)
            for k in range(n_causes):
                own = loadings_of(layers, piece, k * depth)
                if layer >= 0 or want != CURVATURE:
                    if not state.is_rough or k == layer // depth:
                        by_period[k * q + t] += weighed(totals, own, width)
                    continue
                multiply(totals, own, scaled, width)
                for other in range(k * state.is_rough, k + 1 if state.is_rough else n_causes):
                    by_period[(k * n_causes + other) * q + t] += weighed(
                        scaled, loadings_of(layers, piece, other * depth), width
                    )
