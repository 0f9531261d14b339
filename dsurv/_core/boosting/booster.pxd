cimport cython
from libc.math cimport fabs, sqrt

from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.design cimport Design
from dsurv._core.likelihood.loss cimport Loss
from dsurv._core.common.runtime cimport Arena


cdef inline double score_of(
    const double* gradients, const double* kept, Py_ssize_t size
) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t j
    if size == 1:
        return fabs(gradients[0])
    for j in range(size):
        total += kept[j] * (2.0 - kept[j]) * gradients[j] * gradients[j]
    return sqrt(total)


@cython.final
cdef class Booster:
    cdef Arena arena
    cdef object arrays
    cdef readonly Loss loss
    cdef Loss held_out
    cdef Cells cells
    cdef Design design
    cdef Basis basis
    cdef double* coef
    cdef double* baseline
    cdef const double* shares
    cdef double* at_risk  # by slot, times its cause's share
    cdef double* eta
    cdef double value
    # For the linear learners:
    cdef double* last_rows
    cdef double* row_metric
    cdef double* keys  # score less the drift when it was read
    cdef double* kept
    cdef double* gains  # NULL where all are one
    cdef double* gradients
    cdef Py_ssize_t* candidates
    cdef Py_ssize_t* columns
    cdef double drift, leading_score
    # For the time learner:
    cdef double* last_periods
    cdef double* period_metric
    cdef double* spline
    cdef double* curve
    cdef double* smoother
    cdef double time_bound
    # For a baseline that is refitted instead; NULL otherwise:
    cdef double* basis_coef
    cdef double* refit_step
    cdef double* last_step
    cdef double slack
    # For the learner of the loss's variance:
    cdef double level_step, variance_step, weighed_damping
    # The chosen learner's fit to the negative gradient:
    cdef double* step
    cdef double descent
    cdef Py_ssize_t size(self, Py_ssize_t group) noexcept nogil
    cdef void set_baseline(self) noexcept nogil
    cdef double held_out_loss(self) except? -1.0 nogil
    cdef double roughness(self) noexcept nogil
    cdef int sweep(self) except -1 nogil
    cdef int prepare_refit(self, double* curvature) except -1 nogil
    cdef double propose_refit(self) noexcept nogil
    cdef int refit(self) except -1 nogil
    cdef int advance(self, double rate, double armijo) except -1 nogil
    cdef int weigh(self) except -1 nogil
    cdef Py_ssize_t choose(self) except -2 nogil
    cdef Py_ssize_t choose_linear(self) except -2 nogil
    cdef void prepare_time_learner(self, const double* risk_sets, double* by_pair) noexcept nogil
    cdef void fit_spline(self, const double* gradient) noexcept nogil
    cdef bint fit_time(self, double rival) noexcept nogil
    cdef int move_unseen(self, Py_ssize_t learner, double rate, double armijo) except -1 nogil
    cdef double move(self, Py_ssize_t learner, double rate, double armijo) except -1.0 nogil
    cdef void fit_variance(self, double rate) noexcept nogil
    cdef void add(self, Py_ssize_t learner, double rate) noexcept nogil
