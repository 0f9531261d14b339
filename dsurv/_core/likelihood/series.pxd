from dsurv._core.common.runtime cimport Arena
from dsurv._core.kernels.table cimport Band, Series, Sweep


cdef Series* make_series(Arena arena, str link, bint is_expected, Py_ssize_t n_periods) except NULL
cdef Series* make_layers(Arena arena, object terms, Py_ssize_t n_causes) except NULL
cdef void set_range(Series* series, const Sweep* state, double mean_length) noexcept nogil
cdef int find_lines(
    Arena arena, Series* series, Band band, Py_ssize_t n_periods, Py_ssize_t n_lines
) except -1 nogil
