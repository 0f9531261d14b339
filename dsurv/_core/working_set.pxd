from dsurv._core.basis cimport Basis
from dsurv._core.cells cimport Cells
from dsurv._core.design cimport Design
from dsurv._core.runtime cimport Arena, Watch


cdef class WorkingSet:
    cdef Arena arena
    cdef Cells cells
    cdef Design design
    cdef Basis basis
    cdef Watch watch
    # Member g is group groups[g], at positions starts[g] to starts[g + 1] of `columns`.
    cdef Py_ssize_t n_groups, size
    cdef Py_ssize_t* groups
    cdef Py_ssize_t* starts
    cdef Py_ssize_t* columns
    cdef char* is_member
    cdef Py_ssize_t n_built, capacity, gram_stride, cross_stride, block_rows
    cdef bint has_gram
    cdef double* gram
    cdef double* diagonal
    cdef double* cross
    cdef double* curvature
    cdef double* baseline
    cdef double* offset
    cdef double* projected
    cdef double* weighted
    cdef void add(self, Py_ssize_t group) noexcept nogil
    cdef int freeze(self, const double* baseline, const double* offset) except -1 nogil
    cdef int reserve(self) except -1 nogil
    cdef int extend(self, bint fresh) except -1 nogil
    cdef int add_block(self, Py_ssize_t begin, Py_ssize_t end) except -1 nogil
