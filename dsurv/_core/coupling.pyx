"""What a frailty takes off the Hessian: a term of rank one for each cluster.

The curvature is averaged over the cluster's posterior. The term is sized so that a common shift of
the cluster meets its exact marginal curvature; other directions are close to theirs.

Under late entry a shift of the cells before entry moves the entrants' mean frailty the other way.
One term then takes all of the cluster's mean out, and a second puts back its contrast with those.
"""

cimport cython
from libc.string cimport memcpy, memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport CURVATURE, Sweep, column, columns_of


@cython.final
cdef class Coupling:
    def __init__(self, Frailty frailty, Basis basis):
        cdef Arena arena = Arena()
        self.arena, self.frailty, self.m = arena, frailty, basis.size
        self.half = 0 if frailty.before is None else frailty.stride
        self.stride = frailty.stride + self.half
        self.mean, self.spread = arena.doubles(frailty.stride), arena.doubles(frailty.stride)
        self.entry_variance = arena.doubles(self.half)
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
        memcpy(self.mean, self.frailty.mean, self.frailty.stride * sizeof(double))
        memcpy(self.spread, self.frailty.spread, self.frailty.stride * sizeof(double))
        if self.half:
            kernels.multiply(
                self.frailty.entrants.spread, self.frailty.entrants.spread, self.entry_variance,
                self.half,
            )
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

    cdef int sweep(self, double* offset, Py_ssize_t begin, Py_ssize_t end) except -1 nogil:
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
        self.frailty.cells.tiles.weight = weight
        self.frailty.cells.tiles.event_weight = event_weight
        if self.half:
            self.sweep_before(begin, end)
        memcpy(offset + begin, given + begin, (end - begin) * sizeof(double))
        return 0

    cdef int sweep_before(self, Py_ssize_t begin, Py_ssize_t end) except -1 nogil:
        """Only the proportions of this curvature are used, so any nearby offsets will do."""
        cdef Sweep* own = &self.frailty.cells.state
        cdef Sweep* state = &self.frailty.before.state
        cdef Py_ssize_t size = own.projection.plane * own.by_basis_stride
        if not self.projected:
            self.projected = self.arena.doubles(size)
        if begin == 0:
            self.frailty.before.set_baseline(own.baseline)
        memset(self.projected, 0, size * sizeof(double))
        state.offset, state.offset_stride = own.offset, own.offset_stride
        state.projection, state.by_basis_stride = own.projection, own.by_basis_stride
        state.by_basis = self.projected
        self.frailty.before.sweep(CURVATURE, begin, end)
        state.projection.width, state.by_basis = 0, NULL
        return 0

    cdef void add(
        self, double* sums, const double* values, Py_ssize_t begin, Py_ssize_t rows
    ) noexcept nogil:
        cdef const Py_ssize_t* cluster = self.frailty.cluster + begin
        cdef Py_ssize_t i
        for i in range(min(rows, self.frailty.n - begin)):
            sums[cluster[i]] += values[i]

    cdef double* line(self, Py_ssize_t k) noexcept nogil:
        return self.sums + (1 + k) * self.stride

    cdef void add_basis(
        self, Py_ssize_t begin, Py_ssize_t rows, const double* lines, Py_ssize_t stride,
        Py_ssize_t low, Py_ssize_t high,
    ) noexcept nogil:
        cdef Py_ssize_t k
        self.add(self.sums, self.frailty.cells.state.by_row + begin, begin, rows)
        for k in range(low, high):
            self.add(self.line(k), lines + k * stride, begin, rows)
        if self.half:
            self.add(self.sums + self.half, self.frailty.before.state.by_row + begin, begin, rows)
            for k in range(self.m):
                self.add(self.line(k) + self.half, self.projected + k * stride, begin, rows)

    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature
    ) noexcept nogil:
        cdef double* weighted = self.rows + 2 * self.frailty.cells.n_rows
        cdef const double* before = NULL
        cdef double* sums
        cdef Py_ssize_t j
        if self.half and curvature == self.frailty.cells.state.by_row + begin:
            before = self.frailty.before.state.by_row + begin
        elif self.half:  # a later layer's is among the projected lines
            before = self.projected + (curvature - self.frailty.cells.state.by_basis)
        for j in range(columns.count):
            sums = self.line(self.m + columns.places[j])
            kernels.multiply(column(columns, j), curvature, weighted, rows)
            self.add(sums, weighted, begin, rows)
            if before:
                kernels.multiply(column(columns, j), before, weighted, rows)
                self.add(sums + self.half, weighted, begin, rows)

    cdef Columns lines(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        return columns_of(self.line(start), self.stride, NULL, stop - start)

    cdef void size_terms(self) noexcept nogil:
        cdef double variance = self.variance, total, met, normal
        cdef Py_ssize_t c
        for c in range(self.frailty.n_clusters):
            if self.half:
                variance = self.entry_variance[c]
            total = self.sums[c] * self.frailty.unit[c]
            met = normal = total / (1.0 + variance * total)
            if variance * total >= 1e-6:  # or else this is lost to rounding
                met = (1.0 - self.spread[c] ** 2 / variance) / variance
                met = min(max(met, 0.2 * normal), 2.0 * normal)
            if total <= 1e-100:
                self.factor[c] = self.factor[self.half + c] = 0.0
            elif self.half:
                self.factor[c] = 1.0 / self.sums[c]
                self.factor[self.half + c] = -met / total / self.sums[c]
            else:
                self.factor[c] = (1.0 - met / total) / self.sums[c]

    cdef void contrast(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Turn these lines' sums before entry into the second term's."""
        cdef Py_ssize_t half = self.half, c, k
        cdef double* ratio = self.rows + 2 * self.frailty.cells.n_rows
        cdef double* own
        for c in range(self.frailty.n_clusters):
            ratio[c] = max(1.0 - self.entry_variance[c] / self.variance, 0.0) * self.sums[c]
            ratio[c] = ratio[c] / self.sums[half + c] if self.sums[half + c] > 1e-100 else 0.0
        for k in range(start, stop):
            own = self.line(k)
            for c in range(self.frailty.n_clusters):
                own[half + c] = own[c] - ratio[c] * own[half + c]

    cdef int subtract(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil:
        """Correct the new members' rows, and if `fresh` compute `among_basis`."""
        cdef Py_ssize_t m = self.m, i, stop
        if self.half:
            self.frailty.before.finish(CURVATURE)  # which clears its sums
            self.contrast(0 if fresh else m + old, m + size)
        if fresh:
            self.size_terms()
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
