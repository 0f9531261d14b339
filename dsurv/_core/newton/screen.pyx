"""Proves that most of a wide X meets its optimality conditions, without reading it.

A column's gradient is linear in the residuals. Along a path those stay near the span of a few
earlier ones, whose gradients are known, and what is left over bounds the error of all at once. It
is a safe rule in the sense of El Ghaoui, Viallon and Rabbani (2012).
"""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy, memmove, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport padded
from dsurv._core.newton.penalty cimport norm

cdef enum:
    N_ANCHORS = 4


@cython.final
cdef class Screen:
    def __init__(self, Cells cells, Design design):
        cdef Arena arena = Arena()
        cdef Py_ssize_t n = cells.n_rows, length = n * cells.n_layers, p = design.n_columns, i, g
        self.arena, self.cells, self.design = arena, cells, design
        self.length, self.stride = length, padded(p)
        self.metric, self.anchors = arena.doubles(length), arena.doubles(N_ANCHORS * length)
        self.rest, self.weighted = arena.doubles(length), arena.doubles(length)
        self.gradients = arena.doubles(N_ANCHORS * self.stride)
        self.estimates = arena.doubles(self.stride)
        self.every, self.owner = arena.indices(p), arena.indices(p)
        for i in range(length):  # in which every column has a length of at most one
            self.metric[i] = 1.0 / design.weight[i % n] if design.weight[i % n] > 0.0 else 0.0
        for g in range(design.n_groups):
            for i in range(design.starts[g], design.starts[g + 1]):
                self.every[i], self.owner[i] = i, g

    cdef double inner(self, const double* x, const double* y) noexcept nogil:
        kernels.multiply(x, self.metric, self.weighted, self.length)
        return kernels.dot(self.weighted, y, self.length)

    cdef Py_ssize_t narrow(
        self, Py_ssize_t* columns, Py_ssize_t count, const double* l1, double* gradient
    ) except -1 nogil:
        """Keep those of `columns`, whole groups, that must be read, and return how many.

        The others get a `gradient`: exact, or an estimate that like the truth lies below `l1`.
        """
        cdef Py_ssize_t doubtful = 0, at = 0, k, g, size
        cdef double along, error
        memcpy(self.rest, self.cells.by_row, self.length * sizeof(double))
        memset(self.estimates, 0, self.stride * sizeof(double))
        error = 1e-8 * sqrt(self.inner(self.rest, self.rest))  # for rounding
        for k in range(N_ANCHORS):
            along = self.inner(self.anchors + k * self.length, self.rest)
            kernels.axpy(-along, self.anchors + k * self.length, self.rest, self.length)
            kernels.axpy(along, self.gradients + k * self.stride, self.estimates, self.stride)
        error += sqrt(self.inner(self.rest, self.rest))
        for k in range(count):
            gradient[columns[k]] = self.estimates[columns[k]]
        while at < count:
            g = self.owner[columns[at]]
            size = self.design.starts[g + 1] - self.design.starts[g]
            along = norm(self.estimates + columns[at], size)
            along += error * sqrt(size) if size > 1 else error
            for k in range(size):
                columns[doubtful] = columns[at + k]
                doubtful += along >= l1[g]
            at += size
        # Read everything once the doubtful ones have cost half as much.
        self.wasted += doubtful
        if 2.0 * self.wasted < count:
            return doubtful
        self.anchor()
        for k in range(self.design.n_columns):
            gradient[k] = self.estimates[k]
        return 0

    cdef int anchor(self) except -1 nogil:
        """Put the residuals in front, and leave their gradients in `estimates`."""
        cdef Py_ssize_t p = self.design.n_columns, length = self.length, stride = self.stride, k, j
        cdef double* vector
        cdef double* gradients
        cdef double along
        self.wasted = 0.0
        self.design.watch.spend(p * self.design.column_work())
        memset(self.estimates, 0, stride * sizeof(double))
        self.design.collect(self.every, p, self.cells.by_row, 0, self.cells.n_rows, self.estimates)
        memmove(self.anchors + length, self.anchors, (N_ANCHORS - 1) * length * sizeof(double))
        memmove(self.gradients + stride, self.gradients, (N_ANCHORS - 1) * stride * sizeof(double))
        memcpy(self.anchors, self.cells.by_row, length * sizeof(double))
        memcpy(self.gradients, self.estimates, stride * sizeof(double))
        for k in range(N_ANCHORS):
            vector, gradients = self.anchors + k * length, self.gradients + k * stride
            for j in range(k):
                along = self.inner(self.anchors + j * length, vector)
                kernels.axpy(-along, self.anchors + j * length, vector, length)
                kernels.axpy(-along, self.gradients + j * stride, gradients, stride)
            along = sqrt(self.inner(vector, vector))
            # Too little of an older anchor is left to scale up without magnifying its rounding.
            along = 1.0 / along if along > (1e-3 if k else 1e-150) else 0.0
            for j in range(length):
                vector[j] *= along
            for j in range(stride):
                gradients[j] *= along
        return 0
