cimport cython

from dsurv._core.basis cimport Basis
from dsurv._core.frailty cimport Frailty
from dsurv._core.kernels.table cimport Columns
from dsurv._core.runtime cimport Arena


@cython.final
cdef class Coupling:
    cdef Arena arena
    cdef Frailty frailty
    cdef Py_ssize_t m, stride, capacity
    cdef bint is_active
    cdef double variance
    # By cluster:
    cdef double* mean
    cdef double* spread
    cdef double* factor
    cdef double* sums  # of the curvature; then of that times each basis function and each member
    cdef double* rows
    cdef double* among_basis
    cdef void freeze(self) noexcept nogil
    cdef int reserve(self, Py_ssize_t old, Py_ssize_t size) except -1 nogil
    cdef void sweep(self, double* offset, Py_ssize_t begin, Py_ssize_t end) noexcept nogil
    cdef void add(
        self, Py_ssize_t line, const double* values, Py_ssize_t begin, Py_ssize_t rows
    ) noexcept nogil
    cdef void add_basis(
        self, Py_ssize_t begin, Py_ssize_t rows, const double* lines, Py_ssize_t stride,
        Py_ssize_t low, Py_ssize_t high,
    ) noexcept nogil
    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature
    ) noexcept nogil
    cdef Columns lines(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int subtract(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil
