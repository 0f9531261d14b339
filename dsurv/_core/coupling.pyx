"""What a frailty takes off the Hessian: a term of rank one for each cluster.

The curvature is averaged over the cluster's posterior. The term is sized so that a common shift of
the cluster meets its exact marginal curvature; other directions are close to theirs.
"""

cimport cython
from libc.string cimport memcpy, memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport CURVATURE, column, columns_of


@cython.final
cdef class Coupling:
    def __init__(self, Frailty frailty, Basis basis):
        cdef Arena arena = Arena()
        self.arena, self.frailty, self.m, self.stride = arena, frailty, basis.size, frailty.stride
        self.mean, self.spread = arena.doubles(self.stride), arena.doubles(self.stride)
        self.factor, self.among_basis = arena.doubles(self.stride), arena.doubles(self.m * self.m)
        self.rows = arena.doubles(3 * frailty.cells.n_rows)
        kernels.axpy(0.5, frailty.cells.tiles.weight, self.rows, frailty.cells.n_rows)
        kernels.axpy(
            0.5, frailty.cells.tiles.event_weight, self.rows + frailty.cells.n_rows,
            frailty.cells.n_rows,
        )
        basis.widen()

    cdef void freeze(self) noexcept nogil:
        self.variance, self.is_active = self.frailty.variance, self.frailty.variance > 0.0
        memcpy(self.mean, self.frailty.mean, self.stride * sizeof(double))
        memcpy(self.spread, self.frailty.spread, self.stride * sizeof(double))
        if self.sums:
            memset(self.sums, 0, (1 + self.m) * self.stride * sizeof(double))

    cdef int reserve(self, Py_ssize_t old, Py_ssize_t size) except -1 nogil:
        """Make zeroed room for the members from `old` on."""
        cdef Py_ssize_t kept = 1 + self.m + old
        if size > self.capacity or not self.sums:
            self.capacity = size + size // 4
            self.sums = self.arena.regrow(
                self.sums, kept, self.stride, 1 + self.m + self.capacity, self.stride
            )
        memset(self.sums + kept * self.stride, 0, (size - old) * self.stride * sizeof(double))
        return 0

    cdef void sweep(self, double* offset, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
        """The mean of the curvature one posterior sd either side of each cluster's mean."""
        cdef:
            const Py_ssize_t* cluster = self.frailty.cluster
            Py_ssize_t n = self.frailty.cells.n_rows, stop = min(end, self.frailty.n), i
            double* weight = self.frailty.cells.tiles.weight
            double* event_weight = self.frailty.cells.tiles.event_weight
            double* curvature = self.frailty.cells.state.by_row
            double* given = self.frailty.given
            double side = -1.0
        self.frailty.cells.tiles.weight = self.rows
        self.frailty.cells.tiles.event_weight = self.rows + n
        memcpy(given + begin, offset + begin, (end - begin) * sizeof(double))
        while side <= 1.0:
            for i in range(begin, stop):
                offset[i] = given[i] + self.mean[cluster[i]] + side * self.spread[cluster[i]]
            self.frailty.cells.state.by_row = curvature if side > 0.0 else self.rows + 2 * n
            self.frailty.cells.sweep(CURVATURE, begin, end)
            side += 2.0
        kernels.axpy(1.0, self.rows + 2 * n + begin, curvature + begin, end - begin)
        memcpy(offset + begin, given + begin, (end - begin) * sizeof(double))
        self.frailty.cells.tiles.weight = weight
        self.frailty.cells.tiles.event_weight = event_weight

    cdef void add(
        self, Py_ssize_t line, const double* values, Py_ssize_t begin, Py_ssize_t rows
    ) noexcept nogil:
        cdef const Py_ssize_t* cluster = self.frailty.cluster + begin
        cdef double* sums = self.sums + line * self.stride
        cdef Py_ssize_t i
        for i in range(min(rows, self.frailty.n - begin)):
            sums[cluster[i]] += values[i]

    cdef void add_basis(
        self, Py_ssize_t begin, Py_ssize_t rows, const double* lines, Py_ssize_t stride,
        Py_ssize_t low, Py_ssize_t high,
    ) noexcept nogil:
        cdef Py_ssize_t k
        self.add(0, self.frailty.cells.state.by_row + begin, begin, rows)
        for k in range(low, high):
            self.add(1 + k, lines + k * stride, begin, rows)

    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature
    ) noexcept nogil:
        cdef double* weighted = self.rows + 2 * self.frailty.cells.n_rows
        cdef Py_ssize_t j
        for j in range(columns.count):
            kernels.multiply(column(columns, j), curvature, weighted, rows)
            self.add(1 + self.m + columns.places[j], weighted, begin, rows)

    cdef Columns lines(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        return columns_of(self.sums + (1 + start) * self.stride, self.stride, NULL, stop - start)

    cdef int subtract(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil:
        """Correct the new members' rows, and if `fresh` compute `among_basis`."""
        cdef Py_ssize_t m = self.m, c, i, stop
        cdef double total, met, normal
        for c in range(self.frailty.n_clusters if fresh else 0):
            total = self.sums[c] * self.frailty.unit[c]
            normal = total / (1.0 + self.variance * total)
            met = (1.0 - self.spread[c] ** 2 / self.variance) / self.variance
            if self.variance * total < 1e-6:  # where that is lost to rounding
                met = normal
            met = min(max(met, 0.2 * normal), 2.0 * normal)
            self.factor[c] = (1.0 - met / total) / self.sums[c] if total > 1e-100 else 0.0
        if fresh:
            memset(self.among_basis, 0, m * m * sizeof(double))
            kernels.gram(
                self.lines(0, m), self.lines(0, m), self.factor, self.stride, -1.0, 0,
                self.among_basis, m,
            )
        for i in range(old, size, 64):
            stop = min(i + 64, size)
            self.frailty.watch.spend(64.0 * self.stride * (m + stop))
            kernels.gram(
                self.lines(m + i, m + stop), self.lines(0, m), self.factor, self.stride, -1.0, m,
                cross + i * cross_stride, cross_stride,
            )
            kernels.gram(
                self.lines(m + i, m + stop), self.lines(m, m + stop), self.factor, self.stride,
                -1.0, i, gram + i * gram_stride, gram_stride,
            )
        return 0
