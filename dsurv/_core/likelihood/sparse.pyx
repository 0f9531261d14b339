"""A design whose zeros are never stored. Centring is carried as one constant for each column."""

from libc.string cimport memcpy, memset

from dsurv._core.likelihood.gather cimport standardize
from dsurv._core.kernels.table cimport column, columns_of, padded
from dsurv._core.common.runtime cimport doubles_of, indices_of

import numpy as np
from scipy.sparse import csc_array

from dsurv._core.likelihood.indicators import FEWEST_COLUMNS, as_indicators


cdef class SparseDesign(Design):
    """X is a SciPy array by rows, with no entry twice.

    A group's columns are stored on every row where any of them is non-zero. One that fills most
    rows is stored whole and centred, so that a distant origin costs no digits. A factor's
    many columns are kept sparser than that, by `as_indicators`.
    """

    cdef int store(self, X, rows, held_out, bint rotate) except -1:
        cdef Py_ssize_t n = len(rows), p = self.n_columns, n_groups = self.n_groups
        matrix = X[np.append(rows, held_out)].tocsc()[:, self.arrays[0]]
        sizes = np.diff(self.arrays[1])
        owners = csc_array((np.ones(p), np.arange(p), self.arrays[1]), (p, n_groups))
        patterns = matrix if n_groups == p else csc_array(abs(matrix) @ owners)
        patterns.sort_indices()
        counts = np.diff(patterns.indptr)
        counts = np.where(2 * counts >= n, matrix.shape[0], counts)
        weights, factors, stored = np.empty(n), {}, counts * sizes
        memcpy(doubles_of(weights, n), self.weight, n * sizeof(double))
        for group in np.flatnonzero(sizes >= (p + 1 if self.layers else FEWEST_COLUMNS)).tolist():
            columns = matrix[:, self.starts[group] : self.starts[group + 1]]
            if (factor := as_indicators(columns, weights, rotate)) is not None:
                factors[group], stored[group], counts[group] = factor, factor.lifted.nnz, -1
        arrays = [
            np.ascontiguousarray(array, np.intp)
            for array in (matrix.indptr, matrix.indices, patterns.indptr, patterns.indices, counts)
        ]
        cdef:
            const Py_ssize_t* bounds = indices_of(arrays[0], p + 1)
            const Py_ssize_t* entry_rows = indices_of(arrays[1], matrix.nnz)
            const double* entries = doubles_of(matrix.data, matrix.nnz)
            const Py_ssize_t* pattern_bounds = indices_of(arrays[2], n_groups + 1)
            const Py_ssize_t* pattern_rows = indices_of(arrays[3], patterns.nnz)
            const Py_ssize_t* sizes_kept = indices_of(arrays[4], n_groups)
            Py_ssize_t n_all = matrix.shape[0], total = stored.sum(), count, n_fitted, g, j, i
            Py_ssize_t* kept = self.arena.indices(n_all)
            Py_ssize_t* places = self.arena.indices(n_all)
            double* weight = self.arena.doubles(self.n_rows + 2 * padded(1))
            double* scratch = self.arena.doubles(self.n_rows + 2 * padded(1) + p)
            double rest
            double* x
            Slab slab = Slab(NULL, 0, weight, 0, 0)
        if self.n_all_rows >= 2**31:
            raise ValueError("A sparse X can have at most two billion rows.")
        self.is_sparse, self.n_stored = True, total
        self.bounds, self.lifts = self.arena.indices(p + 1), self.arena.doubles(p)
        self.spans, self.values = self.arena.indices(2 * p), self.arena.doubles(total)
        self.rows = <int*>self.arena.allocate(total * sizeof(int))
        with nogil:
            for g in range(n_groups):
                if sizes_kept[g] < 0:
                    with gil:
                        self.keep_indicators(g, factors.pop(g), n)
                    continue
                # One row of zeros stands for all that are not kept, and pads the slab.
                count, n_fitted, rest = sizes_kept[g], 0, 1.0
                for i in range(count):
                    kept[i] = i if count == n_all else pattern_rows[pattern_bounds[g] + i]
                    n_fitted += kept[i] < n
                slab.n_rows = padded(n_fitted + (count < n_all))
                slab.stride = slab.n_all_rows = slab.n_rows + padded(count - n_fitted)
                slab.values = self.reserve(slab.stride * (self.starts[g + 1] - self.starts[g]))
                memset(weight, 0, slab.n_rows * sizeof(double))
                for i in range(count):
                    places[kept[i]] = i if i < n_fitted else i - n_fitted + slab.n_rows
                for i in range(n_fitted):
                    weight[i] = self.weight[kept[i]]
                    rest -= weight[i]
                if count < n_all:
                    weight[n_fitted] = max(rest, 1e-16)
                for j in range(self.starts[g], self.starts[g + 1]):
                    x = slab.values + (j - self.starts[g]) * slab.stride
                    for i in range(bounds[j], bounds[j + 1]):
                        x[places[entry_rows[i]]] = entries[i]
                    for i in range(n_fitted, slab.n_rows if count == n_all else 0):
                        x[i] = x[0]
                j = self.starts[g]
                self.watch.spend(50.0 * slab.stride * (self.starts[g + 1] - j))
                standardize(slab, self.starts[g + 1] - j, self.centre + j, self.scale + j)
                self.tie(g, slab, rotate, scratch)
                for i in range(n_fitted, count):
                    kept[i] += self.n_rows - n
                self.keep(g, slab, kept, n_fitted, count, count < n_all)
        return 0

    cdef int keep_indicators(self, Py_ssize_t group, factor, Py_ssize_t n) except -1:
        """Its rows from `n` on are held out."""
        cdef Py_ssize_t start = self.starts[group], size = self.starts[group + 1] - start, j
        cdef Py_ssize_t at = self.bounds[start], count = factor.lifted.nnz
        rows, ends = factor.lifted.indices.astype(np.intp), factor.lifted.indptr[1:].astype(np.intp)
        cdef const Py_ssize_t* row = indices_of(rows, count)
        for j in range(count):
            self.rows[at + j] = <int>(row[j] if row[j] < n else row[j] + self.n_rows - n)
        for j in range(size):
            self.bounds[start + j + 1] = at + indices_of(ends, size)[j]
        copy(self.values + at, factor.lifted.data)
        copy(self.lifts + start, factor.lifts)
        copy(self.centre + start, factor.centre)
        copy(self.scale + start, factor.scale)
        copy(self.rotation + self.rotation_starts[group], np.ascontiguousarray(factor.rotation))
        self.rank[group] = factor.rank
        return 0

    cdef int keep(
        self, Py_ssize_t group, Slab slab, const Py_ssize_t* rows, Py_ssize_t n_fitted,
        Py_ssize_t count, bint has_zeros,
    ) except -1 nogil:
        """Store a group's standardised slab, lifted so that the other rows are zero again."""
        cdef const double* x = slab.values
        cdef Py_ssize_t j, i, at
        for j in range(self.starts[group], self.starts[group + 1]):
            self.lifts[j], at = -x[n_fitted] if has_zeros else 0.0, self.bounds[j]
            for i in range(count):
                self.rows[at + i] = <int>rows[i]
                self.values[at + i] = (
                    x[i if i < n_fitted else i - n_fitted + slab.n_rows] + self.lifts[j]
                )
            self.bounds[j + 1] = at + count
            x += slab.stride
        return 0

    cdef double* reserve(self, Py_ssize_t size) except NULL nogil:
        """Zeroed scratch memory, which the next call takes back."""
        if size >= self.room:
            self.room = size + size // 2 + 1
            self.scratch = self.arena.regrow(self.scratch, 0, 0, 1, self.room)
        memset(self.scratch, 0, size * sizeof(double))
        return self.scratch

    cdef Py_ssize_t find(self, Py_ssize_t home, Py_ssize_t row) noexcept nogil:
        """A column's first entry from `row` on."""
        cdef Py_ssize_t low = self.bounds[home], high = self.bounds[home + 1], middle
        if row == 0 or row == self.n_all_rows:
            return high if row else low
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.rows[middle] < row else (low, middle)
        return low

    cdef Py_ssize_t skip(self, Py_ssize_t home, Py_ssize_t at, Py_ssize_t row) noexcept nogil:
        """As `find`, going on from the entry `at` where that lies before it."""
        if at <= self.bounds[home] or self.rows[at - 1] >= row:
            at = self.bounds[home]
        while at < self.bounds[home + 1] and self.rows[at] < row:
            at += 1
        return at

    cdef void combine(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* coef,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil:
        cdef double shift = 0.0, factor
        cdef Py_ssize_t j, i
        for j in range(count):
            factor = coef[j]
            if factor != 0.0:
                shift += factor * self.lifts[homes[j]]
                for i in range(self.find(homes[j], begin), self.find(homes[j], begin + rows)):
                    out[self.rows[i]] += factor * self.values[i]
        for i in range(begin, begin + rows):
            out[i] -= shift

    cdef void dots(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* x,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil:
        cdef double total = 0.0
        cdef Py_ssize_t j
        for j in range(begin, begin + rows if count else 0):
            total += x[j]
        for j in range(count):
            out[j] += sparse_dot(
                self.values, self.rows, self.find(homes[j], begin),
                self.find(homes[j], begin + rows), x,
            ) - self.lifts[homes[j]] * total

    cdef int block(
        self, const Py_ssize_t* homes, Py_ssize_t count, Py_ssize_t begin, Py_ssize_t rows,
        Columns* out,
    ) except -1 nogil:
        cdef double* values = self.reserve(count * rows)
        cdef double one = 1.0
        cdef Py_ssize_t j
        for j in range(count):
            self.combine(homes + j, 1, &one, begin, rows, values + j * rows - begin)
        out[0] = columns_of(values, rows, NULL, count)
        return 0

    cdef void read_row(self, Py_ssize_t row, double* out) noexcept nogil:
        cdef Py_ssize_t j, at
        for j in range(self.n_columns):
            at, out[j] = self.find(j, row), -self.lifts[j]
            if at < self.bounds[j + 1] and self.rows[at] == row:
                out[j] += self.values[at]

    cdef double lift(self, Py_ssize_t home) noexcept nogil:
        return self.lifts[home]

    cdef double dot_lifted(self, Py_ssize_t home, const double* x) noexcept nogil:
        cdef Py_ssize_t stop = self.find(home, self.n_rows)
        return sparse_dot(self.values, self.rows, self.bounds[home], stop, x)

    cdef void add_lifted(
        self, Py_ssize_t home, double factor, const double* weight, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.bounds[home], self.find(home, self.n_rows)):
            out[self.rows[i]] += factor * self.values[i] * weight[self.rows[i]]

    cdef int add_products(
        self, const Py_ssize_t* homes, Py_ssize_t old, Py_ssize_t count, Py_ssize_t begin,
        Py_ssize_t rows, const double* weight, Columns lines, double* cross,
        Py_ssize_t cross_stride, double* gram, Py_ssize_t gram_stride, double* diagonal,
    ) except -1 nogil:
        """Over a block of rows, add the products of the lifted columns from `old` on.

        Those with `lines` go to `cross`, and the weighted ones among themselves to the lower
        triangle of `gram`, or else to `diagonal`. It is quickest on one block after another.
        """
        cdef Py_ssize_t total = 0, j, i, k, row
        cdef double value
        cdef Py_ssize_t* spans = self.spans
        for j in range(0 if gram else old, count):
            i = self.skip(homes[j], spans[2 * homes[j] + 1], begin)
            spans[2 * homes[j]] = i
            spans[2 * homes[j] + 1] = self.skip(homes[j], i, begin + rows)
            total += spans[2 * homes[j] + 1] - i
        self.watch.spend(100.0 * count + 4.0 * total * (lines.count + total / <double>rows))
        # Each row's entries so far lie from its `first` up to its `last`.
        cdef double* earlier = self.reserve(2 * (total + rows + 1))
        cdef Py_ssize_t* owner = <Py_ssize_t*>(earlier + total)
        cdef Py_ssize_t* first = owner + total
        cdef Py_ssize_t* last = first + rows + 1
        for j in range(count if gram else 0):
            for i in range(spans[2 * homes[j]], spans[2 * homes[j] + 1]):
                first[self.rows[i] - begin + 1] += 1
        for row in range(rows):
            last[row] = first[row]
            first[row + 1] += first[row]
        for j in range(0 if gram else old, count):
            for i in range(spans[2 * homes[j]], spans[2 * homes[j] + 1]):
                row, value = self.rows[i] - begin, self.values[i]
                if gram:
                    earlier[last[row]], owner[last[row]] = value, j
                    last[row] += 1
                if j < old:
                    continue
                for k in range(lines.count):
                    cross[j * cross_stride + lines.places[k]] += value * column(lines, k)[row]
                diagonal[j] += value * value * weight[begin + row]
                value *= weight[begin + row]
                for k in range(first[row], last[row]):
                    gram[j * gram_stride + owner[k]] += value * earlier[k]
        return 0


cdef int copy(double* target, array) except -1:
    memcpy(target, doubles_of(array, array.size), array.nbytes)
    return 0


cdef inline double sparse_dot(
    const double* values, const int* rows, Py_ssize_t start, Py_ssize_t stop, const double* x
) noexcept nogil:
    cdef double even = 0.0, odd = 0.0
    cdef Py_ssize_t i
    for i in range(start, stop - 1, 2):
        even += values[i] * x[rows[i]]
        odd += values[i + 1] * x[rows[i + 1]]
    return even + odd + (values[stop - 1] * x[rows[stop - 1]] if (stop - start) % 2 else 0.0)
