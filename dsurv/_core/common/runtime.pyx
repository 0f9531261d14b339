"""What every compiled fit needs from its host: memory, arrays and Ctrl-C."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

cnp.import_array()

cdef extern from "host.h":
    enum: GUARD
    const char* COMPILER_NAME
    void poison(void* start, size_t size) nogil

COMPILER = COMPILER_NAME.decode()

cdef enum:
    ALIGNMENT = 64

# Multiply-adds between looks at signals: tens of milliseconds, as each look takes the GIL.
cdef double WORK_PER_CHECK = 2e8

cdef struct Header:
    void* allocation
    void* older


cdef inline Header* header(void* block) noexcept nogil:
    return <Header*>(<char*>block - GUARD) - 1


cdef class Arena:
    """Zeroed, aligned scratch memory that needs no GIL and is freed with its owner."""

    def __dealloc__(self):
        while self.newest:
            self.release(self.newest)

    cdef void* allocate(self, Py_ssize_t size) except NULL nogil:
        cdef size_t total = size + sizeof(Header) + GUARD + ALIGNMENT
        cdef void* allocation = calloc(total, 1)
        if not allocation:
            with gil:
                raise MemoryError(f"dsurv could not allocate {size:,} bytes for this fit.")
        cdef size_t address = <size_t>allocation + sizeof(Header) + GUARD
        cdef void* block = <void*>(address + (ALIGNMENT - address % ALIGNMENT) % ALIGNMENT)
        poison(<char*>block - GUARD, GUARD)
        poison(<char*>block + size, <char*>allocation + total - (<char*>block + size))
        header(block).allocation = allocation
        header(block).older = self.newest
        self.newest = block
        return block

    cdef double* doubles(self, Py_ssize_t count) except NULL nogil:
        return <double*>self.allocate(count * sizeof(double))

    cdef Py_ssize_t* indices(self, Py_ssize_t count) except NULL nogil:
        return <Py_ssize_t*>self.allocate(count * sizeof(Py_ssize_t))

    cdef void release(self, void* block) noexcept nogil:
        cdef void** link = &self.newest
        if block:
            while link[0] != block:
                link = &header(link[0]).older
            link[0] = header(block).older
            free(header(block).allocation)

    cdef double* regrow(
        self, double* old, Py_ssize_t rows, Py_ssize_t old_stride,
        Py_ssize_t new_rows, Py_ssize_t new_stride,
    ) except NULL nogil:
        """Move the first `rows` rows of a matrix, which may be NULL, into a larger one."""
        cdef double* new = self.doubles(new_rows * new_stride)
        cdef Py_ssize_t i
        for i in range(rows if old else 0):
            memcpy(new + i * new_stride, old + i * old_stride, old_stride * sizeof(double))
        self.release(old)
        return new


cdef class Watch:
    """Stops a long fit on Ctrl-C, or on `cancel` from another thread, and keeps its `bar` going."""

    def __init__(self, bar=None):
        self.bar = bar

    def count(self, Py_ssize_t done, Py_ssize_t total):
        """Of whole fits. Until all are done, their own steps are not reported."""
        self.done, self.total, self.is_counted = done, total, done < total

    def cancel(self):
        self.cancelled = True

    cdef void report(self, Py_ssize_t done, Py_ssize_t total) noexcept nogil:
        if not self.is_counted:
            self.done, self.total = done, total

    cdef int spend(self, double work) except -1 nogil:
        self.work += work
        if self.work > WORK_PER_CHECK:
            self.work = 0.0
            with gil:
                self.check()
        return 0

    cdef int check(self) except -1:
        try:
            if self.cancelled:
                raise KeyboardInterrupt
            PyErr_CheckSignals()
            if self.bar is not None:
                self.bar.show(self.done, self.total)
        except BaseException:
            if self.bar is not None:  # a traceback may keep the fit, and so its bar
                self.bar.clear()
            raise
        return 0


cdef void* data_of(object array, int kind, Py_ssize_t size) except NULL:
    cdef cnp.ndarray checked = <cnp.ndarray?>array
    if not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(checked), kind)
        and cnp.PyArray_ISCARRAY_RO(checked)
        and cnp.PyArray_SIZE(checked) == size
    ):
        raise TypeError(f"The core needs a contiguous array of {size} items of its own type.")
    return cnp.PyArray_DATA(checked)


# The caller keeps the array alive.

cdef double* doubles_of(object array, Py_ssize_t size) except NULL:
    return <double*>data_of(array, cnp.NPY_DOUBLE, size)


cdef Py_ssize_t* indices_of(object array, Py_ssize_t size) except NULL:
    return <Py_ssize_t*>data_of(array, cnp.NPY_INTP, size)


cdef char* flags_of(object array, Py_ssize_t size) except NULL:
    return <char*>data_of(array, cnp.NPY_BOOL, size)
