"""A loss's Hessian, as the working set sums it: a block of rows at a time, then a correction."""

cimport cython
from libc.string cimport memcpy, memset

from dsurv._core.common.runtime cimport Arena
from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport CURVATURE, column, columns_of
from dsurv._core.likelihood.frailty cimport Frailty


cdef Curvature curvature_of(Loss loss, Basis basis):
    cdef Curvature curvature = Coupling(loss, basis) if isinstance(loss, Frailty) else Curvature()
    curvature.cells = loss.cells
    return curvature


cdef class Curvature:
    """That of independent cells is their sum, and needs no correction."""

    cdef void freeze(self) noexcept nogil:
        """Keep what a Hessian at the loss's last evaluation needs."""

    cdef int reserve(self, Py_ssize_t old, Py_ssize_t size) except -1 nogil:
        """Make zeroed room for the members from `old` on."""

    cdef int sweep(
        self, const Sweep* request, double* eta, Py_ssize_t begin, Py_ssize_t end
    ) except -1 nogil:
        kernels.sweep(&self.cells.tiles, request, CURVATURE, begin, end)

    cdef void add_basis(
        self, const Sweep* request, Py_ssize_t begin, Py_ssize_t rows, Columns lines
    ) noexcept nogil:
        """Take note of the swept block, and of its projection on these basis functions."""

    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature,
        Py_ssize_t line,
    ) noexcept nogil:
        """And on these columns, whose `curvature` starts at `line` in the projection, or at -1."""

    cdef int correct(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil:
        """Correct the new members' rows, and if `fresh` compute `among_basis`."""


@cython.final
cdef class Coupling(Curvature):
    """A frailty takes a term of rank one off the Hessian for each cluster (Louis 1982).

    The curvature is averaged over the cluster's posterior. The term is sized so that a common shift
    of the cluster meets its exact marginal curvature; other directions are close to theirs.

    Under late entry a shift of the cells before entry moves the entrants' mean frailty the other
    way. One term then takes all of the cluster's mean out, and a second puts back its contrast with
    those.
    """

    cdef Arena arena
    cdef Frailty frailty
    cdef Basis basis
    # Under late entry a line of `stride` holds the clusters twice, the second time from `half` on.
    cdef Py_ssize_t m, stride, half, capacity
    cdef double variance
    cdef double* mean  # this and the next four are by cluster
    cdef double* spread
    cdef double* entry_variance
    cdef double* factor
    cdef double* sums  # of the curvature; then of that times each basis function and each member
    cdef double* rows
    cdef double* basis_terms
    cdef double* projected  # for the cells before entry, laid out as the working set's

    def __init__(self, Frailty frailty, Basis basis):
        cdef Py_ssize_t n = frailty.cells.n_rows
        cdef Arena arena = Arena()
        self.arena, self.frailty, self.basis, self.m = arena, frailty, basis, basis.size
        self.half = 0 if frailty.before is None else frailty.stride
        self.stride = frailty.stride + self.half
        self.mean, self.spread = arena.doubles(frailty.stride), arena.doubles(frailty.stride)
        self.entry_variance = arena.doubles(self.half)
        self.factor, self.basis_terms = arena.doubles(self.stride), arena.doubles(self.m * self.m)
        self.rows = arena.doubles(3 * n)
        kernels.axpy(0.5, frailty.cells.plain.weight, self.rows, n)
        kernels.axpy(0.5, frailty.cells.plain.event_weight, self.rows + n, n)
        basis.widen()

    cdef void freeze(self) noexcept nogil:
        self.variance = self.frailty.variance
        self.among_basis = self.basis_terms if self.variance > 0.0 else NULL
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
        cdef Py_ssize_t kept = 1 + self.m + old
        if self.variance == 0.0:
            return 0
        if size > self.capacity or not self.sums:
            self.capacity = size + size // 4
            self.sums = self.arena.regrow(
                self.sums, kept, self.stride, 1 + self.m + self.capacity, self.stride
            )
        memset(self.sums + kept * self.stride, 0, (size - old) * self.stride * sizeof(double))
        return 0

    cdef int sweep(
        self, const Sweep* request, double* eta, Py_ssize_t begin, Py_ssize_t end
    ) except -1 nogil:
        """The mean of the curvature one posterior sd either side of each cluster's mean."""
        if self.variance == 0.0:
            return Curvature.sweep(self, request, eta, begin, end)
        cdef:
            const Py_ssize_t* cluster = self.frailty.cluster
            Py_ssize_t n = self.cells.n_rows, i, side
            double* given = self.frailty.given
            Sweep halved = request[0]
        halved.weight, halved.event_weight = self.rows, self.rows + n
        memcpy(given + begin, eta + begin, (end - begin) * sizeof(double))
        for side in range(-1, 2, 2):
            for i in range(begin, min(end, self.frailty.n)):
                eta[i] = given[i] + self.mean[cluster[i]] + side * self.spread[cluster[i]]
            halved.by_row = request.by_row if side > 0 else self.rows + 2 * n
            kernels.sweep(&self.cells.tiles, &halved, CURVATURE, begin, end)
        kernels.axpy(1.0, self.rows + 2 * n + begin, request.by_row + begin, end - begin)
        if self.half:
            self.sweep_before(request, begin, end)
        memcpy(eta + begin, given + begin, (end - begin) * sizeof(double))

    cdef int sweep_before(
        self, const Sweep* like, Py_ssize_t begin, Py_ssize_t end
    ) except -1 nogil:
        """Only the proportions of this curvature are used, so any nearby eta will do."""
        cdef Py_ssize_t size = like.projection.plane * like.by_basis_stride
        if not self.projected:
            self.projected = self.arena.doubles(size)
        if begin == 0:
            self.frailty.before.set_baseline(like.baseline)
            self.frailty.before.prepare_projection(CURVATURE, self.basis)
        memset(self.projected, 0, size * sizeof(double))
        cdef Sweep request = self.frailty.before.request(like.eta, like.eta_stride)
        request.projection, request.by_basis_stride = like.projection, like.by_basis_stride
        request.by_basis = self.projected
        kernels.sweep(&self.frailty.before.tiles, &request, CURVATURE, begin, end)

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
        self, const Sweep* request, Py_ssize_t begin, Py_ssize_t rows, Columns lines
    ) noexcept nogil:
        cdef Py_ssize_t stride = request.by_basis_stride, k
        if self.variance == 0.0:
            return
        self.add(self.sums, request.by_row + begin, begin, rows)
        for k in range(lines.count):
            self.add(self.line(lines.places[k]), column(lines, k), begin, rows)
        if self.half:
            self.add(self.sums + self.half, self.frailty.before.by_row + begin, begin, rows)
            for k in range(self.m):
                self.add(self.line(k) + self.half, self.projected + k * stride, begin, rows)

    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature,
        Py_ssize_t line,
    ) noexcept nogil:
        cdef double* weighted = self.rows + 2 * self.cells.n_rows
        cdef const double* before = NULL
        cdef double* sums
        cdef Py_ssize_t j
        if self.half:
            before = self.frailty.before.by_row + begin if line < 0 else self.projected + line
        for j in range(columns.count if self.variance > 0.0 else 0):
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
        cdef double* ratio = self.rows + 2 * self.cells.n_rows
        cdef double* line
        for c in range(self.frailty.n_clusters):
            ratio[c] = max(1.0 - self.entry_variance[c] / self.variance, 0.0) * self.sums[c]
            ratio[c] = ratio[c] / self.sums[half + c] if self.sums[half + c] > 1e-100 else 0.0
        for k in range(start, stop):
            line = self.line(k)
            for c in range(self.frailty.n_clusters):
                line[half + c] = line[c] - ratio[c] * line[half + c]

    cdef int correct(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil:
        cdef Py_ssize_t m = self.m, i, stop
        if self.variance == 0.0:
            return 0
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
