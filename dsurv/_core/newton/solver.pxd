from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.newton.descent cimport Descent
from dsurv._core.likelihood.design cimport Design
from dsurv._core.likelihood.loss cimport Loss
from dsurv._core.common.runtime cimport Arena
from dsurv._core.newton.screen cimport Screen
from dsurv._core.newton.secant cimport Secant
from dsurv._core.newton.working_set cimport WorkingSet


cdef class Newton:
    cdef Arena arena
    cdef Cells cells
    cdef Design design
    cdef Basis basis
    cdef readonly Loss loss
    cdef Secant secant
    cdef WorkingSet working
    cdef Descent descent
    cdef Screen screen  # None unless X is wide
    cdef Py_ssize_t p, m
    cdef double* l1  # by group
    cdef double* l2  # by column
    cdef double* least_l2  # the part of it that no fit goes without
    # These four hold the p columns, then the m basis functions.
    cdef double* coef
    cdef double* gradient  # of the loss and the baseline's penalty
    cdef double* origin
    cdef double* packed
    cdef double* eta
    cdef double* baseline
    cdef double* whitened
    cdef double* scores
    cdef Py_ssize_t* outside
    cdef double value, roughness, n_cells
    cdef double* start  # by cause
    cdef double null_value
    cdef double margin  # groups within this share of their l1 are kept at hand
    cdef double wasted_steps
    cdef bint is_fresh
    cdef bint trusts_rough  # Hessians, until a fit has been slow with them
    cdef readonly Py_ssize_t n_sweeps, n_hessians
    cdef int solve(self, double tolerance, double precision) except -1 nogil
    cdef double variance_distance(self) noexcept nogil
    cdef int descend(self, double tolerance, double precision) except -1 nogil
    cdef void set_ridges(self, const double* ridges) noexcept nogil
    cdef void restart(self) noexcept nogil
    cdef int restrict(self, const double* used) except -1 nogil
    cdef int expose(self, const double* wanted) except -1 nogil
    cdef double rounding(self, double objective) noexcept nogil
    cdef int evaluate(self) except -1 nogil
    cdef void place(self, Py_ssize_t begin, Py_ssize_t rows) noexcept nogil
    cdef void evaluate_shard(self, Py_ssize_t shard) noexcept nogil
    cdef double objective(self) noexcept nogil
    cdef double distance(self, double tolerance, double precision) noexcept nogil
    cdef int gradients_outside(self, bint everywhere) except -1 nogil
    cdef bint admit(self, double share, double slack) noexcept nogil
    cdef double hessian_cost(self) noexcept nogil
    cdef int refresh(self, bint is_rough) except -1 nogil
    cdef int freeze(self, bint is_rough) except -1 nogil
    cdef void load(self) noexcept nogil
    cdef int propose(self, double tolerance) except -1 nogil
    cdef int search(self, double before, Py_ssize_t tries) except -1 nogil
    cdef void report(self, double* coef, double* baseline) noexcept nogil
