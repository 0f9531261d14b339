from dsurv._core.likelihood.design cimport Design
from dsurv._core.likelihood.gather cimport Slab
from dsurv._core.kernels.table cimport Columns


cdef class SparseDesign(Design):
    # Column j holds `values` at `rows`, from bounds[j] to bounds[j + 1], less lifts[j] everywhere.
    cdef Py_ssize_t* bounds
    cdef int* rows
    cdef double* lifts
    cdef Py_ssize_t* spans  # where each column's entries in the last block start and stop
    cdef double* scratch
    cdef Py_ssize_t room
    cdef int keep_indicators(self, Py_ssize_t group, factor, Py_ssize_t n) except -1
    cdef int keep(
        self, Py_ssize_t group, Slab slab, const Py_ssize_t* rows, Py_ssize_t n_fitted,
        Py_ssize_t count, bint has_zeros,
    ) except -1 nogil
    cdef Py_ssize_t find(self, Py_ssize_t home, Py_ssize_t row) noexcept nogil
    cdef Py_ssize_t skip(self, Py_ssize_t home, Py_ssize_t at, Py_ssize_t row) noexcept nogil
    cdef double* reserve(self, Py_ssize_t size) except NULL nogil
    cdef int add_products(
        self, const Py_ssize_t* homes, Py_ssize_t old, Py_ssize_t count, Py_ssize_t begin,
        Py_ssize_t rows, const double* weight, Columns lines, double* cross,
        Py_ssize_t cross_stride, double* gram, Py_ssize_t gram_stride, double* diagonal,
    ) except -1 nogil
