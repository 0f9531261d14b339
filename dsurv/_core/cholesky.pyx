"""A Cholesky factor that follows a changing subset of a matrix's rows and columns."""

cimport cython
from libc.math cimport sqrt

from dsurv._core.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD, padded

# The least share of its diagonal that a pivot keeps, so that duplicated columns factor.
cdef double PIVOT_FLOOR = 1e-11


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

    cdef double* next_row(self) except NULL nogil:
        """Where to write a new member's entries against the others, then its diagonal."""
        cdef Py_ssize_t room
        if self.size == self.stride:
            room = padded(min(self.size + self.size // 2 + 40, self.limit)) | PAD
            self.rows = self.arena.regrow(self.rows, self.size, self.stride, room, room)
            self.stride = room
        return self.rows + self.size * self.stride

    cdef void append(self, Py_ssize_t member) noexcept nogil:
        cdef double* row = self.rows + self.size * self.stride
        cdef double pivot = row[self.size] - self.inverse_form(row, 0)
        row[self.size] = 1.0 / sqrt(max(pivot, PIVOT_FLOOR * row[self.size]))
        self.members[self.size] = member
        self.is_member[member] = True
        self.size += 1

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
