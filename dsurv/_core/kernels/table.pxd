"""What every build of the kernels offers, and the data it works on.

A "padded" length is a multiple of PAD, so that loops need no scalar tail.
"""

cdef enum:
    PAD = 8
    MAX_CAUSES = 20
    N_POWERS = 8  # the terms of each kind of series
    N_NODES = 24
    N_TIME_NODES = 16
    MAX_TERMS = 512
    N_WEIGHED = 8  # columns whose moments are summed in one pass

cdef enum:
    LOGIT = 0
    CLOGLOG = 1
    PROBIT = 2

cdef enum:  # what a sweep returns
    LOSS = 0
    GRADIENT = 1  # the loss and its first derivative
    CURVATURE = 2  # the second derivative alone
    GRADIENT_ONLY = 3

cdef enum:  # rules that choose a ridge
    LCURVE = 0
    GCV = 1

cdef struct Columns:
    # Column j starts at data + stride * index[j], or data + stride * j without an index.
    const double* data
    Py_ssize_t stride
    const Py_ssize_t* index
    Py_ssize_t count
    const Py_ssize_t* places  # each one's row or column in a Gram matrix; NULL for its own

cdef struct Band:
    # Row t of a banded basis holds `width` values from column first[t] on.
    const Py_ssize_t* first
    const double* values
    Py_ssize_t width

cdef struct Projection:
    # A cell in period t adds its derivative times values[t] to the lines lines[t], `width` of them.
    # The curvature between causes k and l goes k * plane + l lines further on, and k's gradient k.
    Py_ssize_t* lines
    double* values
    Py_ssize_t width
    Py_ssize_t plane
    Py_ssize_t size  # of the basis

cdef struct Layers:
    # A series over several layers of eta: `n_powers` of each of `width` terms. See `Terms`.
    Py_ssize_t count  # or 0 for a series of one layer
    Py_ssize_t n_causes
    Py_ssize_t width
    Py_ssize_t rough_width  # up to which the terms are of the first degree
    Py_ssize_t n_powers
    Py_ssize_t n_pieces
    const Py_ssize_t* starts
    Py_ssize_t* piece_of  # by period
    const double* loadings
    const double* weights
    Py_ssize_t weight_stride
    const double* cubics
    double* tops  # by piece and cause: the highest baseline that is not heavy
    double* factors  # the periods'
    Py_ssize_t* n_heavy_before  # by period

cdef struct Series:
    # A survived cell's loss as a sum of `size` terms, each a factor of its row times one of its
    # period. Arrays hold that many numbers for each of their entries.
    Py_ssize_t size
    double[3 * N_NODES] coefs  # on a row's factors: for LOSS, GRADIENT and CURVATURE
    double* sums[3]  # likewise, of the periods' factors before each period
    Py_ssize_t shortest  # tile for which it beats the plain sweep
    double low  # this and the next bound the eta for which it holds
    double high
    # Powers of the odds, which leave the `heavy` periods to the plain sweep:
    double limit  # on the odds
    double scale
    double* odds  # exp(baseline) / scale, or 0 in a heavy period
    Py_ssize_t* heavy
    Py_ssize_t n_heavy
    # Interpolation in eta:
    double[N_NODES] nodes
    double[N_NODES] node_weights
    # For projections, `sums` weighted by each basis function over the periods where it is not 0:
    Py_ssize_t n_lines
    Py_ssize_t* line_first
    Py_ssize_t* line_stop
    double** line_sums
    Layers layers

cdef struct Tiles:
    # Spells sorted by (first, stop), in tiles of one vector. Each is swept over periods
    # first <= t < stop as if it survived them, and its event is accounted for after that.
    int link
    Py_ssize_t n_causes
    bint has_event_cells  # or else the logit's shortcut accounts for the events
    bint is_expected  # the curvature is Fisher's; no spell then has an event
    double* first
    double* stop
    double* cause
    Py_ssize_t* event_period
    Py_ssize_t* tile_first
    Py_ssize_t* tile_stop
    Py_ssize_t* tile_full  # from its first period up to here, all of a tile's spells are at risk
    double common_weight  # or 0 where the spells' weights differ

cdef struct Sweep:
    # What one sweep reads and writes. A cell's linear predictor is baseline[period] + eta[row],
    # plus each of the period's profiles times the row's entry in a further layer of `eta`.
    # Gradients get those layers too. Each further cause has its own baseline and layers.
    const double* weight
    const double* event_weight
    const double* profiles
    Py_ssize_t n_periods
    Py_ssize_t n_profiles
    Py_ssize_t eta_stride
    Py_ssize_t by_row_stride
    double* baseline
    double* exp_baseline
    double* extremes  # the baseline's least and greatest, or 0
    const double* eta
    double* row_loss  # where to keep each row's loss, or NULL
    double* by_row  # derivatives summed over each row's periods
    double* by_period  # and over each period's rows, one partial sum per lane
    const Series* series  # or NULL
    bint only_heavy  # whether a plain sweep leaves the other periods to a series of layers
    double* moments  # the series' terms, added at each row's stop and taken off at its first period
    # Each row's derivatives projected on functions of time, a line for each.
    Projection projection
    double* by_basis
    Py_ssize_t by_basis_stride
    char* took_series  # by tile, where the series leaves that to `weigh_terms`; or NULL
    # A rough curvature has nothing between causes, and a series of layers to its first order only.
    bint is_rough

