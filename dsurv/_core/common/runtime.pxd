cdef class Arena:
    cdef void* newest
    cdef void* allocate(self, Py_ssize_t size) except NULL nogil
    cdef double* doubles(self, Py_ssize_t count) except NULL nogil
    cdef Py_ssize_t* indices(self, Py_ssize_t count) except NULL nogil
    cdef void release(self, void* block) noexcept nogil
    cdef double* regrow(
        self, double* old, Py_ssize_t rows, Py_ssize_t old_stride,
        Py_ssize_t new_rows, Py_ssize_t new_stride,
    ) except NULL nogil


cdef class Watch:
    cdef bint cancelled
    cdef double work
    cdef object bar
    cdef Py_ssize_t done, total
    cdef bint is_counted
    cdef void report(self, Py_ssize_t done, Py_ssize_t total) noexcept nogil
    cdef int spend(self, double work) except -1 nogil
    cdef int check(self) except -1


cdef double* doubles_of(object array, Py_ssize_t size) except NULL
cdef Py_ssize_t* indices_of(object array, Py_ssize_t size) except NULL
cdef char* flags_of(object array, Py_ssize_t size) except NULL
