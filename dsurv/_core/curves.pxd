cdef void escape(int link, const double* eta, double* out, Py_ssize_t size) noexcept nogil
