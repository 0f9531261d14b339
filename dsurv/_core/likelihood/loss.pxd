from dsurv._core.kernels.table cimport Projection, Sweep
from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.design cimport Design


cdef class Loss:
    cdef Cells cells
    cdef Sweep plain  # of the cells as they are; whoever lays eta out sets its stride
    cdef bint is_separable  # whether a block of rows can be swept by itself
    cdef double n_sweeps  # that one evaluation costs
    cdef bint has_variance
    cdef readonly double variance
    cdef double largest_variance
    # At the last evaluation: the gradient in the variance, and the share of the cells' curvature
    # that a shift of every row still meets.
    cdef double variance_gradient, damping
    # Set while `projected` wants the rows' gradients on a basis:
    cdef Basis basis
    cdef Projection projection
    cdef double* by_basis
    cdef int request(self, Cells cells, double* eta, Sweep* out) except -1 nogil
    cdef double evaluate(self, int want, double* eta) except? -1.0 nogil
    cdef double value_at(self, double variance, double* eta) except? -1.0 nogil
    cdef object lay_out(self, baseline, eta)
    cdef int refine(self) except -1 nogil
    cdef double quadrature_error(self) noexcept nogil
    cdef double variance_error(self) noexcept nogil
    cdef double scoring_step(self) noexcept nogil
    cdef double boosting_step(self, double rate) noexcept nogil
    cdef double unabsorbed(self, Design design, Py_ssize_t j) except -1.0 nogil
