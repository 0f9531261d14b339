from dsurv._core.likelihood.design cimport Design
from dsurv._core.kernels.table cimport Block, Triangle
from dsurv._core.common.runtime cimport Arena

cdef struct Span:
    # The times low <= k < high, and rows that are at risk at some of them, sorted by stop.
    Py_ssize_t low
    Py_ssize_t high
    Py_ssize_t* rows
    Py_ssize_t count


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
    cdef Py_ssize_t n_at_risk, n_moves
    cdef Py_ssize_t newest  # the last move, or -1
    # That move is in this lane of the block, or at -1 it was made alone and left `gains`.
    cdef Py_ssize_t lane
    cdef Block block
    cdef double* gains
    cdef bint is_behind  # the factor lacks rows of the block
    cdef bint is_block_solved

    cdef inline double weight_of(self, Py_ssize_t move) noexcept nogil:
        return self.weight[move] if move >= 0 else -self.weight[~move]

    cdef inline Py_ssize_t due(self, Py_ssize_t move) noexcept nogil:
        """A move is made before the first visit to a time below this."""
        return self.stop[move] if move >= 0 else self.first[~move]

    cdef int allocate(self, Triangle* factor, const double* source) except -1 nogil
    cdef void read(self, Py_ssize_t row, double* x) noexcept nogil
    cdef void read_into_lane(self, Py_ssize_t row, double* lane) noexcept nogil
    cdef int move(
        self, const Triangle* factor, const Py_ssize_t* moves, Py_ssize_t count
    ) except -1 nogil
    cdef bint start_block(self, const Triangle* factor, const Py_ssize_t* moves) noexcept nogil
    cdef void catch_up(self, const Triangle* factor) noexcept nogil
    cdef const double* solve_newest(self, const Triangle* factor, Py_ssize_t* step) noexcept nogil
    cdef double least_pivot(self, const Triangle* factor) noexcept nogil
    cdef int walk(self, double ridge) except -1 nogil
    cdef int walk_range(
        self, const Triangle* factor, Py_ssize_t n_at_risk, Span span
    ) except -1 nogil
    cdef int add_covering(self, const Triangle* factor, Span* span) except -1 nogil
    cdef Py_ssize_t sweep(
        self, const Triangle* factor, Span moves, const double* floor
    ) except -1 nogil
    cdef Py_ssize_t sweep_with_entries(self, const Triangle* factor, Span span) except -1 nogil
    cdef int visit(self, Py_ssize_t time, const Triangle* factor) except -1 nogil
