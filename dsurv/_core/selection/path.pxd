cimport cython

from dsurv._core.newton.solver cimport Newton


@cython.final
cdef class Path:
    cdef Newton solver
    cdef object arrays
    cdef const double* weights
    cdef const double* ridges
    cdef double l1_ratio, floor, concavity, tol, unit
    cdef readonly double entry, alpha_max
    # The last three penalties solved, and the earlier two's solutions, the later first.
    cdef double alpha, previous_alpha, oldest_alpha
    cdef double* previous_coef
    cdef double* previous_gradient
    cdef double length(self, Py_ssize_t g) noexcept nogil
    cdef Py_ssize_t n_active(self) noexcept nogil
    cdef double set_penalty(self, double alpha) noexcept nogil
    cdef int reach(self, double alpha) except -1 nogil
    cdef int advance(self, double alpha, double tol) except -1 nogil
    cdef void extrapolate(self, double alpha) noexcept nogil
