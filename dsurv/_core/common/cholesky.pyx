"""A Cholesky factor that follows a changing subset of a matrix's rows and columns.

The updates are those of Golub and Van Loan (2013), section 6.5.
"""

cimport cython
from libc.math cimport sqrt

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD, columns_of, padded

# The least share of its diagonal that a pivot keeps, so that duplicated columns factor.
cdef double PIVOT_FLOOR = 1e-11
cdef Py_ssize_t PANEL = 24


@cython.final
cdef class Cholesky:
    """L by rows, with reciprocals on its diagonal, for at most `limit` members."""

    def __init__(self, Py_ssize_t limit):
        self.arena, self.limit = Arena(), limit
        self.members = self.arena.indices(limit)
        self.is_member = <char*>self.arena.allocate(limit)
        self.rotations = self.arena.doubles(2 * limit)

    cdef void clear(self) noexcept nogil:
        while self.size:
            self.size -= 1
            self.is_member[self.members[self.size]] = False

    cdef double* append(self, Py_ssize_t member) except NULL nogil:
        """Return where to write its entries against the others, then its diagonal.

        Call `complete` before any other use.
        """
        cdef Py_ssize_t room
        if self.size == self.stride:
            room = padded(min(self.size + self.size // 4 + 40, self.limit)) | PAD
            self.rows = self.arena.regrow(self.rows, self.size, self.stride, room, room)
            self.stride = room
        self.members[self.size], self.is_member[member] = member, True
        self.size += 1
        return self.rows + (self.size - 1) * self.stride

    cdef int complete(self, Py_ssize_t old, Watch watch) except -1 nogil:
        """Factor the rows from `old` on: by panels of columns, where they are enough to pay."""
        cdef Py_ssize_t stride = self.stride, size = self.size, column, first, width, i
        cdef Py_ssize_t panel = PANEL if size - old > 3 else size
        cdef double* row
        for i in range(old, size):
            self.rotations[i] = PIVOT_FLOOR * self.rows[i * stride + i]
        for column from 0 <= column < (size if size > old else 0) by panel:
            first, width = max(old, column), min(panel, size - column)
            watch.spend(<double>(size - first) * width * (column + width))
            kernels.gram(
                columns_of(self.rows + first * stride, stride, NULL, size - first),
                columns_of(self.rows + column * stride, stride, NULL, width),
                NULL, column, -1.0, first - column, self.rows + first * stride + column, stride,
            )
            for i in range(first, size):
                row = self.rows + i * stride + column
                kernels.forward(
                    self.rows + column * stride + column, stride, 0, min(i - column, width), row
                )
                if i < column + width:
                    row[i - column] -= kernels.dot(row, row, i - column)
                    row[i - column] = 1.0 / sqrt(max(row[i - column], self.rotations[i]))
        return 0

    cdef void remove(self, Py_ssize_t slot) noexcept nogil:
        """Move later rows up, and restore the triangle with Givens rotations."""
        cdef double* cosines = self.rotations
        cdef double* sines = self.rotations + self.limit
        cdef const double* source
        cdef double* target
        cdef double carried, entry, inverse
        cdef Py_ssize_t i, j
        self.is_member[self.members[slot]] = False
        self.size -= 1
        for i in range(slot, self.size):
            target = self.rows + i * self.stride
            source = target + self.stride
            for j in range(slot):
                target[j] = source[j]
            carried = source[slot]
            for j in range(slot, i):
                entry = source[j + 1]
                target[j] = cosines[j] * carried + sines[j] * entry
                carried = cosines[j] * entry - sines[j] * carried
            entry = 1.0 / source[i + 1]
            target[i] = inverse = 1.0 / sqrt(carried * carried + entry * entry)
            cosines[i], sines[i] = carried * inverse, entry * inverse
            self.members[i] = self.members[i + 1]

    cdef void solve(self, double* x) noexcept nogil:
        kernels.forward(self.rows, self.stride, 0, self.size, x)
        kernels.backward(self.rows, self.stride, self.size, x)

    cdef double inverse_form(self, double* x, Py_ssize_t start) noexcept nogil:
        """Return x' inverse(L L') x for an x that is zero before `start`; x = inverse(L) x."""
        kernels.forward(self.rows, self.stride, start, self.size, x)
        return kernels.dot(x + start, x + start, self.size - start)
