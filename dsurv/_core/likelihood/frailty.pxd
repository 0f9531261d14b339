cimport cython

from dsurv._core.kernels.table cimport Sweep
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.loss cimport Loss
from dsurv._core.common.runtime cimport Arena, Watch


@cython.final
cdef class Frailty(Loss):
    cdef Arena arena
    cdef object arrays
    # Under late entry, the cells before each entry, and the frailty given those alone; else None.
    cdef Cells before
    cdef Frailty entrants
    cdef Watch watch
    cdef Py_ssize_t n, n_clusters, stride  # `n` rows; `stride` is n_clusters, padded
    cdef const Py_ssize_t* cluster
    cdef const double* unit
    cdef double n_cells, sharpness
    cdef double tolerance  # for a mode, in its sds
    cdef bint is_fixed
    cdef double information, curvature  # per cell: about the variance, and about a predictor
    # The rule in use:
    cdef Py_ssize_t n_nodes
    cdef const double* nodes
    cdef const double* log_weights
    cdef const double* rules
    # By cluster:
    cdef double* mode
    cdef double* weight  # the log-likelihood's curvature at the mode
    cdef double* observed  # the part of it that `cells` give
    cdef double* score
    cdef double* width  # of the nodes
    cdef double* mean  # this and the next are the posterior's
    cdef double* spread
    cdef double* low
    cdef double* high
    cdef double* shift
    cdef double* posterior  # by node and cluster
    # By row:
    cdef double* given
    cdef double* rows
    cdef double* gradients
    cdef double integrate(self, double* eta) except? -1.0 nogil
    cdef void place(self, double* eta, const double* shift) noexcept nogil
    cdef void place_node(self, double* eta, Py_ssize_t node) noexcept nogil
    cdef void total(self, const double* by_row, double* out) noexcept nogil
    cdef int add_before(self, int want, double* eta, double* out) except -1 nogil
    cdef int find_modes(self, double* eta) except -1 nogil
    cdef double weigh_nodes(self, double* eta) except? -1.0 nogil
    cdef int average_gradients(self, double* eta) except -1 nogil
    cdef int add_gradients(
        self, Cells cells, Sweep request, double sign, double* eta, double* out
    ) except -1 nogil
    cdef double untruncated(self, Py_ssize_t c) noexcept nogil
    cdef double undamped(self, Py_ssize_t c) noexcept nogil
    cdef void summarise(self) noexcept nogil