cdef struct Triangle:
    double* upper  # U by rows
    double* pivots  # D
    Py_ssize_t size
    Py_ssize_t stride

cdef struct Block:
    # Rows on their way into a factor. Every array holds one entry per lane for each of its own.
    double* rows  # then their solutions
    double* upper  # U above its diagonal, by rows
    double* pivots
    double[PAD] weight

cdef struct Spectra:
    # Every array holds one entry per lane for each of its own. Designs are scaled to norm one.
    double* vectors  # `count` of length `size`: the factor's rows, then d_j v_j
    Py_ssize_t count
    Py_ssize_t size
    double* rows  # a right-hand side, then its solution
    double* gram  # Y'Y's lower triangle by rows, then the reflections and T's diagonal
    double* links  # T's entry before the diagonal, by row
    Py_ssize_t n_values
    double* squares  # d_j^2
    double* energies  # (u_j' dN)^2
    double* kept  # 1 where d_j^2 is above the floor
    double* scratch
    double[PAD] floor
    double[PAD] nulls  # how many of the factor's pivots are rounding
    double[PAD] events  # |dN|^2
    double[PAD] rest  # what least squares leaves of it
    double[PAD] freedom  # the number at risk
    double[PAD] spare  # that less the rank
    double[PAD] lowest  # the search range
    double[PAD] highest
    double[PAD] ridge

cdef struct Kernels:
    Py_ssize_t lanes
    void (*set_baseline)(Sweep*, Py_ssize_t) noexcept nogil
    double (*sweep)(const Tiles*, const Sweep*, int, Py_ssize_t, Py_ssize_t) noexcept nogil
    void (*sum_periods)(const Sweep*, Py_ssize_t, double*) noexcept nogil
    void (*sum_factors)(const Tiles*, const Sweep*) noexcept nogil
    void (*sum_lines)(const Series*, int, Band, Py_ssize_t) noexcept nogil
    void (*sum_moments)(const Sweep*, int, Py_ssize_t, double*, double*) noexcept nogil
    void (*weigh_terms)(const Tiles*, const Sweep*, Columns, Py_ssize_t, double*) noexcept nogil
    double (*dot)(const double*, const double*, Py_ssize_t) noexcept nogil
    void (*axpy)(double, const double*, double*, Py_ssize_t) noexcept nogil
    void (*multiply)(const double*, const double*, double*, Py_ssize_t) noexcept nogil
    void (*add_product)(double, const double*, const double*, double*, Py_ssize_t) noexcept nogil
    void (*chances)(int, bint, const double*, double*, Py_ssize_t) noexcept nogil
    void (*exponentiate)(double*, Py_ssize_t) noexcept nogil
    double (*track)(const double*, double*, const double*, Py_ssize_t) noexcept nogil
    void (*dots)(Columns, const double*, Py_ssize_t, double*) noexcept nogil
    void (*combine)(Columns, const double*, Py_ssize_t, double*) noexcept nogil
    void (*gram)(
        Columns, Columns, const double*, Py_ssize_t, double, Py_ssize_t, double*, Py_ssize_t
    ) noexcept nogil
    void (*forward)(const double*, Py_ssize_t, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
    void (*backward)(const double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
    double (*standardize)(double*, const double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
    void (*absorb)(const Triangle*, double*, double, double*) noexcept nogil
    void (*solve_rows)(const Triangle*, double*) noexcept nogil
    void (*solve_upper)(const Triangle*, double*) noexcept nogil
    bint (*absorb_block)(const Triangle*, const Block*) noexcept nogil
    void (*solve_block)(Py_ssize_t, const Block*) noexcept nogil
    void (*take_factor)(const Triangle*, const Block*, Py_ssize_t) noexcept nogil
    bint (*rotate)(const Spectra*, Py_ssize_t) noexcept nogil
    void (*project_events)(Spectra*) noexcept nogil
    void (*choose_ridge)(Spectra*, int) noexcept nogil
    void (*trace_curves)(const Spectra*, double*) noexcept nogil
    void (*solve_rotated)(const Spectra*) noexcept nogil
    void (*form_gram)(const Spectra*) noexcept nogil
    void (*reflect)(const Spectra*, Py_ssize_t) noexcept nogil
    bint (*find_spectrum)(Spectra*) noexcept nogil
    void (*solve_tridiagonal)(const Spectra*) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t length) noexcept nogil:
    return (length + PAD - 1) & -PAD


cdef inline Columns columns_of(
    const double* data, Py_ssize_t stride, const Py_ssize_t* index, Py_ssize_t count
) noexcept nogil:
    cdef Columns columns
    columns.data = data
    columns.stride = stride
    columns.index = index
    columns.count = count
    columns.places = NULL
    return columns


cdef inline const double* column(Columns columns, Py_ssize_t j) noexcept nogil:
    """Column j; the last one stands in for any past it, so that blocks need no remainder."""
    j = min(j, columns.count - 1)
    return columns.data + columns.stride * (columns.index[j] if columns.index else j)
