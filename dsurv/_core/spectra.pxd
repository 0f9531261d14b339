from dsurv._core.kernels.table cimport PAD, Spectra, Triangle
from dsurv._core.runtime cimport Arena, Watch


cdef class Batch:
    cdef Arena arena
    cdef Watch watch
    cdef Spectra spectra
    cdef Py_ssize_t filled, skip
    cdef double tolerance
    cdef double[PAD] norms
    cdef double[PAD] at_risk
    cdef double* means
    cdef void add(self, Triangle factor, const double* events) noexcept nogil
    cdef int decompose(self) except -1 nogil
    cdef void put(self, Py_ssize_t lane, const double* x) noexcept nogil
    cdef void take(self, Py_ssize_t lane, double* x) noexcept nogil
    cdef void clear(self) noexcept nogil
