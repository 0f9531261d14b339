from dsurv._core.kernels.table cimport Band
from dsurv._core.common.runtime cimport Arena


cdef class Basis:
    cdef Arena arena
    cdef object arrays
    cdef Band band
    cdef Py_ssize_t n_periods, n_causes, size
    cdef const double* shifts
    cdef double strength, ridge
    # The rows of D, each with `span` entries:
    cdef Py_ssize_t n_contrasts, span
    cdef const Py_ssize_t* columns
    cdef double* weights
    cdef double largest_gain  # the most that the penalty's Hessian magnifies by, per strength
    cdef bint frees_level  # whether a constant goes unpenalised
    # L[i, j] is factor[row_at[i] + j] from j = low[i] on, with reciprocals on the diagonal.
    cdef Py_ssize_t* low
    cdef Py_ssize_t* row_at
    cdef Py_ssize_t n_stored
    cdef double* factor
    cdef Py_ssize_t gap  # between its entries that are not zero: 1, or the number of causes
    cdef int lay_out(self) except -1
    cdef int widen(self) except -1
    cdef void expand(self, const double* coef, double* by_period) noexcept nogil
    cdef void project(self, const double* by_period, double* out) noexcept nogil
    cdef double contrast(self, const double* coef, Py_ssize_t i) noexcept nogil
    cdef double penalize(self, const double* coef, double* gradient) noexcept nogil
    cdef void accumulate(
        self, const double* weight, const double* extra, double* out, const Py_ssize_t* row_at
    ) noexcept nogil
    cdef void factorize(self, const double* weight, const double* extra) noexcept nogil
    cdef Py_ssize_t first_entry(self, Py_ssize_t i, Py_ssize_t low) noexcept nogil
    cdef void forward(self, double* x) noexcept nogil
    cdef void backward(self, double* x) noexcept nogil
    cdef double log_determinant(self) noexcept nogil
    cdef double degrees_of_freedom(self, double* scratch) noexcept nogil
