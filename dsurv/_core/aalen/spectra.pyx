"""Gathers risk sets until there is one for each lane, and finds their spectra together."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset

from dsurv._core.kernels.dispatch cimport kernels

cdef enum:
    MAX_SWEEPS = 60  # Jacobi needs about ten

cdef double NULL_PIVOT = 1e-26  # of the design's squared norm


@cython.final
cdef class Batch:
    """With `centred`, the intercept is split off and the rest is centred on the risk set.

    Singular values below `tolerance` times the design's norm count as zero.
    """

    def __init__(self, Py_ssize_t size, bint centred, double tolerance, Watch watch):
        cdef Arena arena = Arena()
        cdef Py_ssize_t length = size * kernels.lanes
        self.arena, self.watch, self.skip, self.tolerance = arena, watch, centred, tolerance
        self.spectra.size = size - self.skip
        self.spectra.vectors = arena.doubles(size * length + 4 * PAD)
        self.spectra.gram = arena.doubles((size + 3) * length // 2 + 4 * PAD)
        self.spectra.rows, self.spectra.scratch = arena.doubles(length), arena.doubles(2 * length)
        self.spectra.squares, self.spectra.kept = arena.doubles(length), arena.doubles(length)
        self.spectra.energies, self.means = arena.doubles(length), arena.doubles(length)
        self.spectra.links = arena.doubles(length + PAD)

    cdef void add(
        self, const Triangle* factor, Py_ssize_t n_rows, const double* events
    ) noexcept nogil:
        """Fill the next lane from the factor of `n_rows` at risk, and their Y'dN in `events`."""
        cdef:
            Py_ssize_t lane = self.filled, lanes = kernels.lanes, size = self.spectra.size
            Py_ssize_t skip = self.skip, count = 0, i, j
            const double* row
            double* target
            double total = 0.0, length
        for i in range(factor.size):  # the intercept gives a scale even where all else is constant
            row = factor.upper + i * factor.stride
            total += factor.pivots[i] * (1.0 + kernels.dot(row, row, factor.size))
        self.norms[lane], self.at_risk[lane] = sqrt(total), factor.pivots[0]
        self.spectra.nulls[lane] = 0.0
        self.has_few_rows |= n_rows <= factor.size
        for i in range(skip, factor.size):
            self.spectra.nulls[lane] += factor.pivots[i] < NULL_PIVOT * total
            if factor.pivots[i] > 0.0:  # no more of these than there are rows at risk
                row, length = factor.upper + i * factor.stride, sqrt(factor.pivots[i] / total)
                target = self.spectra.vectors + count * size * lanes + lane
                for j in range(i, factor.size):
                    target[(j - skip) * lanes] = length * (row[j] if j > i else 1.0)
                count += 1
        for j in range(size * skip):
            self.means[lane * size + j] = factor.upper[1 + j]
        self.spectra.count = max(self.spectra.count, count)
        self.spectra.floor[lane] = self.tolerance * self.tolerance
        self.spectra.events[lane] = events[0] * max(1.0 - skip * events[0] / factor.pivots[0], 0.0)
        self.spectra.freedom[lane] = factor.pivots[0] - skip
        self.put(lane, events)
        self.filled += 1

    cdef int decompose(self) except -1 nogil:
        cdef Py_ssize_t size = self.spectra.size, i
        self.is_tridiagonal = size > 0 and not self.has_few_rows
        if self.is_tridiagonal:
            for i in range(self.filled, kernels.lanes):  # an empty lane raises no doubt
                self.spectra.nulls[i], self.spectra.events[i] = size, 0.0
            kernels.form_gram(&self.spectra)
            for i in range(size, 0, -1):
                self.watch.spend(10.0 * i * i + 300.0 * size)
                kernels.reflect(&self.spectra, i)
            self.is_tridiagonal = kernels.find_spectrum(&self.spectra)
        return 0 if self.is_tridiagonal else self.rotate()

    cdef int rotate(self) except -1 nogil:
        cdef Py_ssize_t count = self.spectra.count, settled = 0, round_
        for round_ in range(MAX_SWEEPS * count):
            self.watch.spend(100.0 * count * self.spectra.size)
            settled = settled + 1 if kernels.rotate(&self.spectra, round_ % count) else 0
            if settled == count:
                break
        kernels.project_events(&self.spectra)
        return 0

    cdef void put(self, Py_ssize_t lane, const double* x) noexcept nogil:
        """Load a row of the design, or a weighted sum of rows."""
        cdef Py_ssize_t size = self.spectra.size, j
        cdef double scale = 1.0 / self.norms[lane]
        for j in range(size):
            self.spectra.rows[j * kernels.lanes + lane] = scale * (
                x[j + self.skip] - x[0] * self.means[lane * size + j]
            )

    cdef void solve(self) noexcept nogil:
        """Solve for the rows that were `put`, each with its lane's ridge."""
        if self.is_tridiagonal:
            kernels.solve_tridiagonal(&self.spectra)
        else:
            kernels.solve_rotated(&self.spectra)

    cdef void take(self, Py_ssize_t lane, double* x) noexcept nogil:
        """Read back the solution for a row, with the intercept first."""
        cdef Py_ssize_t size = self.spectra.size, j
        cdef double scale = 1.0 / self.norms[lane]
        for j in range(size):
            x[j + self.skip] = scale * self.spectra.rows[j * kernels.lanes + lane]
        if self.skip:
            x[0] = 1.0 / self.at_risk[lane] - kernels.dot(self.means + lane * size, x + 1, size)

    cdef void clear(self) noexcept nogil:
        cdef Py_ssize_t length = self.spectra.size * kernels.lanes
        memset(self.spectra.vectors, 0, self.spectra.count * length * sizeof(double))
        memset(self.spectra.rows, 0, length * sizeof(double))
        self.filled = self.spectra.count = 0
        self.has_few_rows = False
