"""The columns that may be non-zero, and the Hessian over them."""

cimport cython
from libc.string cimport memcpy, memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport CURVATURE, PAD, Band, columns_of, padded

cdef enum:
    BLOCK_ROWS = 512
    PROJECTION_SIZE = 65536  # doubles: a block's projection stays in the L2 cache
    # Past this many columns, and past twice the rows, a Gram matrix would dwarf the data.
    GRAM_COLUMNS = 2500
    GRAM_STRIP = 256  # columns per kernel call, so that Ctrl-C gets a look in between


@cython.final
cdef class WorkingSet:
    """Holds the Hessian at a frozen point, with the baseline eliminated.

    With L the factor of the baseline's block, row j of `cross` is inverse(L) times the
    baseline-by-column block, and `gram` is the Schur complement Z'WZ - cross @ cross.T.
    New members cost only their own rows. Without `has_gram` only the diagonal is kept.
    """

    def __init__(self, Cells cells, Design design, Basis basis):
        cdef Arena arena = Arena()
        self.arena, self.cells, self.design, self.basis = arena, cells, design, basis
        self.watch = design.watch
        self.groups = arena.indices(design.n_groups)
        self.starts = arena.indices(design.n_groups + 1)
        self.columns = arena.indices(design.n_columns)
        self.is_member = <char*>arena.allocate(design.n_groups)
        self.diagonal = arena.doubles(design.n_columns)
        self.cross_stride = padded(basis.size)
        self.block_rows = padded(PROJECTION_SIZE // (basis.size + 1) + 1)
        self.block_rows = min(self.block_rows, <Py_ssize_t>BLOCK_ROWS, cells.n_rows)
        self.projected = arena.doubles(basis.size * self.block_rows)
        self.weighted = arena.doubles(self.block_rows)
        self.curvature = arena.doubles(cells.n_rows)
        self.offset = arena.doubles(cells.n_rows)
        self.baseline = arena.doubles(cells.n_periods)

    cdef void add(self, Py_ssize_t group) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.design.starts[group], self.design.starts[group + 1]):
            self.columns[self.size] = j
            self.size += 1
        self.is_member[group] = True
        self.groups[self.n_groups] = group
        self.n_groups += 1
        self.starts[self.n_groups] = self.size

    cdef int freeze(self, const double* baseline, const double* offset) except -1 nogil:
        """Compute the Hessian anew, without the groups whose `is_member` was cleared."""
        cdef Py_ssize_t g, count = self.n_groups
        self.n_groups = self.size = self.n_built = 0
        for g in range(count):
            if self.is_member[self.groups[g]]:
                self.add(self.groups[g])
        memcpy(self.baseline, baseline, self.cells.n_periods * sizeof(double))
        memcpy(self.offset, offset, self.cells.n_rows * sizeof(double))
        return self.extend(True)

    cdef int reserve(self) except -1 nogil:
        """Make zeroed room for the members that have no Hessian yet."""
        cdef Py_ssize_t limit = max(<Py_ssize_t>GRAM_COLUMNS, 2 * self.cells.n_rows), i
        cdef Py_ssize_t room = min(self.size + self.size // 2 + 24, self.design.n_columns)
        if self.has_gram != (self.size <= limit):
            self.has_gram = not self.has_gram
            self.n_built = 0
        if self.size > self.capacity:
            self.cross = self.arena.regrow(
                self.cross, self.n_built, self.cross_stride, room, self.cross_stride
            )
            self.capacity = room
        if self.has_gram and self.size > self.gram_stride:
            room = padded(min(room, limit)) | PAD
            self.gram = self.arena.regrow(self.gram, self.n_built, self.gram_stride, room, room)
            self.gram_stride = room
        for i in range(self.n_built, self.size):
            self.diagonal[i] = 0.0
            memset(self.cross + i * self.cross_stride, 0, self.cross_stride * sizeof(double))
            if self.has_gram:
                memset(self.gram + i * self.gram_stride, 0, padded(self.size) * sizeof(double))
        return 0

    cdef int extend(self, bint fresh) except -1 nogil:
        """Add the new members' rows. The sweep is repeated, as its cells are too many to keep."""
        if self.n_built == self.size and not fresh:
            return 0
        self.reserve()
        cdef Py_ssize_t old = self.n_built, stride = self.gram_stride, begin = 0, i, j
        cdef double* residual = self.cells.state.by_row
        cdef double* row
        self.cells.set_baseline(self.baseline)
        self.cells.state.offset, self.cells.state.by_row = self.offset, self.curvature
        self.cells.state.band = self.basis.band
        self.cells.state.by_basis = self.projected
        self.cells.state.by_basis_stride = self.block_rows
        while begin < self.cells.n_rows:
            self.add_block(begin, min(begin + self.block_rows, self.cells.n_rows))
            begin += self.block_rows
        self.cells.state.by_row = residual
        self.cells.finish(CURVATURE)
        if fresh:
            self.basis.factorize(self.cells.by_period)
        for i in range(old, self.size):
            row = self.cross + i * self.cross_stride
            self.basis.forward(row)
            if not self.has_gram:
                self.diagonal[i] = max(
                    self.diagonal[i] - kernels.dot(row, row, self.cross_stride), 0.0
                )
        if self.has_gram:
            kernels.gram(
                columns_of(
                    self.cross + old * self.cross_stride, self.cross_stride, NULL, self.size - old
                ),
                columns_of(self.cross, self.cross_stride, NULL, self.size),
                NULL, self.cross_stride, -1.0, old, self.gram + old * stride, stride,
            )
            for i in range(old, self.size):
                self.diagonal[i] = self.gram[i * stride + i] = max(self.gram[i * stride + i], 0.0)
                for j in range(i):
                    self.gram[j * stride + i] = self.gram[i * stride + j]
        self.n_built = self.size
        return 0

    cdef int add_block(self, Py_ssize_t begin, Py_ssize_t end) except -1 nogil:
        cdef:
            Band band = self.basis.band
            Py_ssize_t rows = end - begin, old = self.n_built, i, count
            Py_ssize_t first = self.cells.n_periods, last = -1, low, high
            const double* x
        for i in range(begin // kernels.lanes, end // kernels.lanes):
            if self.cells.tiles.tile_stop[i]:
                first = min(first, self.cells.tiles.tile_first[i])
                last = max(last, self.cells.tiles.tile_stop[i] - 1)
        for i in range(begin, end if self.cells.has_event_cells else begin):
            if self.cells.tiles.event_weight[i] > 0.0:
                first = min(first, self.cells.tiles.event_period[i])
                last = max(last, self.cells.tiles.event_period[i])
        self.cells.sweep(CURVATURE, begin, end)
        if first > last:
            return 0
        # Only these basis functions are touched, which keeps short spells cheap.
        low, high = band.first[first], band.first[last] + band.width
        kernels.gram(
            self.design.block(begin, self.columns + old, self.size - old),
            columns_of(self.projected + low * self.block_rows, self.block_rows, NULL, high - low),
            NULL, rows, 1.0, high - low, self.cross + old * self.cross_stride + low,
            self.cross_stride,
        )
        memset(
            self.projected + low * self.block_rows, 0,
            (high - low) * self.block_rows * sizeof(double),
        )
        self.watch.spend(rows * (10.0 * (last - first) + (self.size - old) * (high - low)))
        for i in range(old, old if self.has_gram else self.size):
            x = self.design.column(self.columns[i]) + begin
            kernels.multiply(x, self.curvature + begin, self.weighted, rows)
            self.diagonal[i] += kernels.dot(x, self.weighted, rows)
        for i from old <= i < (self.size if self.has_gram else old) by GRAM_STRIP:
            count = min(<Py_ssize_t>GRAM_STRIP, self.size - i)
            self.watch.spend(<double>rows * count * (i + count))
            kernels.gram(
                self.design.block(begin, self.columns + i, count),
                self.design.block(begin, self.columns, i + count),
                self.curvature + begin, rows, 1.0, i, self.gram + i * self.gram_stride,
                self.gram_stride,
            )
        return 0
