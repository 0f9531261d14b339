"""The one working copy of X: rows in sweep order, columns centred and orthonormal by group."""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD, columns_of, padded
from dsurv._core.runtime cimport doubles_of, indices_of
from dsurv._core.tasks cimport run_tasks, threads_for

import numpy as np

cnp.import_array()

# A column that keeps less of its length than this beside its group's others adds nothing.
cdef double DEPENDENT = 1e-6
cdef Py_ssize_t STRIP_SIZE = 32768  # doubles

cdef struct Source:
    const char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    bint is_single

cdef struct Copy:
    # Strips of `width` columns, from column `first` up to `stop`.
    Source source
    const Py_ssize_t* fitted
    Py_ssize_t n_fitted
    const Py_ssize_t* held
    Py_ssize_t n_held
    const Py_ssize_t* order
    Slab slab
    double* centre
    double* scale
    Py_ssize_t first
    Py_ssize_t stop
    Py_ssize_t width

cdef struct Dots:
    Columns columns
    const double* x
    Py_ssize_t rows
    double* out
    Py_ssize_t width


cdef void gather(
    Source source, const Py_ssize_t* rows, Py_ssize_t n, const Py_ssize_t* columns,
    Py_ssize_t p, double* out, Py_ssize_t stride,
) noexcept nogil:
    """out[j, i] = X[rows[i], columns[j]]; the last row repeats as padding."""
    cdef Py_ssize_t[PAD] offsets
    cdef Py_ssize_t begin, i, j, band
    cdef const char* column
    # Few columns at a time where they are contiguous, so that they stay in the cache.
    cdef Py_ssize_t width = 4 if llabs(source.row_stride) < llabs(source.column_stride) else 256
    for band from 0 <= band < p by width:
        for begin from 0 <= begin < n by PAD:
            for i in range(PAD):
                offsets[i] = source.row_stride * rows[min(begin + i, n - 1)]
            for j in range(band, min(band + width, p)):
                column = source.data + source.column_stride * columns[j]
                for i in range(PAD):
                    if source.is_single:
                        out[j * stride + begin + i] = (<const float*>(column + offsets[i]))[0]
                    else:
                        out[j * stride + begin + i] = (<const double*>(column + offsets[i]))[0]


cdef void copy_strip(void* context, Py_ssize_t strip) noexcept nogil:
    cdef Copy* job = <Copy*>context
    cdef Py_ssize_t first = job.first + strip * job.width, count = min(job.width, job.stop - first)
    cdef Slab slab = job.slab
    slab.values += first * slab.stride
    gather(job.source, job.fitted, job.n_fitted, job.order + first, count, slab.values, slab.stride)
    gather(
        job.source, job.held, job.n_held, job.order + first, count, slab.values + slab.n_rows,
        slab.stride,
    )
    standardize(slab, count, job.centre + first, job.scale + first)


cdef void standardize(Slab slab, Py_ssize_t count, double* centre, double* scale) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        scale[j] = kernels.standardize(
            slab.values + j * slab.stride, slab.weight, slab.n_rows, slab.n_all_rows, centre + j
        )


cdef void dot_strip(void* context, Py_ssize_t strip) noexcept nogil:
    cdef Dots* job = <Dots*>context
    cdef Columns columns = job.columns
    columns.index += strip * job.width
    columns.count = min(job.width, columns.count - strip * job.width)
    kernels.dots(columns, job.x, job.rows, job.out + strip * job.width)


