from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.likelihood.cells cimport Cells
from dsurv._core.likelihood.curvature cimport Curvature
from dsurv._core.likelihood.design cimport Design, Layered
from dsurv._core.kernels.table cimport Columns, Projection, Sweep
from dsurv._core.common.runtime cimport Arena, Watch


cdef class WorkingSet:
    cdef Arena arena
    cdef Cells cells
    cdef Design design
    cdef Basis basis
    cdef Curvature source
    cdef bint is_plain  # with one layer and independent rows
    cdef Watch watch
    # Member g is group groups[g], at positions starts[g] to starts[g + 1] of `columns`.
    cdef Py_ssize_t n_groups, size
    cdef Py_ssize_t* groups
    cdef Py_ssize_t* starts
    cdef Py_ssize_t* columns
    cdef char* is_member
    cdef Py_ssize_t n_built, capacity, gram_stride, cross_stride, block_rows
    cdef bint has_gram, keeps_baseline, is_rough
    cdef bint is_scattered  # whether the Hessian is summed over a sparse design's entries alone
    cdef Py_ssize_t n_strips, first_row, span  # how threads share the Gram matrix
    cdef Projection projection
    cdef Sweep request
    cdef Layered layered
    cdef Py_ssize_t* first_new  # by layer, in `layered`
    cdef double* gram
    cdef double* diagonal
    cdef double* cross
    cdef double* curvature
    cdef double* baseline
    cdef double* eta
    cdef double* projected
    cdef char* is_touched  # by basis function, in a block
    cdef Py_ssize_t* touched
    cdef Py_ssize_t* own_touched
    cdef char* took_series  # this and the next are for the series
    cdef double* moments
    cdef double* lifted_sums  # by member: the curvature times its column as stored
    cdef double total_curvature
    cdef bint rough_pays(self) noexcept nogil
    cdef int plan_projection(self) except -1
    cdef int lay_out(self, bint is_rough) except -1 nogil
    cdef double* lines(self, Py_ssize_t layer) noexcept nogil
    cdef Columns basis_lines(self, Py_ssize_t layer, Py_ssize_t count) noexcept nogil
    cdef double* products(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil
    cdef void add(self, Py_ssize_t group) noexcept nogil
    cdef int freeze(self, const double* baseline, const double* eta, bint is_rough) except -1 nogil
    cdef int reserve(self) except -1 nogil
    cdef int extend(self, bint fresh) except -1 nogil
    cdef void sort(self) noexcept nogil
    cdef int lower(self) except -1 nogil
    cdef Columns members(self, Columns block, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int add_block(self, Py_ssize_t begin, Py_ssize_t end, bint fresh) except -1 nogil
    cdef int plan_series(self) except -1 nogil
    cdef int add_series(self) except -1 nogil
    cdef void touch(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
    cdef Py_ssize_t find_touched(self, Py_ssize_t begin, Py_ssize_t end) noexcept nogil
    cdef int add_dense(self, Py_ssize_t begin, Py_ssize_t rows, Py_ssize_t count) except -1 nogil
    cdef void add_strip(self, Py_ssize_t strip) noexcept nogil
    cdef void add_columns(
        self, Columns block, Py_ssize_t begin, Py_ssize_t rows, Py_ssize_t layer,
        Py_ssize_t start, Py_ssize_t stop,
    ) noexcept nogil
