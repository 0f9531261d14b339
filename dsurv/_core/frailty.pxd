cimport cython

from dsurv._core.cells cimport Cells
from dsurv._core.design cimport Design
from dsurv._core.runtime cimport Arena, Watch

cdef double MAX_VARIANCE


@cython.final
cdef class Frailty:
    cdef Arena arena
    cdef object arrays
    cdef Cells cells
    # Under late entry, the cells before each entry, and the frailty given those alone; else None.
    cdef Cells before
    cdef Frailty entrants
    cdef Watch watch
    cdef Py_ssize_t n, n_clusters, stride  # `n` rows; `stride` is n_clusters, padded
    cdef const Py_ssize_t* cluster
    cdef const double* unit
    cdef double n_cells, roughness
    cdef double tolerance  # for a mode, in its sds
    cdef bint is_fixed
    cdef readonly double variance
    # At the last sweep, per cell: the loss's slope in the variance, and about its curvature;
    cdef double slope, information
    # and a cell's mean curvature, and the share of it that a common shift still meets.
    cdef double curvature, damping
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
    cdef double* slopes
    cdef double sweep(self, int want, double* offset) except? -1.0 nogil
    cdef double loss_at(self, double variance, double* offset) except? -1.0 nogil
    cdef double integrate(self, double* offset) except? -1.0 nogil
    cdef void place(self, double* offset, const double* shift) noexcept nogil
    cdef void place_node(self, double* offset, Py_ssize_t node) noexcept nogil
    cdef void total(self, const double* by_row, double* out) noexcept nogil
    cdef void add_before(self, int want, double* offset, double* out) noexcept nogil
    cdef int find_modes(self, double* offset) except -1 nogil
    cdef double weigh_nodes(self, double* offset) except? -1.0 nogil
    cdef void average_slopes(self, double* offset) noexcept nogil
    cdef void add_slopes(
        self, Cells cells, double sign, double* offset, double* out
    ) noexcept nogil
    cdef double untruncated(self, Py_ssize_t c) noexcept nogil
    cdef double felt(self, Py_ssize_t c) noexcept nogil
    cdef void summarise(self) noexcept nogil
    cdef int refine(self) except -1 nogil
    cdef double allowance(self) noexcept nogil
    cdef double error(self) noexcept nogil
    cdef double pull(self) noexcept nogil
    cdef double distance(self) noexcept nogil
    cdef double boosting_step(self, double rate) noexcept nogil
    cdef double unabsorbed(self, Design design, Py_ssize_t j) except -1.0 nogil
