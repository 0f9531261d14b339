from dsurv._core.common.runtime cimport Watch

cdef struct Slab:
    # Dense columns: padded fitted rows under `weight`, then padded held-out ones.
    double* values
    Py_ssize_t stride
    const double* weight
    Py_ssize_t n_rows
    Py_ssize_t n_all_rows

cdef void standardize(Slab slab, Py_ssize_t count, double* centre, double* scale) noexcept nogil
cdef int copy_columns(
    object X, object rows, object held_out, const Py_ssize_t* order, Py_ssize_t p, Slab slab,
    double* centre, double* scale, Py_ssize_t n_threads, Watch watch,
) except -1
