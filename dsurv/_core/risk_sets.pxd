from dsurv._core.design cimport Design
from dsurv._core.kernels.table cimport Block, Triangle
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
    cdef Py_ssize_t n_added, newest  # the rows at risk so far, and the last of them or -1
    # The newest row is in this lane of the block, or at -1 it went in alone and left `gains`.
    cdef Py_ssize_t lane
    cdef Block block
    cdef double* gains
    cdef bint is_behind  # the factor lacks rows of the block
    cdef bint is_block_solved
    cdef int allocate(self, Triangle* factor) except -1 nogil
    cdef void read(self, Py_ssize_t row, double* x) noexcept nogil
    cdef void read_into_lane(self, Py_ssize_t row, double* lane) noexcept nogil
    cdef int add(self, Triangle factor, const Py_ssize_t* rows, Py_ssize_t count) except -1 nogil
    cdef bint start_block(self, Triangle factor, const Py_ssize_t* rows) noexcept nogil
    cdef void catch_up(self, Triangle factor) noexcept nogil
    cdef const double* solve_newest(self, Triangle factor, Py_ssize_t* step) noexcept nogil
    cdef int walk(self, double ridge) except -1 nogil
    cdef int walk_range(
        self, Triangle factor, Py_ssize_t low, Py_ssize_t high, Py_ssize_t* rows, Py_ssize_t count
    ) except -1 nogil
    cdef int visit(self, Py_ssize_t time, Triangle factor) except -1 nogil
