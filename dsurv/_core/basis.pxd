from dsurv._core.kernels.table cimport Band
from dsurv._core.runtime cimport Arena


cdef class Basis:
    cdef Arena arena
    cdef object arrays
    cdef Band band
    cdef Py_ssize_t n_periods, n_causes, size, order, n_differences, reach
    cdef const double* shifts
    cdef double strength, ridge
    cdef double* stencil
    cdef double* factor
    cdef int widen(self) except -1
    cdef void expand(self, const double* coef, double* by_period) noexcept nogil
    cdef void project(self, const double* by_period, double* out) noexcept nogil
    cdef double difference(self, const double* coef, Py_ssize_t i) noexcept nogil
    cdef double penalize(self, const double* coef, double* slope) noexcept nogil
    cdef void accumulate(
        self, const double* weight, const double* extra, double* out, Py_ssize_t stride
    ) noexcept nogil
    cdef void factorize(self, const double* weight, const double* extra) noexcept nogil
    cdef void forward(self, double* x) noexcept nogil
    cdef void backward(self, double* x) noexcept nogil
    cdef double degrees_of_freedom(self, double* scratch) noexcept nogil
