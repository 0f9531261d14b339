from dsurv._core.likelihood.gather cimport Slab
from dsurv._core.kernels.table cimport Columns
from dsurv._core.common.runtime cimport Arena, Watch

cdef struct Layered:
    # Columns by layer: those of layer l are at `places[starts[l]:starts[l + 1]]` in their list.
    Py_ssize_t* starts
    Py_ssize_t* places
    Py_ssize_t* homes


cdef class Design:
    cdef Arena arena
    cdef object arrays
    cdef Watch watch
    cdef Py_ssize_t n_threads
    cdef bint is_sparse
    cdef double n_stored  # numbers in the columns
    cdef double* values
    cdef Py_ssize_t stride, n_columns, n_groups
    cdef Py_ssize_t n_rows, n_all_rows  # padded; the second counts held-out rows too
    cdef const Py_ssize_t* order
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* layers  # by column; NULL where all are in the first
    cdef Py_ssize_t n_layers
    # Causes share their columns: column j is stored as column homes[j], in a stored group.
    cdef const Py_ssize_t* homes  # NULL where each is its own
    cdef const Py_ssize_t* stored_starts
    cdef Py_ssize_t n_stored_groups
    cdef Layered layered
    cdef double* factors
    cdef double* weight
    cdef double* centre
    cdef double* scale
    cdef Py_ssize_t* rank
    cdef double* rotation
    cdef Py_ssize_t* rotation_starts

    cdef inline Py_ssize_t home(self, Py_ssize_t j) noexcept nogil:
        return self.homes[j] if self.homes else j

    cdef inline Py_ssize_t layer(self, Py_ssize_t j) noexcept nogil:
        return self.layers[j] if self.layers else 0

    cdef inline double column_work(self) noexcept nogil:
        """The cost of reading a column, in multiply-adds."""
        return (24.0 if self.is_sparse else 8.0) * self.n_stored / max(self.n_columns, 1) + 50.0

    cdef int set_layers(self, layers) except -1
    cdef Layered make_layered(self) except *
    cdef int tie(self, Py_ssize_t group, Slab slab, bint rotate, double* scratch) except -1 nogil
    cdef int orthonormalize(self, Py_ssize_t group, Slab slab, double* scratch) except -1 nogil
    cdef void share_scale(self, Py_ssize_t group, Slab slab) noexcept nogil
    cdef double unit(self, Py_ssize_t group) noexcept nogil
    cdef void sort(self, const Py_ssize_t* index, Py_ssize_t count, Layered out) noexcept nogil
    cdef void spread(
        self, const Py_ssize_t* index, Py_ssize_t count, const double* coef,
        Py_ssize_t begin, Py_ssize_t rows, double* eta, Py_ssize_t stride,
    ) noexcept nogil
    cdef void collect(
        self, const Py_ssize_t* index, Py_ssize_t count, const double* by_row,
        Py_ssize_t begin, Py_ssize_t rows, double* gradients,
    ) noexcept nogil
    cdef void to_user(self, Py_ssize_t group, const double* coef, double* out) noexcept nogil
    cdef void report(
        self, Py_ssize_t group, const double* coef, double* scratch, double* out
    ) noexcept nogil

    # These depend on how the columns are stored, and take their homes.
    cdef int store(self, X, rows, held_out, bint rotate) except -1
    cdef void combine(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* coef,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil
    cdef void dots(
        self, const Py_ssize_t* homes, Py_ssize_t count, const double* x,
        Py_ssize_t begin, Py_ssize_t rows, double* out,
    ) noexcept nogil
    cdef int block(
        self, const Py_ssize_t* homes, Py_ssize_t count, Py_ssize_t begin, Py_ssize_t rows,
        Columns* out,
    ) except -1 nogil
    cdef void read_row(self, Py_ssize_t row, double* out) noexcept nogil
    cdef double lift(self, Py_ssize_t home) noexcept nogil
    cdef double dot_lifted(self, Py_ssize_t home, const double* x) noexcept nogil
    cdef void add_lifted(
        self, Py_ssize_t home, double factor, const double* weight, double* out
    ) noexcept nogil
