"""Minimises the quadratic model plus the penalty over the working set.

Coordinate descent decides which groups are active, and a Cholesky solve over those finishes
what descent would crawl towards, as in the active-set method of Osborne, Presnell and Turlach
(2000). Groups are Yuan and Lin's (2006); the plain lasso is the case of groups of one.
"""

cimport cython
from libc.math cimport fabs
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport columns_of, padded
from dsurv._core.newton.penalty cimport group_penalty, group_violation, norm

cdef enum:  # the caller checks the true optimality conditions, and comes back if need be
    MAX_ROUNDS = 60
    MAX_PASSES = 1000


@cython.final
cdef class Descent:
    """Moves `value` towards the minimum, given the model's `gradient` there."""

    def __init__(self, WorkingSet working):
        cdef Arena arena = Arena()
        cdef Py_ssize_t p = padded(working.design.n_columns)
        self.arena, self.working, self.factor = arena, working, Cholesky(p)
        self.l1, self.l2 = arena.doubles(p), arena.doubles(p)
        self.value, self.gradient = arena.doubles(p), arena.doubles(p)
        self.target, self.change = arena.doubles(p), arena.doubles(p)
        self.rhs, self.scratch = arena.doubles(p), arena.doubles(p)
        self.row_bounds = arena.doubles(p)
        self.moved_baseline = arena.doubles(working.cross_stride)

    cdef int minimize(self, double tolerance) except -1 nogil:
        cdef const Py_ssize_t* starts = self.working.starts
        cdef Py_ssize_t round_, g
        cdef double worst
        if not self.working.has_gram:
            return self.minimize_without_gram(tolerance)
        for round_ in range(MAX_ROUNDS):
            self.working.watch.spend(8.0 * self.working.size * self.working.size)
            for g in range(self.working.n_groups):
                if (round_ or self.value[starts[g]] == 0.0) and self.violation(g) > tolerance:
                    self.update_group(g)
            self.factor_active()
            self.find_target()
            self.move_to_target()
            # Factor anew once an outdated factor has cost about as much in extra rounds.
            self.wasted_rounds += round_ > 0 and self.factor_is_inexact
            if self.wasted_rounds > 2 + self.factor.size // 8:
                self.forget_factor()
            worst = 0.0
            for g in range(self.working.n_groups):
                worst = max(worst, self.violation(g))
            if worst <= tolerance:
                break
        return 0

    cdef int minimize_without_gram(self, double tolerance) except -1 nogil:
        """Plain descent that keeps the change in the rows, and reads each gradient from that.

        Rows move by the columns as they are stored, so that a sparse one stays cheap. The true
        change is `moved_rows` less `lifted` times the curvature, and `total` is the former's sum.
        """
        cdef:
            Py_ssize_t rows = self.working.cells.n_rows, m = self.working.cross_stride, _, g, i, j
            const Py_ssize_t* columns = self.working.columns
            const double* sums = self.working.lifted_sums
            double worst, violation, lift, lifted = 0.0, total = 0.0
        if not self.moved_rows:
            self.moved_rows = self.arena.doubles(rows)
            self.order = self.arena.indices(self.working.design.n_groups)
        memset(self.moved_rows, 0, rows * sizeof(double))
        memset(self.moved_baseline, 0, m * sizeof(double))
        memcpy(self.rhs, self.gradient, self.working.size * sizeof(double))
        for _ in range(MAX_PASSES):
            self.working.watch.spend(self.working.size * self.working.design.column_work())
            worst = 0.0
            self.shuffle()
            for i in range(self.working.n_groups):
                g = self.order[i]
                for j in range(self.working.starts[g], self.working.starts[g + 1]):
                    lift = self.working.design.lift(columns[j])
                    self.gradient[j] = (
                        self.rhs[j] + self.working.design.dot_lifted(columns[j], self.moved_rows)
                        - lift * total - lifted * (sums[j] - lift * self.working.total_curvature)
                        - kernels.dot(self.working.cross + j * m, self.moved_baseline, m)
                    )
                violation = self.violation(g)
                worst = max(worst, violation)
                if violation <= 0.25 * tolerance:
                    continue
                self.update_group(g)
                for j in range(self.working.starts[g], self.working.starts[g + 1]):
                    self.working.design.add_lifted(
                        columns[j], self.change[j], self.working.curvature, self.moved_rows
                    )
                    total += self.change[j] * sums[j]
                    lifted += self.change[j] * self.working.design.lift(columns[j])
                    kernels.axpy(self.change[j], self.working.cross + j * m, self.moved_baseline, m)
            if worst <= tolerance:
                break
        return 0

    cdef void shuffle(self) noexcept nogil:
        """A new order of the members: in a fixed one, descent crawls on correlated columns."""
        cdef Py_ssize_t i, j
        for i in range(self.working.n_groups):
            self.random = self.random * 6364136223846793005ULL + 1  # Knuth's generator
            j = (self.random >> 33) % (i + 1)
            self.order[i] = self.order[j]
            self.order[j] = i

    cdef double violation(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t j = self.working.starts[g], size = self.working.starts[g + 1] - j
        return group_violation(self.value + j, self.gradient + j, size, self.l1[g], self.l2 + j)

    cdef void update_group(self, Py_ssize_t g) noexcept nogil:
        """A proximal step with a bound on the group's curvature: exact for a group of one."""
        cdef:
            Py_ssize_t start = self.working.starts[g], stop = self.working.starts[g + 1], i, j
            Py_ssize_t stride = self.working.gram_stride
            double bound = 0.0, total, length, shrink
        for i in range(start, stop):
            total = self.row_bounds[i] if self.working.has_gram else 0.0
            for j in range(start, start if total else stop):  # Gershgorin's, or else the trace
                total += (
                    fabs(self.working.gram[i * stride + j]) if self.working.has_gram
                    else self.working.diagonal[j]
                )
            self.row_bounds[i], bound = total, max(bound, total + self.l2[i])
        for j in range(start, stop):
            self.target[j] = (bound - self.l2[j]) * self.value[j] - self.gradient[j]
        length = norm(self.target + start, stop - start)
        shrink = (1.0 - self.l1[g] / length) / bound if length > self.l1[g] else 0.0
        for j in range(start, stop):
            self.change[j] = shrink * self.target[j] - self.value[j]
            self.value[j] += self.change[j]
        if self.working.has_gram:
            kernels.combine(
                columns_of(self.working.gram + start * stride, stride, NULL, stop - start),
                self.change + start, padded(self.working.size), self.gradient,
            )

    cdef void forget_factor(self) noexcept nogil:
        self.factor.clear()
        memset(self.row_bounds, 0, self.working.capacity * sizeof(double))
        self.factor_is_inexact, self.wasted_rounds = False, 0

    cdef int factor_active(self) except -1 nogil:
        """Make the factor hold the Hessian, penalty included, of the groups free to move."""
        cdef:
            Py_ssize_t g, start, stop, j, slot, other, old, last
            const Py_ssize_t* members = self.factor.members
            const double* gram
            double* row
            double length, curvature
        for g in range(self.working.n_groups):
            start, stop = self.working.starts[g], self.working.starts[g + 1]
            length = norm(self.value + start, stop - start)
            for j in range(start, stop):
                self.scratch[j] = length > 0.0 or self.l1[g] == 0.0
        for slot in range(self.factor.size - 1, -1, -1):
            if not self.scratch[members[slot]]:
                self.factor.remove(slot)
        old = self.factor.size
        for g in range(self.working.n_groups):
            start, stop = self.working.starts[g], self.working.starts[g + 1]
            for j in range(start, stop):
                if self.factor.is_member[j] or not self.scratch[j]:
                    continue
                row = self.factor.append(j)
                last = self.factor.size - 1
                gram = self.working.gram + j * self.working.gram_stride
                for slot in range(last):
                    row[slot] = gram[members[slot]]
                row[last] = gram[j] + self.l2[j]
                if stop - start > 1 and self.l1[g] > 0.0:
                    # The norm curves across its own direction, by an amount that moves with it.
                    self.factor_is_inexact = True
                    length = norm(self.value + start, stop - start)
                    curvature = self.l1[g] / length
                    row[last] += curvature
                    for other in range(start, j + 1):
                        row[last - (j - other)] -= (
                            curvature * (self.value[j] / length) * (self.value[other] / length)
                        )
        return self.factor.complete(old, self.working.watch)

    cdef int find_target(self) except -1 nogil:
        """Newton's step over the active groups; one that would pass zero stops there."""
        cdef:
            const Py_ssize_t* starts = self.working.starts
            const Py_ssize_t* members = self.factor.members
            Py_ssize_t g, j, slot, blocking
            double length, step, square, along
        memcpy(self.target, self.value, self.working.size * sizeof(double))
        for g in range(self.working.n_groups):
            length = norm(self.value + starts[g], starts[g + 1] - starts[g])
            along = self.l1[g] / length if length > 0.0 else 0.0
            for j in range(starts[g], starts[g + 1]):
                self.rhs[j] = -self.gradient[j] - (self.l2[j] + along) * self.value[j]
        while True:
            self.working.watch.spend(4.0 * self.factor.size * self.factor.size)
            for slot in range(self.factor.size):
                self.scratch[slot] = self.rhs[members[slot]]
            self.factor.solve(self.scratch)
            for slot in range(self.factor.size):
                self.change[members[slot]] = self.scratch[slot]
            step, blocking = 1.0, -1
            for g in range(self.working.n_groups):
                if self.l1[g] > 0.0 and self.factor.is_member[starts[g]]:
                    square = along = 0.0
                    for j in range(starts[g], starts[g + 1]):
                        square += self.target[j] * self.target[j]
                        along -= self.target[j] * self.change[j]
                    if square < step * along:
                        step, blocking = square / along, g
            for slot in range(self.factor.size):
                self.target[members[slot]] += step * self.scratch[slot]
                self.rhs[members[slot]] *= 1.0 - step
            if blocking < 0:
                return 0
            for slot in range(self.factor.size - 1, -1, -1):
                if starts[blocking] <= members[slot] < starts[blocking + 1]:
                    self.target[members[slot]] = 0.0
                    self.factor.remove(slot)

    cdef void move_to_target(self) noexcept nogil:
        """Go as far towards the target as lowers the model."""
        cdef Py_ssize_t size = self.working.size, j, _
        cdef double step = 1.0, before = self.penalty(self.value)
        for j in range(size):
            self.change[j] = self.target[j] - self.value[j]
        memset(self.scratch, 0, padded(size) * sizeof(double))
        kernels.combine(
            columns_of(self.working.gram, self.working.gram_stride, NULL, size),
            self.change, padded(size), self.scratch,
        )
        cdef double linear = kernels.dot(self.change, self.gradient, size)
        cdef double square = 0.5 * kernels.dot(self.change, self.scratch, size)
        for _ in range(30):
            if step * (linear + step * square) + self.penalty(self.target) <= before * (1 + 1e-14):
                memcpy(self.value, self.target, size * sizeof(double))
                kernels.axpy(step, self.scratch, self.gradient, padded(size))
                return
            step *= 0.5
            for j in range(size):
                self.target[j] = self.value[j] + step * self.change[j]

    cdef double penalty(self, const double* value) noexcept nogil:
        cdef const Py_ssize_t* starts = self.working.starts
        cdef double total = 0.0
        cdef Py_ssize_t g
        for g in range(self.working.n_groups):
            total += group_penalty(
                value + starts[g], starts[g + 1] - starts[g], self.l1[g], self.l2 + starts[g]
            )
        return total
