cdef void accumulate(
    const double* steps, Py_ssize_t n, Py_ssize_t width, double* out
) noexcept nogil
