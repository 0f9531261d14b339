from dsurv._core.common.cholesky cimport Cholesky
from dsurv._core.common.runtime cimport Arena
from dsurv._core.newton.working_set cimport WorkingSet


cdef class Descent:
    cdef Arena arena
    cdef WorkingSet working
    cdef Cholesky factor
    cdef bint factor_is_inexact
    cdef Py_ssize_t wasted_rounds
    cdef double* l1  # by member of the working set
    cdef double* l2  # this and the rest by position in it
    cdef double* value
    cdef double* gradient
    cdef double* target
    cdef double* change
    cdef double* rhs  # of Newton's equations
    cdef double* scratch
    cdef double* row_bounds  # on the curvature within a group; 0 until it is needed
    cdef double* moved_rows
    cdef double* moved_baseline
    cdef Py_ssize_t* order
    cdef unsigned long long random
    cdef void shuffle(self) noexcept nogil
    cdef int minimize(self, double tolerance) except -1 nogil
    cdef int minimize_without_gram(self, double tolerance) except -1 nogil
    cdef double violation(self, Py_ssize_t g) noexcept nogil
    cdef void update_group(self, Py_ssize_t g) noexcept nogil
    cdef void forget_factor(self) noexcept nogil
    cdef int factor_active(self) except -1 nogil
    cdef int find_target(self) except -1 nogil
    cdef void move_to_target(self) noexcept nogil
    cdef double penalty(self, const double* value) noexcept nogil
