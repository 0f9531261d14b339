"""A banded basis for the baseline, with a penalty on contrasts (Eilers and Marx 1996)."""

cimport cython
from libc.math cimport fabs, log, sqrt
from libc.string cimport memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.common.runtime cimport doubles_of, indices_of


cdef inline double dot(
    const double* x, const double* y, Py_ssize_t length, Py_ssize_t gap
) noexcept nogil:
    """Most rows of the factor are too short to repay a call."""
    cdef double total = 0.0
    cdef Py_ssize_t i
    if length > 12 and gap == 1:
        return kernels.dot(x, y, length)
    for i from 0 <= i < length by gap:
        total += x[i] * y[i]
    return total


@cython.final
cdef class Basis:
    """The basis B, with the penalty (strength |D a|^2 + ridge |a|^2) / 2.

    Row t of B holds values[t] from column first[t] on, and row i of D holds weights[i] in the
    rising columns[i]. Each cause has its own coefficients, interleaved so that their Hessian stays
    narrow; `size` counts them all. `shifts` are added to the curves.
    """

    def __init__(
        self, first, values, Py_ssize_t size, columns, weights, double strength, double ridge,
        Py_ssize_t n_causes, shifts,
    ):
        cdef Py_ssize_t i, k, at
        cdef double total, extent
        self.arena, self.arrays = Arena(), (first, values, columns, shifts)
        self.n_periods, self.band.width = values.shape
        self.band.first = indices_of(first, self.n_periods)
        self.band.values = doubles_of(values, self.n_periods * self.band.width)
        if shifts is not None:
            self.shifts = doubles_of(shifts, n_causes * self.n_periods)
        self.size, self.strength, self.ridge, self.n_causes = size, strength, ridge, n_causes
        self.n_contrasts, self.span = columns.shape
        self.columns = indices_of(columns, self.n_contrasts * self.span)
        cdef const double* given = doubles_of(weights, self.n_contrasts * self.span)
        self.weights, self.frees_level = self.arena.doubles(self.n_contrasts * self.span), True
        self.low, self.row_at = self.arena.indices(size), self.arena.indices(size)
        for i in range(size):
            self.low[i] = i
        for i in range(self.n_periods):
            at = self.band.first[i] * n_causes
            for k in range(at, at + self.band.width * n_causes):
                self.low[k] = min(self.low[k], at)
        for i in range(self.n_contrasts):
            total = extent = 0.0
            at = self.columns[i * self.span]
            for k in range(i * self.span, (i + 1) * self.span):
                self.low[self.columns[k]] = min(self.low[self.columns[k]], at)
                self.weights[k] = given[k]
                total, extent = total + given[k], extent + fabs(given[k])
            self.largest_gain = max(self.largest_gain, extent * extent)
            self.frees_level &= fabs(total) <= 1e-12 * extent
        self.gap = 1
        self.lay_out()

    cdef int lay_out(self) except -1:
        """Cholesky's factor fills in only between a row's first entry and the diagonal."""
        cdef Py_ssize_t i
        self.n_stored = 0
        for i in range(self.size):
            self.row_at[i] = self.n_stored - self.low[i]
            self.n_stored += i + 1 - self.low[i]
        self.factor = self.arena.doubles(self.n_stored)
        return 0

    cdef int widen(self) except -1:
        """Make room for a full Hessian."""
        if 2 * self.n_stored < self.size * (self.size + 1):
            memset(self.low, 0, self.size * sizeof(Py_ssize_t))
            self.lay_out()
        return 0

    cdef void expand(self, const double* coef, double* by_period) noexcept nogil:
        """by_period = B @ coef, for one cause after another."""
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, slot = 0, cause, t, k
        cdef const double* touched
        cdef double total
        for cause in range(step):
            for t in range(self.n_periods):
                touched = coef + band.first[t] * step + cause
                total = self.shifts[slot] if self.shifts else 0.0
                for k in range(band.width):
                    total += band.values[t * band.width + k] * touched[k * step]
                by_period[slot] = total
                slot += 1

    cdef void project(self, const double* by_period, double* out) noexcept nogil:
        """out = B.T @ by_period."""
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, cause, t, k
        cdef double* touched
        memset(out, 0, self.size * sizeof(double))
        for cause in range(step):
            for t in range(self.n_periods):
                touched = out + band.first[t] * step + cause
                for k in range(band.width):
                    touched[k * step] += band.values[t * band.width + k] * by_period[t]
            by_period += self.n_periods

    cdef double contrast(self, const double* coef, Py_ssize_t i) noexcept nogil:
        """Entry i of D @ coef."""
        cdef double total = 0.0
        cdef Py_ssize_t k
        for k in range(i * self.span, (i + 1) * self.span):
            total += self.weights[k] * coef[self.columns[k]]
        return total

    cdef double penalize(self, const double* coef, double* gradient) noexcept nogil:
        """Return the penalty, and add its gradient to `gradient`."""
        cdef double total = 0.0, contrast
        cdef Py_ssize_t i, k
        for i in range(self.n_contrasts):
            contrast = self.contrast(coef, i)
            total += self.strength * contrast * contrast
            for k in range(i * self.span, (i + 1) * self.span):
                gradient[self.columns[k]] += self.strength * contrast * self.weights[k]
        for i in range(self.size):
            total += self.ridge * coef[i] * coef[i]
            gradient[i] += self.ridge * coef[i]
        return 0.5 * total

    cdef void accumulate(
        self, const double* weight, const double* extra, double* out, const Py_ssize_t* row_at
    ) noexcept nogil:
        """Add the lower triangle of B.T @ W @ B, and that of `extra` unless it is NULL.

        `weight` is by pair of causes and period. Row i of the result starts at out[row_at[i]].
        """
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, t, i, j, k, a, b, low
        cdef const double* values
        cdef double* row
        for k in range(step * step):
            a, b = k // step, k % step
            for t in range(self.n_periods):
                if weight[k * self.n_periods + t] == 0.0:
                    continue
                values, low = band.values + t * band.width, band.first[t] * step
                for i in range(band.width):
                    row = out + row_at[low + i * step + a] + low + b
                    for j in range(i + (b <= a)):
                        row[j * step] += weight[k * self.n_periods + t] * values[i] * values[j]
        for i in range(self.size if extra else 0):
            for j in range(i + 1):
                out[row_at[i] + j] += extra[i * self.size + j]

    cdef void factorize(self, const double* weight, const double* extra) noexcept nogil:
        """Factor what `accumulate` gives, plus the penalty's Hessian, as L @ L.T."""
        cdef const Py_ssize_t* low = self.low
        cdef Py_ssize_t i, j, k
        cdef double* row
        cdef double* above
        cdef double value
        memset(self.factor, 0, self.n_stored * sizeof(double))
        self.gap = 1 if extra else self.n_causes
        # Unless the causes meet, each is factored by itself.
        for k in range(self.n_causes * self.n_causes):
            for i in range(self.n_periods if k % (self.n_causes + 1) and self.gap > 1 else 0):
                if weight[k * self.n_periods + i]:
                    self.gap = 1
        self.accumulate(weight, extra, self.factor, self.row_at)
        for k in range(self.n_contrasts):
            for i in range(k * self.span, (k + 1) * self.span):
                row = self.factor + self.row_at[self.columns[i]]
                for j in range(k * self.span, i + 1):
                    row[self.columns[j]] += self.strength * self.weights[i] * self.weights[j]
        for i in range(self.size):
            row = self.factor + self.row_at[i]
            for j from self.first_entry(i, low[i]) <= j <= i by self.gap:
                above = self.factor + self.row_at[j]
                k = self.first_entry(j, max(low[i], low[j]))
                value = row[j] - dot(row + k, above + k, j - k, self.gap)
                if j < i:
                    row[j] = value * above[j]
                else:  # a pivot lost to rounding is floored at the rounding's size
                    row[i] = 1.0 / sqrt(max(value, 1e-15 * fabs(row[i])) + self.ridge)

    cdef Py_ssize_t first_entry(self, Py_ssize_t i, Py_ssize_t low) noexcept nogil:
        """Of the factor's row i, from column `low` on."""
        return low if self.gap == 1 else low + (i - low) % self.gap

    cdef void forward(self, double* x) noexcept nogil:
        """x = inverse(L) @ x."""
        cdef Py_ssize_t i, low
        cdef const double* row
        for i in range(self.size):
            row, low = self.factor + self.row_at[i], self.first_entry(i, self.low[i])
            x[i] = (x[i] - dot(row + low, x + low, i - low, self.gap)) * row[i]

    cdef void backward(self, double* x) noexcept nogil:
        """x = inverse(L.T) @ x."""
        cdef Py_ssize_t i, k
        cdef const double* row
        cdef double value
        for i in range(self.size - 1, -1, -1):
            row = self.factor + self.row_at[i]
            x[i] = value = x[i] * row[i]
            if self.gap == 1:  # which the compiler can turn into vectors
                for k in range(self.low[i], i):
                    x[k] -= row[k] * value
                continue
            for k from self.first_entry(i, self.low[i]) <= k < i by self.gap:
                x[k] -= row[k] * value

    cdef double log_determinant(self) noexcept nogil:
        """That of L @ L.T."""
        cdef double total = 0.0
        cdef Py_ssize_t i
        for i in range(self.size):
            total -= 2.0 * log(self.factor[self.row_at[i] + i])
        return total

    cdef double degrees_of_freedom(self, double* scratch) noexcept nogil:
        """The trace of the baseline's own hat matrix, at the last factorisation."""
        cdef double lost = 0.0
        cdef Py_ssize_t i, k
        for i in range(self.n_contrasts):
            if self.n_stored == self.size:  # diagonal, so each contrast has one entry
                lost += (self.weights[i] * self.factor[self.columns[i]]) ** 2
                continue
            memset(scratch, 0, self.size * sizeof(double))
            for k in range(i * self.span, (i + 1) * self.span):
                scratch[self.columns[k]] += self.weights[k]
            self.forward(scratch)
            lost += kernels.dot(scratch, scratch, self.size)
        return self.size - self.strength * lost
