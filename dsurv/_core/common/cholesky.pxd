from dsurv._core.common.runtime cimport Arena, Watch


cdef class Cholesky:
    cdef Arena arena
    cdef Py_ssize_t size, stride, limit
    cdef double* rows
    cdef double* rotations
    cdef Py_ssize_t* members  # the matrix's index that each row stands for
    cdef char* is_member
    cdef void clear(self) noexcept nogil
    cdef double* append(self, Py_ssize_t member) except NULL nogil
    cdef int complete(self, Py_ssize_t old, Watch watch) except -1 nogil
    cdef void remove(self, Py_ssize_t slot) noexcept nogil
    cdef void solve(self, double* x) noexcept nogil
    cdef double inverse_form(self, double* x, Py_ssize_t start) noexcept nogil
