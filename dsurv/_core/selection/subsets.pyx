"""Looks for the most probable set of groups, on a quadratic approximation of the likelihood.

The criterion is -2 log of the posterior: the deviance, the normal prior on the coefficients with
its Occam factor, a price for the number of groups, and the prior on that normal's scale.
Laplace's approximation and the scale's fixed point are MacKay's (1992); moves use the sweep
operator (Goodnight 1979).
"""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD, columns_of, padded
from dsurv._core.common.runtime cimport doubles_of

cdef enum:
    PAIR_COLUMNS = 24  # larger groups move only one at a time
    PANEL = 16  # columns that are swept at once, whose rows stay in the cache
    SCALE_ROUNDS = 20

# The scale's prior is worth one standardised coefficient of this size.
cdef double TYPICAL_EFFECT = 0.3
cdef double GAIN = 1e-3  # the least that a move must bring


@cython.final
cdef class Subsets:
    """`prices[k]` is for k chosen groups. A group adds its `costs`: inf bars it, and -inf keeps
    it in for free, under the prior sd `widest`. The others' sd, `scale`, is estimated.

    `matrix` is the lower triangle of [[H + ridges, r], [r', 0]] over the solver's working set, with
    the chosen columns swept: they hold minus their covariance and their estimates, and the others
    what is left of their information and their score.
    """

    def __init__(self, Newton solver, prices, costs, double n_cells, double widest):
        cdef Py_ssize_t n_groups = solver.design.n_groups, p = solver.p
        cdef Arena arena = Arena()
        self.arena, self.arrays = arena, (prices, costs)
        self.solver, self.working = solver, solver.working
        self.prices, self.costs = doubles_of(prices, n_groups + 1), doubles_of(costs, n_groups)
        self.n_cells, self.widest, self.scale = n_cells, widest, min(1.0, widest)
        self.chosen, self.is_frozen = arena.doubles(n_groups), <char*>arena.allocate(n_groups)
        self.target, self.ridges = arena.doubles(p), arena.doubles(p)
        self.log_ridges, self.places = arena.doubles(p), arena.indices(p + 1)
        self.factors, self.inverses = arena.doubles(p), arena.doubles(p)

    cdef double entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.matrix[max(i, j) * self.stride + min(i, j)]

    cdef double prior_ridge(self, Py_ssize_t group) noexcept nogil:
        cdef double scale = self.widest if self.costs[group] == -INFINITY else self.scale
        return 1.0 / (scale * scale)

    cdef int approximate(self) except -1 nogil:
        """Take the quadratic from the solver's Hessian and gradients, which must be loaded."""
        cdef const double* point = self.solver.descent.value
        cdef const double* gradient = self.solver.descent.gradient
        cdef double product
        cdef Py_ssize_t i, size = self.working.size
        self.size, self.stride = size, padded(size + 1)
        self.arena.release(self.matrix)
        self.matrix = self.arena.doubles(2 * (size + 1) * self.stride)
        self.block = self.matrix + (size + 1) * self.stride
        self.constant = 2.0 * self.n_cells * (self.solver.value + self.solver.roughness)
        for i in range(size):
            product = kernels.dot(self.working.gram + i * self.working.gram_stride, point, size)
            self.target[i] = self.n_cells * (product - gradient[i])
            self.constant += self.n_cells * point[i] * (product - 2.0 * gradient[i])
        self.build()
        return self.rescale()

    cdef int build(self) except -1 nogil:
        cdef Py_ssize_t size = self.size, member, group, i, j
        cdef double* row
        for member in range(self.working.n_groups):
            for i in range(self.working.starts[member], self.working.starts[member + 1]):
                self.ridges[i] = self.prior_ridge(self.working.groups[member])
                self.ridges[i] += self.n_cells * self.solver.least_l2[self.working.columns[i]]
                self.log_ridges[i], row = log(self.ridges[i]), self.matrix + i * self.stride
                for j in range(i + 1):
                    row[j] = self.n_cells * self.working.gram[i * self.working.gram_stride + j]
                row[i] += self.ridges[i]
                self.matrix[size * self.stride + i] = self.target[i]
        self.matrix[size * self.stride + size], self.log_det, self.n_chosen = 0.0, 0.0, 0
        for member in range(self.working.n_groups):
            group = self.working.groups[member]
            if self.chosen[group]:
                self.chosen[group] = 0.0
                self.toggle(member)
        return 0

    cdef int rescale(self) except -1 nogil:
        """MacKay's fixed point for the scale that suits the chosen groups best."""
        cdef Py_ssize_t member, group, i, _
        cdef double squares, count, scale
        for _ in range(SCALE_ROUNDS):
            squares, count = TYPICAL_EFFECT * TYPICAL_EFFECT, 1.0
            for member in range(self.working.n_groups):
                group = self.working.groups[member]
                if self.chosen[group] and self.costs[group] > -INFINITY:
                    for i in range(self.working.starts[member], self.working.starts[member + 1]):
                        squares += self.entry(self.size, i) ** 2
                        count += (1.0 / self.ridges[i] + self.entry(i, i)) * self.prior_ridge(group)
            scale = min(sqrt(squares / max(count, 1.0)), self.widest)
            if fabs(scale - self.scale) < 0.01 * scale:
                break
            self.scale = scale
            self.build()
        return 0

    cdef double largest_shift(self) noexcept nogil:
        """How far the estimates lie from where the quadratic was taken, in their own sds."""
        cdef double largest = 0.0, shift
        cdef Py_ssize_t i
        for i in range(self.size):
            if self.entry(i, i) < 0.0:
                shift = self.entry(self.size, i) - self.solver.descent.value[i]
                largest = max(largest, fabs(shift) / sqrt(-self.entry(i, i)))
        return largest

    cdef double value(self) noexcept nogil:
        cdef double total = self.constant + self.matrix[self.size * self.stride + self.size]
        cdef Py_ssize_t member, group
        for member in range(self.working.n_groups):
            group = self.working.groups[member]
            if self.chosen[group] and self.costs[group] > -INFINITY:
                total += self.costs[group]
        total += (TYPICAL_EFFECT / self.scale) ** 2 + 2.0 * log(self.scale)
        return total + self.log_det + self.prices[self.n_chosen]

    cdef int toggle(self, Py_ssize_t member) except -1 nogil:
        """Sweep a group in or out."""
        cdef Py_ssize_t group = self.working.groups[member], start
        cdef Py_ssize_t stop = self.working.starts[member + 1]
        cdef double sign = -1.0 if self.chosen[group] else 1.0
        for start from self.working.starts[member] <= start < stop by PANEL:
            self.working.watch.spend(<double>min(stop - start, PANEL) * self.size * self.stride)
            self.sweep(start, min(start + PANEL, stop), sign)
        self.chosen[group] += sign
        if self.costs[group] > -INFINITY:
            self.n_chosen += <Py_ssize_t>sign
        return 0

    cdef void sweep(self, Py_ssize_t start, Py_ssize_t stop, double sign) noexcept nogil:
        """These columns: in their own rows one by one, and then in each other row at once."""
        cdef double[PANEL] factors
        cdef double* panel = self.matrix + start * self.stride
        cdef double* pivot
        cdef double* row
        cdef double inverse, factor
        cdef Py_ssize_t i, k
        for k in range(start + 1, self.size + 1):
            for i in range(start, min(stop, k)):
                self.matrix[i * self.stride + k] = self.matrix[k * self.stride + i]
        memcpy(self.block, panel, (stop - start) * self.stride * sizeof(double))
        for i in range(start, stop):
            pivot = self.matrix + i * self.stride
            inverse = sign / max(sign * pivot[i], 1e-300)
            self.log_det -= log(sign * inverse) + sign * self.log_ridges[i]
            for k in range(start, stop):
                if k != i:
                    row = self.matrix + k * self.stride
                    factor = row[i] * inverse
                    kernels.axpy(-factor, pivot, row, self.stride)
                    row[i] = sign * factor
            for k in range(self.size + 1):
                pivot[k] *= sign * inverse
            pivot[i] = -inverse
        for k in range(self.size + 1):
            if start <= k < stop:
                continue
            row = self.matrix + k * self.stride
            for i in range(stop - start):
                factors[i] = -sign * self.block[i * self.stride + k]
            kernels.combine(
                columns_of(panel, self.stride, NULL, stop - start), factors, padded(k + 1), row
            )
            for i in range(stop - start if k > start else 0):
                row[start + i] = panel[i * self.stride + k]

    cdef double change(self, Py_ssize_t a, Py_ssize_t b) except? -1.0 nogil:
        """What toggling the members a and b, which may be one, would do to the criterion."""
        cdef Py_ssize_t count = 0, n_chosen = self.n_chosen, member, group, i, j, k
        cdef double total = 0.0, sign
        cdef double* row
        cdef double* block = self.block
        for k in range(1 if a == b else 2):
            member = b if k else a
            group = self.working.groups[member]
            sign = -1.0 if self.chosen[group] else 1.0
            n_chosen += <Py_ssize_t>sign
            total += sign * self.costs[group]
            for i in range(self.working.starts[member], self.working.starts[member + 1]):
                total -= sign * self.log_ridges[i]
                self.places[count] = i
                count += 1
        self.working.watch.spend(100.0 + <double>count * count * count)
        self.places[count] = self.size
        cdef Py_ssize_t stride = padded(count + 1), first
        for i in range(count):  # each row takes off those before it, in one pass
            row = block + i * stride
            for j in range(i, count + 1):
                row[j] = self.entry(self.places[i], self.places[j])
            for k in range(i):
                self.factors[k] = -block[k * stride + i] * self.inverses[k]
            if i > PAD:
                first = i & -PAD
                kernels.combine(
                    columns_of(block + first, stride, NULL, i), self.factors, stride - first,
                    row + first,
                )
            for k in range(i if i <= PAD else 0):
                for j in range(i, count + 1):
                    row[j] += self.factors[k] * block[k * stride + j]
            self.inverses[i] = 1.0 / row[i]
            total += log(fabs(row[i])) - row[count] ** 2 * self.inverses[i]
        return total + self.prices[n_chosen] - self.prices[self.n_chosen]

    cdef Py_ssize_t improve(self, Py_ssize_t most_moves) except -1 nogil:
        """Make the best move while one helps: of one group, or failing that of any two."""
        cdef const Py_ssize_t* starts = self.working.starts
        cdef Py_ssize_t n = self.working.n_groups, moves, a, b, best_a = 0, best_b = 0, pairs
        cdef double best, gain
        for moves in range(most_moves):
            best = GAIN
            for pairs in range(2):
                for a in range(n if best == GAIN else 0):
                    if self.is_frozen[self.working.groups[a]]:
                        continue
                    for b in range(a + pairs, n if pairs else a + 1):
                        if self.is_frozen[self.working.groups[b]] or (
                            pairs and starts[a + 1] - starts[a] + starts[b + 1] - starts[b]
                            > PAIR_COLUMNS
                        ):
                            continue
                        gain = -self.change(a, b)
                        if best < gain < INFINITY:
                            best, best_a, best_b = gain, a, b
            if best == GAIN:
                return moves
            self.toggle(best_a)
            if best_b != best_a:
                self.toggle(best_b)
        return most_moves
