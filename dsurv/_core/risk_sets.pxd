from dsurv._core.design cimport Design
from dsurv._core.kernels.table cimport Triangle
from dsurv._core.runtime cimport Arena


cdef class RiskSets:
    cdef Arena arena
    cdef object arrays
    cdef Design design
    cdef bint standardize
    cdef Py_ssize_t n_rows, n_times, size, stride
    cdef const Py_ssize_t* first
    cdef const Py_ssize_t* stop
    cdef const double* weight
    cdef double* x
    cdef double* gains  # from adding the row `newest`, which is -1 if the factor is another
    cdef Py_ssize_t newest
    cdef Py_ssize_t n_added  # rows in the factor at hand
    cdef int allocate(self, Triangle* factor) except -1 nogil
    cdef void read(self, Py_ssize_t row, double* x) noexcept nogil
    cdef int add(self, Triangle factor, Py_ssize_t row) except -1 nogil
    cdef int walk(self, double ridge) except -1 nogil
    cdef int walk_range(
        self, Triangle factor, Py_ssize_t low, Py_ssize_t high, Py_ssize_t* rows, Py_ssize_t count
    ) except -1 nogil
    cdef int visit(self, Py_ssize_t time, Triangle factor) except -1 nogil
