"""The columns that may be non-zero, and the Hessian over them."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.likelihood.curvature cimport curvature_of
from dsurv._core.likelihood.loss cimport Loss
from dsurv._core.kernels.table cimport (
    CURVATURE, N_WEIGHED, PAD, Band, Series, Tiles, column, columns_of, padded,
)
from dsurv._core.likelihood.sparse cimport SparseDesign
from dsurv._core.common.tasks cimport run_tasks, threads_for

cdef enum:
    BLOCK_ROWS = 504
    FEWEST_ROWS = 56  # in a block; with fewer, the Gram kernel spends its time adding up lanes
    PROJECTION_SIZE = 65536  # doubles: a block's projection stays in the L2 cache
    # Past this many columns, a Gram matrix is kept only while it does not dwarf the data.
    GRAM_COLUMNS = 2500
    MAX_GRAM_COLUMNS = 20000  # where there is no doing without one
    MANY_CAUSES = 6
    GRAM_STRIP = 256  # columns per kernel call, so that Ctrl-C gets a look in between

# Below this share of non-zeros, their products one by one beat a dense kernel.
cdef double SCATTERED_SHARE = 0.15
cdef double WORK_PER_ROUND = 2e9
cdef double LOW_HAZARD = 0.2  # of all causes together; above it they meet too often to be parted


cdef void add_strip(void* working, Py_ssize_t strip) noexcept nogil:
    (<WorkingSet>working).add_strip(strip)


@cython.final
cdef class WorkingSet:
    """Holds the Hessian at a frozen point, with the baseline eliminated.

    With L the factor of the baseline's block, row j of `cross` is inverse(L) times the
    baseline-by-column block, and `gram` is the Schur complement Z'WZ - cross @ cross.T.
    New members cost only their own rows. Without `has_gram` only the diagonal is kept.
    With `keeps_baseline` nothing is eliminated, and the two are the Hessian's own blocks.
    One that `is_rough` is cheaper, as `Sweep` says, and only serves to propose steps.
    """

    def __init__(self, Loss loss, Design design, Basis basis):
        cdef Arena arena = Arena()
        cdef Cells cells = loss.cells
        self.arena, self.cells, self.design, self.basis = arena, cells, design, basis
        self.watch, self.source = design.watch, curvature_of(loss, basis)
        self.is_plain = design.layers == NULL and loss.is_separable
        self.groups = arena.indices(design.n_groups)
        self.starts = arena.indices(design.n_groups + 1)
        self.columns = arena.indices(design.n_columns)
        self.is_member = <char*>arena.allocate(design.n_groups)
        self.diagonal = arena.doubles(design.n_columns)
        self.cross_stride = padded(basis.size)
        self.plan_projection()
        self.is_touched, self.touched = <char*>arena.allocate(basis.size), arena.indices(basis.size)
        self.own_touched = arena.indices(basis.size)
        self.lifted_sums = arena.doubles(design.n_columns)
        self.curvature = arena.doubles(cells.n_rows)
        self.eta = arena.doubles(cells.n_rows * cells.n_layers)
        self.baseline = arena.doubles(cells.n_slots)
        self.layered, self.first_new = design.make_layered(), arena.indices(design.n_layers)
        self.is_scattered = (
            design.is_sparse and self.is_plain
            and design.n_stored < SCATTERED_SHARE * design.n_rows * design.n_columns
        )

    cdef bint rough_pays(self) noexcept nogil:
        cdef double hazard = 0.0  # as the weights sum to one over the cells
        cdef Py_ssize_t slot
        if self.cells.series and self.cells.n_layers > 1:
            return True
        for slot in range(self.cells.n_slots):
            hazard += self.cells.events[slot]
        return self.basis.n_causes >= MANY_CAUSES and hazard < LOW_HAZARD

    cdef int plan_projection(self) except -1:
        """A line for each profile times each basis function, then for each pair of profiles."""
        cdef:
            Band band = self.basis.band
            Py_ssize_t depth = self.cells.depth, m = self.basis.size, step = self.basis.n_causes
            bint skips_first = step == 1  # a single cause has that pair in `curvature`
            Py_ssize_t width = depth * band.width + depth * (depth + 1) // 2 - skips_first
            Py_ssize_t* lines = self.arena.indices(width * self.cells.n_periods)
            double* values = self.arena.doubles(width * self.cells.n_periods)
            Py_ssize_t at = 0, t, a, k
            const double* profile
            double factor
        self.projection = Projection(lines, values, width, 0, m)
        for t in range(self.cells.n_periods):
            profile = self.cells.plain.profiles + t * (depth - 1)
            for a in range(depth):
                factor = profile[a - 1] if a else 1.0
                for k in range(band.width):
                    lines[at] = a * m + (band.first[t] + k) * step
                    values[at] = factor * band.values[t * band.width + k]
                    at += 1
                for k in range(0 if skips_first and not a else a + 1):
                    lines[at] = depth * m + (a * depth + k) * step
                    values[at] = factor * (profile[k - 1] if k else 1.0)
                    at += 1
        return 0

    cdef int lay_out(self, bint is_rough) except -1 nogil:
        """Make room for a block's lines. Without pairs of causes, all share one plane."""
        if self.projected and is_rough == self.is_rough:
            return 0
        cdef Py_ssize_t depth = self.cells.depth, step = self.basis.n_causes
        cdef Py_ssize_t plane = depth * (self.basis.size + depth * step)
        cdef Py_ssize_t n_lines = plane if is_rough else step * plane
        self.is_rough, self.projection.plane = is_rough, 0 if is_rough and step > 1 else plane
        # An odd number of cache lines, so that a tile's lines spread over all the cache's sets.
        self.block_rows = max(padded(PROJECTION_SIZE // n_lines + 1) | PAD, <Py_ssize_t>FEWEST_ROWS)
        self.block_rows = min(self.block_rows, <Py_ssize_t>BLOCK_ROWS, self.cells.n_rows)
        self.projected = self.arena.regrow(self.projected, 0, 0, n_lines, self.block_rows)
        return 0

    cdef double* lines(self, Py_ssize_t layer) noexcept nogil:
        """The block's curvature by row between a layer and the first basis function."""
        cdef Py_ssize_t cause = layer // self.cells.depth, profile = layer % self.cells.depth
        return self.projected + (
            cause * self.projection.plane + profile * self.basis.size
        ) * self.block_rows

    cdef Columns basis_lines(self, Py_ssize_t layer, Py_ssize_t count) noexcept nogil:
        """Those of the `touched` functions, which come a cause after another."""
        cdef Columns lines = columns_of(self.lines(layer), self.block_rows, self.touched, count)
        cdef Py_ssize_t step = self.basis.n_causes, i
        if self.is_rough:
            lines.index, lines.count = self.own_touched, count // step
            for i in range(lines.count):
                self.own_touched[i] = self.touched[i * step + layer // self.cells.depth]
        lines.places = lines.index
        return lines

    cdef double* products(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """The block's curvature by row between layers a and b."""
        cdef Py_ssize_t depth = self.cells.depth
        cdef Py_ssize_t pair = max(a % depth, b % depth) * depth + min(a % depth, b % depth)
        return self.lines(a - a % depth) + (
            depth * self.basis.size + pair * self.basis.n_causes + b // depth
        ) * self.block_rows

    cdef void add(self, Py_ssize_t group) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.design.starts[group], self.design.starts[group + 1]):
            self.columns[self.size] = j
            self.size += 1
        self.is_member[group] = True
        self.groups[self.n_groups] = group
        self.n_groups += 1
        self.starts[self.n_groups] = self.size

    cdef int freeze(self, const double* baseline, const double* eta, bint is_rough) except -1 nogil:
        """Compute the Hessian anew, without the groups whose `is_member` was cleared."""
        cdef Py_ssize_t g, count = self.n_groups
        self.n_groups = self.size = self.n_built = 0
        for g in range(count):
            if self.is_member[self.groups[g]]:
                self.add(self.groups[g])
        memcpy(self.baseline, baseline, self.cells.n_slots * sizeof(double))
        memcpy(self.eta, eta, self.cells.n_rows * self.cells.n_layers * sizeof(double))
        self.source.freeze()
        self.lay_out(is_rough)
        return self.extend(True)

    cdef int reserve(self) except -1 nogil:
        """Make zeroed room for the members that have no Hessian yet."""
        cdef Py_ssize_t fitting = <Py_ssize_t>sqrt(4.0 * self.design.n_stored), i
        cdef Py_ssize_t limit = max(<Py_ssize_t>GRAM_COLUMNS, min(2 * self.cells.n_rows, fitting))
        cdef Py_ssize_t room = min(self.size + self.size // 4 + 24, self.design.n_columns)
        if not self.is_plain:
            limit = MAX_GRAM_COLUMNS  # descent without a Gram matrix knows only the plain model
            if self.size > limit:
                with gil:
                    raise ValueError(
                        f"With causes, a frailty or tv(), at most {limit:,} coefficients can be "
                        "in play at once. Use a stronger penalty, or a larger l1_ratio."
                    )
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
        self.sort()
        cdef Py_ssize_t old = self.n_built, stride = self.gram_stride, begin = 0, i, j
        cdef double* row
        self.source.reserve(old, self.size)
        self.cells.set_baseline(self.baseline)
        self.request = self.cells.request(self.eta, self.cells.n_rows)
        self.request.by_row, self.request.projection = self.curvature, self.projection
        self.request.by_basis, self.request.by_basis_stride = self.projected, self.block_rows
        self.request.is_rough = self.is_rough
        self.plan_series()
        cdef double work = <double>(self.size - old) * self.size * self.cells.n_rows
        self.n_strips = 1
        if self.has_gram and not (self.design.layers or self.design.is_sparse):
            self.n_strips = threads_for(work, self.cells.n_threads)
        while begin < self.cells.n_rows:
            self.add_block(begin, min(begin + self.block_rows, self.cells.n_rows), fresh)
            begin += self.block_rows
        # With threads, Z'WZ comes afterwards, in as many rounds as let Ctrl-C through.
        self.span = self.block_rows * max(
            <Py_ssize_t>(min(WORK_PER_ROUND / (work + 1.0), 2.0) * self.cells.n_rows)
            // self.block_rows, 1
        )
        self.first_row = 0
        while self.n_strips > 1 and self.first_row < self.cells.n_rows:
            self.watch.spend(min(work, WORK_PER_ROUND))
            run_tasks(add_strip, <void*>self, self.n_strips, self.n_strips)
            self.first_row += self.span
        self.cells.finish(CURVATURE)
        if self.request.took_series:
            self.add_series()
        for i in range(old, self.size if self.design.layers else 0):
            for j in range(old, i):  # a pair of layers was taken in one order only
                self.gram[i * stride + j] += self.gram[j * stride + i]
        if self.design.is_sparse and self.design.layers == NULL:
            self.lower()
        self.source.correct(fresh, old, self.size, self.gram, stride, self.cross, self.cross_stride)
        if self.keeps_baseline:
            return 0
        if fresh:
            self.basis.factorize(self.cells.by_period, self.source.among_basis)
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

    cdef void sort(self) noexcept nogil:
        cdef Py_ssize_t i
        self.design.sort(self.columns, self.size, self.layered)
        memcpy(self.first_new, self.layered.starts, self.design.n_layers * sizeof(Py_ssize_t))
        for i in range(self.n_built):
            self.first_new[self.design.layer(self.columns[i])] += 1

    cdef int lower(self) except -1 nogil:
        """Where the new members' rows were summed over lifted columns, take the lifts off."""
        cdef Py_ssize_t m = self.cross_stride, i, j
        cdef double* totals = self.arena.doubles(m)
        cdef double* row
        cdef double lift, centred
        self.basis.project(self.cells.by_period, totals)
        self.total_curvature = 0.0
        for i in range(self.cells.n_periods):
            self.total_curvature += self.cells.by_period[i]
        for i in range(self.n_built, self.size):
            self.lifted_sums[i] = self.design.dot_lifted(self.columns[i], self.curvature)
        for i in range(self.n_built, self.size if self.is_scattered else 0):
            lift, row = self.design.lift(self.columns[i]), self.gram + i * self.gram_stride
            centred = self.lifted_sums[i] - lift * self.total_curvature
            kernels.axpy(-lift, totals, self.cross + i * m, m)
            self.diagonal[i] -= lift * (self.lifted_sums[i] + centred)
            for j in range(i + 1 if self.has_gram else 0):
                row[j] -= lift * self.lifted_sums[j] + centred * self.design.lift(self.columns[j])
        self.arena.release(totals)
        return 0

    cdef Columns members(self, Columns block, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """A range of a block that holds all the members, in their order by layer."""
        if block.index:
            block.index += start
        else:
            block.data += start * block.stride
        block.count, block.places = stop - start, self.layered.places + start
        return block

    cdef int plan_series(self) except -1 nogil:
        """The series can skip the lines, for a pass over the periods for each new column."""
        if not self.request.series:
            return 0
        cdef Py_ssize_t n = self.cells.n_rows, q = self.cells.n_periods, m = self.basis.size
        cdef Py_ssize_t size = self.request.series.size
        # In nanoseconds, roughly: that pass less a column's product with the lines; and the lines.
        cdef double each = size * (q + 0.15 * n) - 0.04 * m * n, lines = 0.1 * size * m * n
        each *= self.size - self.n_built
        lines *= self.cells.n_layers
        if self.source.among_basis or self.is_scattered or each > lines:
            return self.cells.prepare_projection(CURVATURE, self.basis)
        if not self.took_series:
            self.took_series = <char*>self.arena.allocate(n)
            self.moments = self.arena.doubles(
                N_WEIGHED * (q + 1) * size + self.cells.n_slots + self.cross_stride
            )
        memset(self.took_series, 0, n)
        self.request.took_series = self.took_series
        return 0

    cdef int add_series(self) except -1 nogil:
        """Its share of the new members' rows of `cross`."""
        cdef Py_ssize_t n = self.cells.n_rows, q = self.cells.n_slots, count, i, j
        cdef Py_ssize_t size = (self.cells.n_periods + 1) * self.request.series.size
        cdef Py_ssize_t[N_WEIGHED] homes
        cdef double* by_period = self.moments + N_WEIGHED * size
        cdef Columns columns
        for i from self.n_built <= i < self.size by N_WEIGHED:
            count = min(self.size - i, <Py_ssize_t>N_WEIGHED)
            self.watch.spend(4.0 * count * (n * self.request.series.size + size))
            for j in range(count):
                homes[j] = self.design.home(self.columns[i + j])
            self.design.block(homes, count, 0, n, &columns)
            kernels.weigh_terms(&self.cells.tiles, &self.request, columns, n, self.moments)
            for j in range(count):
                memset(by_period, 0, q * sizeof(double))
                kernels.sum_moments(
                    &self.request, CURVATURE, self.design.layer(self.columns[i + j]),
                    self.moments + j * size, by_period,
                )
                self.basis.project(by_period, by_period + q)
                kernels.axpy(
                    1.0, by_period + q, self.cross + (i + j) * self.cross_stride, self.cross_stride
                )
        return 0

    cdef void touch(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Band band = self.basis.band
        cdef Py_ssize_t step = self.basis.n_causes, last = -1, t
        for t in range(first, stop):
            if band.first[t] != last:
                last = band.first[t]
                memset(self.is_touched + last * step, True, band.width * step)

    cdef Py_ssize_t find_touched(self, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
        """List the basis functions whose lines a block's sweep has written to, and count them."""
        cdef const Tiles* tiles = &self.cells.tiles
        cdef const Series* series = self.request.series
        cdef Py_ssize_t first = self.cells.n_periods, stop = 0, count = 0, i
        for i in range(begin // kernels.lanes, end // kernels.lanes):
            if tiles.tile_stop[i] and not (self.request.took_series and self.took_series[i]):
                first, stop = min(first, tiles.tile_first[i]), max(stop, tiles.tile_stop[i])
        self.touch(first, stop)
        for i in range(begin, end if tiles.has_event_cells else begin):
            if self.request.event_weight[i] > 0.0:
                self.touch(tiles.event_period[i], tiles.event_period[i] + 1)
        for i in range(series.n_heavy if series else 0):
            self.touch(series.heavy[i], series.heavy[i] + 1)
        for i in range(self.basis.size):
            self.touched[count] = i
            count, self.is_touched[i] = count + self.is_touched[i], False
        return count

    cdef int add_block(self, Py_ssize_t begin, Py_ssize_t end, bint fresh) except -1 nogil:
        cdef Py_ssize_t rows = end - begin, step = self.basis.n_causes, i, layer
        cdef Py_ssize_t line_size = self.block_rows * sizeof(double)
        self.source.sweep(&self.request, self.eta, begin, end)
        cdef Py_ssize_t count = self.find_touched(begin, end)  # which keeps short spells cheap
        if fresh:
            self.source.add_basis(&self.request, begin, rows, self.basis_lines(0, count))
        if self.is_scattered:
            (<SparseDesign>self.design).add_products(
                self.columns, self.n_built, self.size, begin, rows, self.curvature,
                self.basis_lines(0, count), self.cross, self.cross_stride,
                self.gram if self.has_gram else NULL, self.gram_stride, self.diagonal,
            )
        else:
            self.add_dense(begin, rows, count)
        for layer in range(self.cells.depth if self.is_rough else self.cells.n_layers):
            for i in range(count):
                memset(self.lines(layer) + self.touched[i] * self.block_rows, 0, line_size)
            memset(self.products(layer, 0), 0, (layer % self.cells.depth + 1) * step * line_size)
        cdef double per_cell = (6.0 + self.projection.width) * step * (1 if self.is_rough else step)
        return self.watch.spend(rows * per_cell * self.cells.mean_length)

    cdef int add_dense(self, Py_ssize_t begin, Py_ssize_t rows, Py_ssize_t count) except -1 nogil:
        cdef Columns block
        cdef Py_ssize_t layer, i, stop, line
        self.design.block(self.layered.homes, self.size, begin, rows, &block)
        for layer in range(self.design.n_layers):
            for i from self.first_new[layer] <= i < self.layered.starts[layer + 1] by GRAM_STRIP:
                stop = min(i + GRAM_STRIP, self.layered.starts[layer + 1])
                self.watch.spend(<double>rows * (stop - i) * count)
                kernels.gram(
                    self.members(block, i, stop), self.basis_lines(layer, count), NULL, rows, 1.0,
                    count, self.cross, self.cross_stride,
                )
                if self.n_strips == 1:
                    self.watch.spend(<double>rows * (stop - i) * self.size)
                    self.add_columns(block, begin, rows, layer, i, stop)
                line = self.products(layer, 0) - self.projected if layer else -1
                self.source.add_columns(
                    begin, rows, self.members(block, i, stop),
                    self.projected + line if layer else self.curvature + begin, line,
                )
        return 0

    cdef void add_strip(self, Py_ssize_t strip) noexcept nogil:
        """A strip of the new rows of Z'WZ, as large as the others, over one round's blocks."""
        cdef double old = self.n_built, area = (self.size**2 - old**2) / self.n_strips
        cdef Py_ssize_t start = <Py_ssize_t>(sqrt(old**2 + strip * area) + 0.5), begin
        cdef Py_ssize_t stop = <Py_ssize_t>(sqrt(old**2 + (strip + 1) * area) + 0.5)
        cdef Py_ssize_t end = min(self.first_row + self.span, self.cells.n_rows)
        for begin from self.first_row <= begin < end by self.block_rows:
            self.add_columns(
                columns_of(self.design.values + begin, self.design.stride, self.columns, self.size),
                begin, min(self.block_rows, end - begin), 0, start, stop,
            )

    cdef void add_columns(
        self, Columns block, Py_ssize_t begin, Py_ssize_t rows, Py_ssize_t layer,
        Py_ssize_t start, Py_ssize_t stop,
    ) noexcept nogil:
        """Add a block's share of Z'WZ for a range of new members, which share a layer."""
        cdef Py_ssize_t other, first, last, j
        cdef double[BLOCK_ROWS] weighted
        if not self.has_gram:
            for j in range(start, stop):
                kernels.multiply(column(block, j), self.curvature + begin, weighted, rows)
                self.diagonal[j] += kernels.dot(column(block, j), weighted, rows)
            return
        for other in range(self.design.n_layers):
            first = self.layered.starts[other]
            last = self.first_new[other] if other > layer else self.layered.starts[other + 1]
            if self.is_rough and other // self.cells.depth != layer // self.cells.depth:
                continue
            if last > first:
                kernels.gram(
                    self.members(block, start, stop), self.members(block, first, last),
                    self.products(layer, other) if layer or other or self.basis.n_causes > 1
                    else self.curvature + begin,
                    rows, 1.0, start - first if other == layer else last - first, self.gram,
                    self.gram_stride,
                )