cdef class Design:
    """Rows `rows` of X, standardised under `weight`, followed by the rows `held_out`.

    Column j is X's column order[j], and group g owns columns starts[g] to starts[g + 1].
    With `rotate` a group is orthonormalised; without, its columns share one scale, which
    keeps a penalty on their raw coefficients round. With `layers`, column j adds to the sweep's
    offsets in layer layers[j], and is made orthogonal only to its group's others there.
    """

    def __init__(
        self, X, rows, weight, held_out, order, starts, bint rotate, Watch watch,
        layers=None, Py_ssize_t n_threads=1,
    ):
        cdef:
            Py_ssize_t n = len(rows), n_held = len(held_out), p = len(order), i, g, size
            const double* weights = doubles_of(weight, n)
            Arena arena = Arena()
            double total = 0.0
        self.n_columns, self.n_groups, self.n_rows = p, len(starts) - 1, padded(n)
        self.n_all_rows = self.n_rows + padded(n_held)
        self.arena, self.arrays, self.watch = arena, [order, starts], watch
        self.n_threads = n_threads
        self.set_layers(layers)
        self.order, self.starts = indices_of(order, p), indices_of(starts, self.n_groups + 1)
        self.stored_starts, self.n_stored_groups = self.starts, self.n_groups
        self.weight = arena.doubles(self.n_rows)
        self.centre, self.scale = arena.doubles(p), arena.doubles(p)
        self.rank = arena.indices(self.n_groups)
        self.rotation_starts = arena.indices(self.n_groups + 1)
        for g in range(self.n_groups):
            size = self.starts[g + 1] - self.starts[g]
            self.rotation_starts[g + 1] = self.rotation_starts[g] + size * size
        self.rotation = arena.doubles(self.rotation_starts[self.n_groups])
        for i in range(n):
            total += weights[i]
        for i in range(n):
            self.weight[i] = weights[i] / total
        self.store(X, rows, held_out, rotate)

    cdef int store(self, X, rows, held_out, bint rotate) except -1:
        cdef:
            cnp.ndarray matrix = <cnp.ndarray?>X
            Py_ssize_t n = len(rows), n_held = len(held_out), p = self.n_columns, g
            const Py_ssize_t* fitted = indices_of(rows, n)
            const Py_ssize_t* held = indices_of(held_out, n_held)
            double* scratch = self.arena.doubles(self.n_rows + p if p > self.n_groups else 0)
            Source source
        source.is_single = cnp.PyArray_TYPE(matrix) == cnp.NPY_FLOAT
        if not (source.is_single or cnp.PyArray_TYPE(matrix) == cnp.NPY_DOUBLE) or matrix.ndim != 2:
            raise TypeError("The core needs X as a matrix of float32 or float64.")
        source.data = <const char*>cnp.PyArray_DATA(matrix)
        source.row_stride, source.column_stride = matrix.strides[0], matrix.strides[1]
        self.stride = self.n_all_rows | PAD  # an odd number of cache lines spreads over all sets
        self.n_stored = <double>p * self.n_rows
        storage = np.empty(p * self.stride + PAD)  # NumPy asks for huge pages
        self.arrays.append(storage)
        self.values = doubles_of(storage, p * self.stride + PAD)
        self.values += -(<size_t>self.values // sizeof(double)) % PAD
        cdef Slab slab = Slab(self.values, self.stride, self.weight, self.n_rows, self.n_all_rows)
        cdef Py_ssize_t n_threads = threads_for(50.0 * self.n_stored, self.n_threads)
        # A strip stays in the cache until it is standardised, unless rows are too long for that.
        cdef Py_ssize_t width = max(STRIP_SIZE // self.stride, min(32, p // n_threads + 1))
        cdef Copy job
        job.source, job.order, job.slab, job.width, job.stop = source, self.order, slab, width, 0
        job.fitted, job.n_fitted, job.held, job.n_held = fitted, n, held, n_held
        job.centre, job.scale = self.centre, self.scale
        with nogil:
            while job.stop < p:
                job.first, job.stop = job.stop, min(job.stop + 4 * n_threads * job.width, p)
                self.watch.spend(50.0 * self.stride * (job.stop - job.first))
                run_tasks(copy_strip, &job, (job.stop - job.first - 1) // job.width + 1, n_threads)
            for g in range(self.n_groups):
                slab.values = self.values + self.starts[g] * self.stride
                self.tie(g, slab, rotate, scratch)
        self.arena.release(scratch)
        return 0

    def repeat(self, order, starts, layers, homes):
        """Become a design for several causes, without copying a column.

        Group g must repeat the present group g % n_groups, for one cause or for each in turn.
        """
        cdef Py_ssize_t p = len(order), n_groups = len(starts) - 1, g, own
        cdef Py_ssize_t* rank = self.arena.indices(n_groups)
        self.arrays += [order, starts, homes]
        self.order, self.starts = indices_of(order, p), indices_of(starts, n_groups + 1)
        for g in range(n_groups):
            own = g % self.n_stored_groups
            rank[g] = self.rank[own] * (self.starts[g + 1] - self.starts[g]) // (
                self.stored_starts[own + 1] - self.stored_starts[own]
            )
        self.n_stored *= p / max(<double>self.n_columns, 1.0)
        self.n_columns, self.n_groups, self.rank = p, n_groups, rank
        self.homes = indices_of(homes, p)
        self.set_layers(layers)

    cdef int set_layers(self, layers) except -1:
        self.n_layers = 1
        if layers is not None:
            self.arrays.append(layers)
            self.layers = indices_of(layers, self.n_columns)
            self.n_layers += layers.max(initial=0)
            self.layered, self.factors = self.make_layered(), self.arena.doubles(self.n_columns)
        return 0

    cdef Layered make_layered(self) except *:
        return Layered(
            self.arena.indices(self.n_layers + 2), self.arena.indices(self.n_columns),
            self.arena.indices(self.n_columns),
        )

    cdef int tie(self, Py_ssize_t group, Slab slab, bint rotate, double* scratch) except -1 nogil:
        """Make a group of its standardised columns."""
        if rotate:
            return self.orthonormalize(group, slab, scratch)
        self.share_scale(group, slab)
        return 0

    cdef int orthonormalize(self, Py_ssize_t group, Slab slab, double* scratch) except -1 nogil:
        """Gram-Schmidt. Row k of the group's rotation makes new column k from the old ones."""
        cdef:
            Py_ssize_t start = self.starts[group], size = self.starts[group + 1] - start
            double* rotation = self.rotation + self.rotation_starts[group]
            double* overlap = scratch + slab.n_rows
            double* x
            double length
            Py_ssize_t k, i, j, _
            Columns earlier
        for k in range(size):
            if self.scale[start + k] == 0.0:
                continue
            x = slab.values + k * slab.stride
            rotation[k * size + k] = length = 1.0
            if self.rank[group]:
                self.watch.spend(4.0 * k * slab.n_all_rows)
                earlier = columns_of(slab.values, slab.stride, NULL, k)
                for _ in range(2):  # the second pass removes what rounding left of the first
                    kernels.multiply(x, slab.weight, scratch, slab.n_rows)
                    memset(overlap, 0, k * sizeof(double))
                    kernels.dots(earlier, scratch, slab.n_rows, overlap)
                    for i in range(k):
                        overlap[i] *= -1.0 * (self.layer(start + i) == self.layer(start + k))
                        for j in range(i + 1):
                            rotation[k * size + j] += overlap[i] * rotation[i * size + j]
                    kernels.combine(earlier, overlap, slab.n_all_rows, x)
                kernels.multiply(x, slab.weight, scratch, slab.n_rows)
                length = sqrt(kernels.dot(x, scratch, slab.n_rows))
                length = 1.0 / length if length > DEPENDENT else 0.0
                for i in range(slab.n_all_rows):
                    x[i] *= length
                for j in range(k + 1):
                    rotation[k * size + j] *= length
            self.rank[group] += length > 0.0
        return 0

    cdef void share_scale(self, Py_ssize_t group, Slab slab) noexcept nogil:
        cdef Py_ssize_t start = self.starts[group], size = self.starts[group + 1] - start, i, k
        cdef double factor, unit = self.unit(group)
        for k in range(size):
            if self.scale[start + k] > 0.0:
                self.rank[group] += 1
                factor = self.scale[start + k] / unit
                self.rotation[self.rotation_starts[group] + k * size + k] = factor
                for i in range(slab.n_all_rows if size > 1 else 0):
                    slab.values[k * slab.stride + i] *= factor

    cdef double unit(self, Py_ssize_t group) noexcept nogil:
        """The largest standard deviation among a group's raw columns."""
        cdef double largest = 0.0
        cdef Py_ssize_t j
        for j in range(self.starts[group], self.starts[group + 1]):
            largest = max(largest, self.scale[self.home(j)])
        return largest

    cdef void sort(self, const Py_ssize_t* index, Py_ssize_t count, Layered out) noexcept nogil:
        """Sort these columns by layer, since a kernel takes one layer at a time."""
        cdef Py_ssize_t i, at
        memset(out.starts, 0, (self.n_layers + 2) * sizeof(Py_ssize_t))
        for i in range(count):
            out.starts[self.layer(index[i]) + 2] += 1
        for i in range(self.n_layers):
            out.starts[i + 2] += out.starts[i + 1]
        for i in range(count):
            at = out.starts[self.layer(index[i]) + 1]
            out.places[at], out.homes[at] = i, self.home(index[i])
            out.starts[self.layer(index[i]) + 1] += 1

    cdef void spread(
        self, const Py_ssize_t* index, Py_ssize_t count, const double* coef,
        Py_ssize_t begin, Py_ssize_t rows, double* offset, Py_ssize_t stride,
    ) noexcept nogil:
        """Add X[:, index] @ coef to a block of `offset`, whose layers are `stride` apart."""
        cdef Py_ssize_t i, at
        if not self.layers:
            self.combine(index, count, coef, begin, rows, offset)
            return
        self.sort(index, count, self.layered)
        for i in range(count):
            self.factors[i] = coef[self.layered.places[i]]
        for i in range(self.n_layers):
            at = self.layered.starts[i]
            self.combine(
                self.layered.homes + at, self.layered.starts[i + 1] - at, self.factors + at,
                begin, rows, offset + i * stride,
            )

    cdef void collect(
        self, const Py_ssize_t* index, Py_ssize_t count, const Sweep* state,
        Py_ssize_t begin, Py_ssize_t rows, double* slopes,
    ) noexcept nogil:
        """Add X[:, index].T @ the sweep's slopes by row, over a block of rows."""
        cdef Py_ssize_t i, at
        if not self.layers:
            self.dots(index, count, state.by_row, begin, rows, slopes)
            return
        self.sort(index, count, self.layered)
        memset(self.factors, 0, count * sizeof(double))
        for i in range(self.n_layers):
            at = self.layered.starts[i]
            self.dots(
                self.layered.homes + at, self.layered.starts[i + 1] - at,
                state.by_row + i * state.by_row_stride, begin, rows, self.factors + at,
            )
        for i in range(count):
            slopes[self.layered.places[i]] += self.factors[i]

    cdef void combine(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* coef,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil:
        kernels.combine(
            columns_of(self.values + begin, self.stride, homes, count), coef, rows, out + begin
        )

    cdef void dots(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* x,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil:
        cdef Columns columns = columns_of(self.values + begin, self.stride, homes, count)
        # A block of the rows belongs to a shard, which has a thread already.
        if self.n_threads == 1 or rows < self.n_rows:
            kernels.dots(columns, x + begin, rows, out)
            return
        cdef Py_ssize_t n_threads = threads_for(8.0 * rows * count, self.n_threads)
        # Whole fours, as the kernel takes them, so that no column's sum changes its order.
        cdef Dots job = Dots(columns, x + begin, rows, out, padded(count // n_threads + 1))
        run_tasks(dot_strip, &job, (count + job.width - 1) // job.width, n_threads)

    cdef int block(
        self, const Py_ssize_t* homes, Py_ssize_t count, Py_ssize_t begin, Py_ssize_t rows,
        Columns* out,
    ) except -1 nogil:
        """These columns over a block of rows, dense. They last until the next call."""
        out[0] = columns_of(self.values + begin, self.stride, homes, count)
        return 0

    cdef void read_row(self, Py_ssize_t row, double* out) noexcept nogil:
        cdef const double* values = self.values + row
        cdef Py_ssize_t stride = self.stride, j
        for j in range(self.n_columns):
            out[j] = values[j * stride]

    cdef double lift(self, Py_ssize_t home) noexcept nogil:
        """A column is stored with this constant added, which can make it sparse."""
        return 0.0

    cdef double dot_lifted(self, Py_ssize_t home, const double* x) noexcept nogil:
        return kernels.dot(self.values + home * self.stride, x, self.n_rows)

    cdef void add_lifted(
        self, Py_ssize_t home, double factor, const double* weight, double* out
    ) noexcept nogil:
        """out += factor * weight * the column as stored, over the fitted rows."""
        kernels.add_product(factor, self.values + home * self.stride, weight, out, self.n_rows)

    cdef void to_user(self, Py_ssize_t group, const double* coef, double* out) noexcept nogil:
        """Write a group's coefficients in X's units."""
        cdef Py_ssize_t own = group % self.n_stored_groups, start = self.stored_starts[own]
        cdef Py_ssize_t size = self.stored_starts[own + 1] - start, at, j, k
        cdef const double* rotation = self.rotation + self.rotation_starts[own]
        cdef double value
        for at from 0 <= at < self.starts[group + 1] - self.starts[group] by size:
            for j in range(size):
                value = 0.0
                for k in range(j, size):
                    value += rotation[k * size + j] * coef[at + k]
                out[at + j] = value / self.scale[start + j] if value != 0.0 else 0.0

    cdef void report(
        self, Py_ssize_t group, const double* coef, double* scratch, double* out
    ) noexcept nogil:
        """As `to_user`, from all the columns' `coef` to their places in X's order."""
        cdef Py_ssize_t start = self.starts[group], j
        self.to_user(group, coef + start, scratch)
        for j in range(start, self.starts[group + 1]):
            out[self.order[j]] = scratch[j - start]

    def moments(self):
        """Return the means and standard deviations; a constant column's is 0."""
        cdef Py_ssize_t p = self.n_columns, j
        moments = np.empty((2, p))
        cdef double* out = doubles_of(moments, 2 * p)
        for j in range(p):
            out[j], out[p + j] = self.centre[self.home(j)], self.scale[self.home(j)]
        return moments

    def user_units(self, Py_ssize_t first, Py_ssize_t stop):
        """For this range of groups: row j is a unit coefficient of column j, in X's units."""
        if not 0 <= first <= stop <= self.n_groups:
            raise IndexError("The range of groups lies outside the design.")
        cdef Py_ssize_t origin = self.starts[first], p = self.starts[stop] - origin, g, j
        matrix, unit = np.zeros((p, p)), np.zeros(p)
        cdef double* out = doubles_of(matrix, p * p)
        cdef double* coef = doubles_of(unit, p)
        for g in range(first, stop):
            for j in range(self.starts[g] - origin, self.starts[g + 1] - origin):
                coef[j] = 1.0
                self.to_user(
                    g, coef + self.starts[g] - origin, out + j * p + self.starts[g] - origin
                )
                coef[j] = 0.0
        return matrix

    def groups(self):
        """Return each group's rank, and its `unit`."""
        ranks, units = np.empty(self.n_groups, np.intp), np.empty(self.n_groups)
        cdef double* out = doubles_of(units, self.n_groups)
        cdef Py_ssize_t g
        memcpy(indices_of(ranks, self.n_groups), self.rank, self.n_groups * sizeof(Py_ssize_t))
        for g in range(self.n_groups):
            out[g] = self.unit(g)
        return ranks, units
