from dsurv._core.kernels.table cimport Columns, Sweep
from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.loss cimport Loss


cdef class Curvature:
    cdef Cells cells
    cdef double* among_basis  # what to add to the baseline's block, or NULL
    cdef void freeze(self) noexcept nogil
    cdef int reserve(self, Py_ssize_t old, Py_ssize_t size) except -1 nogil
    cdef int sweep(
        self, const Sweep* request, double* eta, Py_ssize_t begin, Py_ssize_t end
    ) except -1 nogil
    cdef void add_basis(
        self, const Sweep* request, Py_ssize_t begin, Py_ssize_t rows, Columns lines
    ) noexcept nogil
    cdef void add_columns(
        self, Py_ssize_t begin, Py_ssize_t rows, Columns columns, const double* curvature,
        Py_ssize_t line,
    ) noexcept nogil
    cdef int correct(
        self, bint fresh, Py_ssize_t old, Py_ssize_t size, double* gram, Py_ssize_t gram_stride,
        double* cross, Py_ssize_t cross_stride,
    ) except -1 nogil


cdef Curvature curvature_of(Loss loss, Basis basis)
