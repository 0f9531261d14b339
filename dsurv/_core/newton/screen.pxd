cimport cython

from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.design cimport Design
from dsurv._core.common.runtime cimport Arena


@cython.final
cdef class Screen:
    cdef Arena arena
    cdef Cells cells
    cdef Design design
    cdef Py_ssize_t length, stride
    cdef double wasted  # columns read since the last anchor
    cdef double* metric
    cdef double* anchors  # orthonormal, the newest first
    cdef double* gradients  # every column's, against each anchor
    cdef double* rest
    cdef double* weighted
    cdef double* estimates
    cdef Py_ssize_t* every
    cdef Py_ssize_t* owner
    cdef double inner(self, const double* x, const double* y) noexcept nogil
    cdef Py_ssize_t narrow(
        self, Py_ssize_t* columns, Py_ssize_t count, const double* l1, double* gradient
    ) except -1 nogil
    cdef int anchor(self) except -1 nogil
