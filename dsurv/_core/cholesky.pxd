from dsurv._core.runtime cimport Arena


cdef class Cholesky:
    cdef Arena arena
    cdef Py_ssize_t size, stride, limit
    cdef double* rows
    cdef double* rotations
    cdef Py_ssize_t* members  # the matrix's index that each row stands for
    cdef char* is_member
    cdef void clear(self) noexcept nogil
    cdef double* next_row(self) except NULL nogil
    cdef void append(self, Py_ssize_t member) noexcept nogil
    cdef void remove(self, Py_ssize_t slot) noexcept nogil
    cdef void solve(self, double* x) noexcept nogil
    cdef double inverse_form(self, double* x, Py_ssize_t start) noexcept nogil
