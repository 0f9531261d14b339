"""A banded basis for the baseline, with a difference penalty on its coefficients."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset

from dsurv._core.dispatch cimport kernels
from dsurv._core.runtime cimport doubles_of, indices_of


@cython.final
cdef class Basis:
    """The basis B, with the penalty (strength |D a|^2 + ridge |a|^2) / 2.

    Row t of B holds values[t] from column first[t] on. D takes differences of `order`.
    """

    def __init__(
        self, first, values, Py_ssize_t size, Py_ssize_t order, double strength, double ridge
    ):
        cdef Py_ssize_t k
        self.arena, self.arrays = Arena(), (first, values)
        self.n_periods, self.band.width = values.shape
        self.band.first = indices_of(first, self.n_periods)
        self.band.values = doubles_of(values, self.n_periods * self.band.width)
        self.size, self.order, self.strength, self.ridge = size, order, strength, ridge
        self.reach = max(self.band.width - 1, order)
        self.factor = self.arena.doubles(size * (self.reach + 1))
        self.stencil = self.arena.doubles(order + 1)
        self.stencil[0] = 1.0
        for k in range(order):
            self.stencil[k + 1] = -self.stencil[k] * (order - k) / (k + 1)

    cdef void expand(self, const double* coef, double* by_period) noexcept nogil:
        """by_period = B @ coef."""
        cdef Band band = self.band
        cdef Py_ssize_t t, k
        cdef double total
        for t in range(self.n_periods):
            total = 0.0
            for k in range(band.width):
                total += band.values[t * band.width + k] * coef[band.first[t] + k]
            by_period[t] = total

    cdef void project(self, const double* by_period, double* out) noexcept nogil:
        """out = B.T @ by_period."""
        cdef Band band = self.band
        cdef Py_ssize_t t, k
        memset(out, 0, self.size * sizeof(double))
        for t in range(self.n_periods):
            for k in range(band.width):
                out[band.first[t] + k] += band.values[t * band.width + k] * by_period[t]

    cdef double difference(self, const double* coef, Py_ssize_t i) noexcept nogil:
        """Entry i of D @ coef."""
        cdef double total = 0.0
        cdef Py_ssize_t k
        for k in range(self.order + 1):
            total += self.stencil[k] * coef[i + k]
        return total

    cdef double penalize(self, const double* coef, double* slope) noexcept nogil:
        """Return the penalty, and add its gradient to `slope`."""
        cdef double total = 0.0, difference
        cdef Py_ssize_t i, k
        for i in range(self.size - self.order):
            difference = self.difference(coef, i)
            total += self.strength * difference * difference
            for k in range(self.order + 1):
                slope[i + k] += self.strength * difference * self.stencil[k]
        for i in range(self.size):
            total += self.ridge * coef[i] * coef[i]
            slope[i] += self.ridge * coef[i]
        return 0.5 * total

    cdef void factorize(self, const double* weight) noexcept nogil:
        """Factor B.T @ diag(weight) @ B plus the penalty's Hessian as L @ L.T.

        L[i, j] is kept at factor[(i + 1) * reach + j], with reciprocals on the diagonal.
        """
        cdef Band band = self.band
        cdef Py_ssize_t reach = self.reach, t, i, j, k
        cdef const double* values
        cdef double* row
        cdef double* above
        cdef double value
        memset(self.factor, 0, self.size * (reach + 1) * sizeof(double))
        for t in range(self.n_periods):
            values = band.values + t * band.width
            for i in range(band.width):
                row = self.factor + (band.first[t] + i + 1) * reach + band.first[t]
                for j in range(i + 1):
                    row[j] += weight[t] * values[i] * values[j]
        for k in range(self.size - self.order):
            for i in range(self.order + 1):
                row = self.factor + (k + i + 1) * reach + k
                for j in range(i + 1):
                    row[j] += self.strength * self.stencil[i] * self.stencil[j]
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
                    row[i] = 1.0 / sqrt(max(value, 1e-15 * row[i]) + self.ridge)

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
        for i in range(self.size - self.order):
            if self.reach == 0:
                lost += self.factor[i] * self.factor[i]
                continue
            memset(scratch, 0, self.size * sizeof(double))
            for k in range(self.order + 1):
                scratch[i + k] = self.stencil[k]
            self.forward(scratch)
            lost += kernels.dot(scratch, scratch, self.size)
        return self.size - self.strength * lost
