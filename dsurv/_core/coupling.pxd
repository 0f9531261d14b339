cimport cython

from dsurv._core.basis cimport Basis
from dsurv._core.frailty cimport Frailty
from dsurv._core.kernels.table cimport Columns
from dsurv._core.runtime cimport Arena


@cython.final
cdef class Coupling:
    cdef Arena arena
    cdef Frailty frailty
    # Under late entry a line of `stride` holds the clusters twice, the second time from `half` on.
    cdef Py_ssize_t m, stride, half, capacity
    cdef bint is_active
    cdef double variance
    # By cluster:
    cdef double* mean
    cdef double* spread
    cdef double* entry_variance
    cdef double* factor
    cdef double* sums  # of the curvature; then of that times each basis function and each member
    cdef double* rows
    cdef double* among_basis
    cdef double* projected  # for the cells before entry, laid out as the working set's
    cdef void freeze(self) noexcept nogil
    cdef int reserve(self, Py_ssize_t old, Py_ssize_t size) except -1 nogil
    cdef int sweep(self, double* offset, Py_ssize_t begin, Py_ssize_t end) except -1 nogil
    cdef int sweep_before(self, Py_ssize_t begin, Py_ssize_t end) except -1 nogil
    cdef void add(
        self, double* sums, const double* values, Py_ssize_t begin, Py_ssize_t rows
    ) noexcept nogil
    cdef double* line(self, Py_ssize_t k) noexcept nogil
    cdef void add_basis(
        self, Py_ssize_t begin, Py_ssize_t rows, const double* lines, Py_ssize_t stride,
        Py_ssize_t low, Py_ssize_t high,
    ) noexcept nogil
    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature
    ) noexcept nogil
    cdef Columns lines(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void size_terms(self) noexcept nogil
    cdef void contrast(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int subtract(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil
