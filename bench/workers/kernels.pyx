"""Calls the library's dense kernels, which Python cannot reach, on Fortran-ordered arrays."""

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport Columns, columns_of


cdef double* start(array) except NULL:
    return <double*><size_t>array.ctypes.data


cdef Columns columns(X) except *:
    return columns_of(start(X), X.shape[0], NULL, X.shape[1])


def dots(X, residual, out):
    kernels.dots(columns(X), start(residual), len(X), start(out))


def gram(X, weight, out):
    kernels.gram(columns(X), columns(X), start(weight), len(X), 1.0, 0, start(out), len(out))
