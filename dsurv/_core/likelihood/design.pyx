"""The one working copy of X: rows in sweep order, columns centred and orthonormal by group."""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.likelihood.gather cimport copy_columns
from dsurv._core.kernels.table cimport PAD, columns_of, padded
from dsurv._core.common.runtime cimport doubles_of, indices_of
from dsurv._core.common.tasks cimport run_tasks, threads_for

import numpy as np

# A column that keeps less of its length than this beside its group's others adds nothing.
cdef double DEPENDENT = 1e-6

cdef struct Dots:
    Columns columns
    const double* x
    Py_ssize_t rows
    double* out
    Py_ssize_t width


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
    eta in layer layers[j], and is made orthogonal only to its group's others there.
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
        cdef Py_ssize_t p = self.n_columns, g
        cdef double* scratch = self.arena.doubles(self.n_rows + p if p > self.n_groups else 0)
        self.stride = self.n_all_rows | PAD  # an odd number of cache lines spreads over all sets
        self.n_stored = <double>p * self.n_rows
        storage = np.empty(p * self.stride + PAD)  # NumPy asks for huge pages
        self.arrays.append(storage)
        self.values = doubles_of(storage, p * self.stride + PAD)
        self.values += -(<size_t>self.values // sizeof(double)) % PAD
        cdef Slab slab = Slab(self.values, self.stride, self.weight, self.n_rows, self.n_all_rows)
        copy_columns(
            X, rows, held_out, self.order, p, slab, self.centre, self.scale, self.n_threads,
            self.watch,
        )
        with nogil:
            for g in range(self.n_groups):
                slab.values = self.values + self.starts[g] * self.stride
                self.tie(g, slab, rotate, scratch)
        self.arena.release(scratch)
        return 0

    def repeat(self, order, starts, layers, homes):
        """Become a design for several causes, without copying a column.

        Group g must repeat the present group g % n_groups, for one cause or for each in turn.
        """
        cdef Py_ssize_t p = len(order), n_groups = len(starts) - 1, g, stored
        cdef Py_ssize_t* rank = self.arena.indices(n_groups)
        self.arrays += [order, starts, homes]
        self.order, self.starts = indices_of(order, p), indices_of(starts, n_groups + 1)
        for g in range(n_groups):
            stored = g % self.n_stored_groups
            rank[g] = self.rank[stored] * (self.starts[g + 1] - self.starts[g]) // (
                self.stored_starts[stored + 1] - self.stored_starts[stored]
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
                    if kernels.dot(overlap, overlap, k) < 0.1:  # too little cancelled to leave any
                        break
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
        Py_ssize_t begin, Py_ssize_t rows, double* eta, Py_ssize_t stride,
    ) noexcept nogil:
        """Add X[:, index] @ coef to a block of `eta`, whose layers are `stride` apart."""
        cdef Py_ssize_t i, at
        if not self.layers:
            self.combine(index, count, coef, begin, rows, eta)
            return
        self.sort(index, count, self.layered)
        for i in range(count):
            self.factors[i] = coef[self.layered.places[i]]
        for i in range(self.n_layers):
            at = self.layered.starts[i]
            self.combine(
                self.layered.homes + at, self.layered.starts[i + 1] - at, self.factors + at,
                begin, rows, eta + i * stride,
            )

    cdef void collect(
        self, const Py_ssize_t* index, Py_ssize_t count, const double* by_row,
        Py_ssize_t begin, Py_ssize_t rows, double* gradients,
    ) noexcept nogil:
        """Add X[:, index].T @ by_row, over a block of rows."""
        cdef Py_ssize_t i, at
        if not self.layers:
            self.dots(index, count, by_row, begin, rows, gradients)
            return
        self.sort(index, count, self.layered)
        memset(self.factors, 0, count * sizeof(double))
        for i in range(self.n_layers):
            at = self.layered.starts[i]
            self.dots(
                self.layered.homes + at, self.layered.starts[i + 1] - at,
                by_row + i * self.n_rows, begin, rows, self.factors + at,
            )
        for i in range(count):
            gradients[self.layered.places[i]] += self.factors[i]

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
        cdef Py_ssize_t stored = group % self.n_stored_groups, start = self.stored_starts[stored]
        cdef Py_ssize_t size = self.stored_starts[stored + 1] - start, at, j, k
        cdef const double* rotation = self.rotation + self.rotation_starts[stored]
        for at from 0 <= at < self.starts[group + 1] - self.starts[group] by size:
            for j in range(size):
                out[at + j] = 0.0
            for k in range(size):
                for j in range(size if coef[at + k] else 0):
                    out[at + j] += rotation[k * size + j] * coef[at + k]
            for j in range(size):
                out[at + j] = out[at + j] / self.scale[start + j] if out[at + j] != 0.0 else 0.0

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
