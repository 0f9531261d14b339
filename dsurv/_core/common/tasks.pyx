"""Spreads one step of a fit over threads, which last no longer than the step.

So nothing is left to survive a fork. No sum may depend on how many threads there are.
"""

cdef extern from "thread.h" nogil:
    ctypedef struct Thread:
        void (*function)(void*) noexcept nogil
        void* argument
    bint start_thread(Thread*)
    void join_thread(Thread*)

cdef enum:
    MAX_THREADS = 64

cdef double WORK_PER_THREAD = 2e6  # multiply-adds: several times the cost of starting one

cdef struct Share:
    Task task
    void* context
    Py_ssize_t first
    Py_ssize_t step
    Py_ssize_t count


cdef void run_share(void* argument) noexcept nogil:
    cdef Share* share = <Share*>argument
    cdef Py_ssize_t number
    for number from share.first <= number < share.count by share.step:
        share.task(share.context, number)


cdef Py_ssize_t threads_for(double work, Py_ssize_t n_threads) noexcept nogil:
    """How many of `n_threads` this much work repays."""
    return <Py_ssize_t>max(min(work / WORK_PER_THREAD, n_threads, <double>MAX_THREADS), 1.0)


cdef void run_tasks(
    Task task, void* context, Py_ssize_t count, Py_ssize_t n_threads
) noexcept nogil:
    """Call `task` for each number below `count`. Tasks can neither raise nor look for Ctrl-C."""
    cdef Thread[MAX_THREADS] threads
    cdef Share[MAX_THREADS] shares
    cdef bint[MAX_THREADS] is_running
    cdef Py_ssize_t size = min(count, n_threads, <Py_ssize_t>MAX_THREADS), k
    for k in range(size):
        shares[k] = Share(task, context, k, size, count)
        threads[k].function, threads[k].argument = run_share, shares + k
        is_running[k] = k > 0 and start_thread(threads + k)
    for k in range(size):
        if is_running[k]:
            join_thread(threads + k)
        else:
            run_share(shares + k)
