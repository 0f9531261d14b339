from dsurv._core.kernels.table cimport PAD, Spectra, Triangle
from dsurv._core.common.runtime cimport Arena, Watch


cdef class Batch:
    cdef Arena arena
    cdef Watch watch
    cdef Spectra spectra
    cdef Py_ssize_t filled, skip
    cdef bint has_few_rows  # in some lane, no more than there are columns
    cdef bint is_tridiagonal
    cdef double tolerance
    cdef double[PAD] norms
    cdef double[PAD] at_risk
    cdef double* means
    cdef void add(
        self, const Triangle* factor, Py_ssize_t n_rows, const double* events
    ) noexcept nogil
    cdef int decompose(self) except -1 nogil
    cdef int rotate(self) except -1 nogil
    cdef void put(self, Py_ssize_t lane, const double* x) noexcept nogil
    cdef void solve(self) noexcept nogil
    cdef void take(self, Py_ssize_t lane, double* x) noexcept nogil
    cdef void clear(self) noexcept nogil
