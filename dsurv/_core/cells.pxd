from dsurv._core.kernels.table cimport Sweep, Tiles
from dsurv._core.runtime cimport Arena


cdef class Cells:
    cdef Arena arena
    cdef Tiles tiles
    cdef Sweep state
    cdef Py_ssize_t n_rows  # padded
    cdef Py_ssize_t n_periods
    cdef Py_ssize_t n_layers  # of offsets and of slopes by row: one, and one for each profile
    cdef object profiles
    cdef double work  # the cost of a sweep, in multiply-adds
    cdef double* events  # weighted, by period
    cdef double* by_period
    cdef void set_baseline(self, const double* baseline) noexcept nogil
    cdef double sweep(self, int want, Py_ssize_t begin, Py_ssize_t end) noexcept nogil
    cdef double finish(self, int want) noexcept nogil
    cdef double sweep_all(self, int want, const double* offset) noexcept nogil
