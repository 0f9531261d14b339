cdef void chances(
    int link, bint fails, const double* eta, double* out, Py_ssize_t size
) noexcept nogil
