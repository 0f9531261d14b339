from dsurv._core.common.runtime cimport Arena
from dsurv._core.kernels.table cimport Series, Sweep


cdef Series* make_series(
    Arena arena, str link, bint is_expected, Py_ssize_t n_periods, Py_ssize_t shortest
) except NULL
cdef void fit_series(Series* series, const Sweep* state, double mean_length) noexcept nogil
