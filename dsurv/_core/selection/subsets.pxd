from dsurv._core.newton.solver cimport Newton
from dsurv._core.common.runtime cimport Arena
from dsurv._core.newton.working_set cimport WorkingSet


cdef class Subsets:
    cdef Arena arena
    cdef object arrays
    cdef Newton solver
    cdef WorkingSet working
    cdef const double* prices
    cdef const double* costs
    cdef double n_cells, widest, scale, constant, log_det
    cdef double* chosen  # by group of the design, 1.0 or 0.0
    cdef char* is_frozen
    cdef Py_ssize_t n_chosen, size, stride
    cdef double* matrix
    cdef double* block
    cdef double* factors
    cdef double* inverses
    cdef double* target
    cdef double* ridges
    cdef double* log_ridges
    cdef Py_ssize_t* places
    cdef double entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil
    cdef double prior_ridge(self, Py_ssize_t group) noexcept nogil
    cdef int approximate(self) except -1 nogil
    cdef int build(self) except -1 nogil
    cdef int rescale(self) except -1 nogil
    cdef double largest_shift(self) noexcept nogil
    cdef double value(self) noexcept nogil
    cdef int toggle(self, Py_ssize_t member) except -1 nogil
    cdef void sweep(self, Py_ssize_t start, Py_ssize_t stop, double sign) noexcept nogil
    cdef double change(self, Py_ssize_t a, Py_ssize_t b) except? -1.0 nogil
    cdef Py_ssize_t improve(self, Py_ssize_t most_moves) except -1 nogil
