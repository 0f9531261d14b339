"""A design that is only read a row at a time, and so needs no copy of X."""

cimport numpy as cnp

from dsurv._core.likelihood.design cimport Design
from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.common.runtime cimport indices_of

cnp.import_array()

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch __builtin_prefetch
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void*) noexcept nogil

cdef enum:
    ROWS_AHEAD = 16  # rows are mostly read from the last back


cdef class RowView(Design):
    """It offers `read_row` and `moments` only, and takes neither groups nor held-out rows."""

    cdef const char* data
    cdef const Py_ssize_t* rows
    cdef Py_ssize_t* offsets  # of the columns, in bytes
    cdef Py_ssize_t row_stride
    cdef bint is_single

    cdef int store(self, X, rows, held_out, bint rotate) except -1:
        cdef cnp.ndarray matrix = <cnp.ndarray?>X
        cdef Py_ssize_t j
        self.is_single = cnp.PyArray_TYPE(matrix) == cnp.NPY_FLOAT
        if not (self.is_single or cnp.PyArray_TYPE(matrix) == cnp.NPY_DOUBLE) or matrix.ndim != 2:
            raise TypeError("The core needs X as a matrix of float32 or float64.")
        self.arrays += [matrix, rows]
        self.data, self.row_stride = <const char*>cnp.PyArray_DATA(matrix), matrix.strides[0]
        self.rows, self.offsets = indices_of(rows, len(rows)), self.arena.indices(self.n_columns)
        self.factors = self.arena.doubles(self.n_columns)
        for j in range(self.n_columns):
            self.offsets[j] = matrix.strides[1] * self.order[j]
        cdef Py_ssize_t n = len(rows), n_all = matrix.shape[0]
        with nogil:
            self.find_moments(n, n_all)
        return 0

    cdef int find_moments(self, Py_ssize_t n, Py_ssize_t n_all) except -1 nogil:
        """A column at a time, in X's own order. The first row stands in for those not used."""
        cdef Py_ssize_t length = padded(n_all), stride = self.row_stride, first = self.rows[0], i, j
        cdef double* weight = self.arena.doubles(2 * length)
        cdef double* values = weight + length
        cdef const char* column
        cdef bint is_single = self.is_single
        for i in range(n):
            weight[self.rows[i]] = self.weight[i]
        for j in range(self.n_columns):
            self.watch.spend(50.0 * length)
            column = self.data + self.offsets[j]
            for i in range(length):
                values[i] = number(column + stride * (i if weight[i] > 0.0 else first), is_single)
            self.scale[j] = kernels.standardize(values, weight, length, 0, self.centre + j)
            self.factors[j] = 1.0 / self.scale[j] if self.scale[j] > 0.0 else 0.0
        self.arena.release(weight)
        self.arena.release(self.weight)
        self.weight = NULL
        return 0

    cdef void read_row(self, Py_ssize_t row, double* out) noexcept nogil:
        cdef const char* values = self.data + self.row_stride * self.rows[row]
        cdef const char* soon = self.data + self.row_stride * self.rows[max(row - ROWS_AHEAD, 0)]
        cdef const Py_ssize_t* offsets = self.offsets
        cdef const double* centre = self.centre
        cdef const double* factors = self.factors
        cdef Py_ssize_t p = self.n_columns, j
        cdef bint is_single = self.is_single
        for j in range(p):
            prefetch(soon + offsets[j])
            out[j] = (number(values + offsets[j], is_single) - centre[j]) * factors[j]


cdef inline double number(const char* address, bint is_single) noexcept nogil:
    return (<const float*>address)[0] if is_single else (<const double*>address)[0]
