"""A banded basis for the baseline, with a difference penalty on its coefficients."""

cimport cython
from libc.math cimport fabs, sqrt
from libc.string cimport memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.runtime cimport doubles_of, indices_of


@cython.final
cdef class Basis:
    """The basis B, with the penalty (strength |D a|^2 + ridge |a|^2) / 2.

    Row t of B holds values[t] from column first[t] on. D takes differences of `order`.
    Each cause has its own coefficients, interleaved so that their Hessian stays banded; `size`
    counts them all. `shifts` are added to the curves.
    """

    def __init__(
        self, first, values, Py_ssize_t size, Py_ssize_t order, double strength, double ridge,
        Py_ssize_t n_causes, shifts,
    ):
        cdef Py_ssize_t k
        self.arena, self.arrays = Arena(), (first, values, shifts)
        self.n_periods, self.band.width = values.shape
        self.band.first = indices_of(first, self.n_periods)
        self.band.values = doubles_of(values, self.n_periods * self.band.width)
        if shifts is not None:
            self.shifts = doubles_of(shifts, n_causes * self.n_periods)
        self.size, self.order, self.strength, self.ridge = size, order, strength, ridge
        self.n_causes, self.n_differences = n_causes, size - order * n_causes
        self.reach = max(self.band.width * n_causes - 1, order * n_causes)
        self.factor = self.arena.doubles(size * (self.reach + 1))
        self.stencil = self.arena.doubles(order + 1)
        self.stencil[0] = 1.0
        for k in range(order):
            self.stencil[k + 1] = -self.stencil[k] * (order - k) / (k + 1)

    cdef int widen(self) except -1:
        """Make room for a Hessian that is not banded."""
        self.reach = max(self.reach, self.size - 1)
        self.factor = self.arena.doubles(self.size * (self.reach + 1))
        return 0

    cdef void expand(self, const double* coef, double* by_period) noexcept nogil:
        """by_period = B @ coef, for one cause after another."""
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, slot = 0, cause, t, k
        cdef const double* own
        cdef double total
        for cause in range(step):
            for t in range(self.n_periods):
                own = coef + band.first[t] * step + cause
                total = self.shifts[slot] if self.shifts else 0.0
                for k in range(band.width):
                    total += band.values[t * band.width + k] * own[k * step]
                by_period[slot] = total
                slot += 1

    cdef void project(self, const double* by_period, double* out) noexcept nogil:
        """out = B.T @ by_period."""
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, cause, t, k
        cdef double* own
        memset(out, 0, self.size * sizeof(double))
        for cause in range(step):
            for t in range(self.n_periods):
                own = out + band.first[t] * step + cause
                for k in range(band.width):
                    own[k * step] += band.values[t * band.width + k] * by_period[t]
            by_period += self.n_periods

    cdef double difference(self, const double* coef, Py_ssize_t i) noexcept nogil:
        """Entry i of D @ coef."""
        cdef double total = 0.0
        cdef Py_ssize_t k
        for k in range(self.order + 1):
            total += self.stencil[k] * coef[i + k * self.n_causes]
        return total

    cdef double penalize(self, const double* coef, double* slope) noexcept nogil:
        """Return the penalty, and add its gradient to `slope`."""
        cdef double total = 0.0, difference
        cdef Py_ssize_t i, k
        for i in range(self.n_differences):
            difference = self.difference(coef, i)
            total += self.strength * difference * difference
            for k in range(self.order + 1):
                slope[i + k * self.n_causes] += self.strength * difference * self.stencil[k]
        for i in range(self.size):
            total += self.ridge * coef[i] * coef[i]
            slope[i] += self.ridge * coef[i]
        return 0.5 * total

    cdef void accumulate(
        self, const double* weight, const double* extra, double* out, Py_ssize_t stride
    ) noexcept nogil:
        """Add the lower triangle of B.T @ W @ B, and that of `extra` unless it is NULL.

        `weight` is by pair of causes and period.
        """
        cdef Band band = self.band
        cdef Py_ssize_t step = self.n_causes, t, i, j, k, a, b, low
        cdef const double* values
        cdef double* row
        for k in range(step * step):
            a, b = k // step, k % step
            for t in range(self.n_periods):
                values, low = band.values + t * band.width, band.first[t] * step
                for i in range(band.width):
                    row = out + (low + i * step + a) * stride + low + b
                    for j in range(i + (b <= a)):
                        row[j * step] += weight[k * self.n_periods + t] * values[i] * values[j]
        for i in range(self.size if extra else 0):
            for j in range(i + 1):
                out[i * stride + j] += extra[i * self.size + j]

    cdef void factorize(self, const double* weight, const double* extra) noexcept nogil:
        """Factor what `accumulate` gives, plus the penalty's Hessian, as L @ L.T.

        L[i, j] is kept at factor[(i + 1) * reach + j], with reciprocals on the diagonal.
        """
        cdef Py_ssize_t reach = self.reach, step = self.n_causes, i, j, k
        cdef double* row
        cdef double* above
        cdef double value
        memset(self.factor, 0, self.size * (reach + 1) * sizeof(double))
        self.accumulate(weight, extra, self.factor + reach, reach)
        for k in range(self.n_differences):
            for i in range(self.order + 1):
                row = self.factor + (k + i * step + 1) * reach + k
                for j in range(i + 1):
                    row[j * step] += self.strength * self.stencil[i] * self.stencil[j]
        for i in range(self.size):
            row = self.factor + (i + 1) * reach
            for j in range(max(0, i - reach), i + 1):
                above = self.factor + (j + 1) * reach
                value = row[j]
                for k in range(max(0, i - reach), j):
                    value -= row[k] * above[k]
                if j < i:
                    row[j] = value * above[j]
                else:  # a pivot lost to rounding is floored at the rounding's size
                    row[i] = 1.0 / sqrt(max(value, 1e-15 * fabs(row[i])) + self.ridge)

    cdef void forward(self, double* x) noexcept nogil:
        """x = inverse(L) @ x."""
        cdef Py_ssize_t reach = self.reach, i, k
        cdef const double* row
        cdef double value
        for i in range(self.size):
            row = self.factor + (i + 1) * reach
            value = x[i]
            for k in range(max(0, i - reach), i):
                value -= row[k] * x[k]
            x[i] = value * row[i]

    cdef void backward(self, double* x) noexcept nogil:
        """x = inverse(L.T) @ x."""
        cdef Py_ssize_t reach = self.reach, i, k
        cdef double value
        for i in range(self.size - 1, -1, -1):
            value = x[i]
            for k in range(min(self.size - 1, i + reach), i, -1):
                value -= self.factor[(k + 1) * reach + i] * x[k]
            x[i] = value * self.factor[(i + 1) * reach + i]

    cdef double degrees_of_freedom(self, double* scratch) noexcept nogil:
        """The trace of the baseline's own hat matrix, at the last factorisation."""
        cdef double lost = 0.0
        cdef Py_ssize_t i, k
        for i in range(self.n_differences):
            if self.reach == 0:
                lost += self.factor[i] * self.factor[i]
                continue
            memset(scratch, 0, self.size * sizeof(double))
            for k in range(self.order + 1):
                scratch[i + k * self.n_causes] = self.stencil[k]
            self.forward(scratch)
            lost += kernels.dot(scratch, scratch, self.size)
        return self.size - self.strength * lost
