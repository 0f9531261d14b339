ctypedef void (*Task)(void* context, Py_ssize_t number) noexcept nogil

cdef Py_ssize_t threads_for(double work, Py_ssize_t n_threads) noexcept nogil
cdef void run_tasks(Task task, void* context, Py_ssize_t count, Py_ssize_t n_threads) noexcept nogil
