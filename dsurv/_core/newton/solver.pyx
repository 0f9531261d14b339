"""Proximal Newton for one penalty: the solver under the lasso and the refit.

It minimises loss + baseline penalty + sum over groups of (l1 |b| + sum(l2 b^2) / 2), and
stops on the optimality conditions over all columns. A Hessian is kept while it makes progress.
The method is Lee, Sun and Saunders's (2014), on a working set as in glmnet (Friedman et al. 2010).
"""

cimport cython
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport GRADIENT, Sweep, columns_of, padded
from dsurv._core.newton.penalty cimport group_penalty, group_violation, norm
from dsurv._core.common.runtime cimport doubles_of
from dsurv._core.newton.secant cimport next_variance, restart_secant
from dsurv._core.common.tasks cimport threads_for

import numpy as np

cdef enum:
    MAX_STEPS = 300
    MAX_VARIANCES = 100
    MAX_HALVINGS = 60
    MAX_IDLE_STEPS = 20  # in a row, with no gain that rounding could not explain
    BLOCK_SIZE = 49152  # doubles of X that stay in the L2 cache from X @ b to X.T @ r
    MIN_BLOCK_ROWS = 512  # shorter runs defeat the prefetcher
    MIN_ADMITTED = 64
    SCREENED_COLUMNS = 500
    ROUGH_STEPS = 10  # in one fit, and two more for each cause: an exact Hessian costs as much

# A step that leaves more of the violation than this calls for a new Hessian at once.
cdef double SLOW = 0.4
cdef double ROUGH_SLOW = 0.65  # a rough one leaves about the hazard, however fresh it is
# Where rounding stops progress, a baseline this many standard errors off still counts.
cdef double ROUGH_PRECISION = 0.01
cdef double LEVEL_SLACK = 1e-7


cdef void evaluate_shard(void* solver, Py_ssize_t shard) noexcept nogil:
    (<Newton>solver).evaluate_shard(shard)


@cython.final
cdef class Newton:
    """Starts from a constant baseline, with every column shut out by an infinite l1.

    The weights of `loss` sum to one over its `n_cells` cells. `smoothing` is a ridge on
    each column, which every fit carries.
    """

    def __init__(self, Loss loss, Design design, Basis basis, smoothing, start, double n_cells):
        cdef Arena arena = Arena()
        cdef Cells cells = loss.cells
        cdef Py_ssize_t p = design.n_columns, m = basis.size, j
        self.arena, self.cells, self.design, self.basis = arena, cells, design, basis
        self.p, self.m, self.n_cells = p, m, n_cells
        self.loss, self.start = loss, arena.doubles(basis.n_causes)
        memcpy(self.start, doubles_of(start, basis.n_causes), basis.n_causes * sizeof(double))
        self.working = WorkingSet(loss, design, basis)
        self.descent = Descent(self.working)
        if p > SCREENED_COLUMNS and p > cells.n_rows // 2 and not design.is_sparse:
            self.screen = Screen(cells, design)
        self.l1, self.l2 = arena.doubles(design.n_groups), arena.doubles(p)
        self.coef, self.gradient = arena.doubles(p + m), arena.doubles(p + m)
        self.origin, self.packed = arena.doubles(p + m), arena.doubles(p + m)
        self.eta = arena.doubles(cells.n_rows * cells.n_layers)
        self.baseline, self.least_l2 = arena.doubles(cells.n_slots), arena.doubles(p)
        self.whitened = arena.doubles(padded(m))
        self.scores = arena.doubles(padded(p) * (1 if design.is_sparse else cells.n_shards))
        self.outside = arena.indices(p)
        for j in range(design.n_groups):
            self.l1[j] = INFINITY
        self.trusts_rough = loss.is_separable and self.working.rough_pays()
        self.restart()
        self.smooth(basis.strength, smoothing)
        self.null_value = self.value

    def smooth(self, double strength, smoothing):
        """Set the baseline's penalty and the columns' smoothing for the fits that follow."""
        cdef const double* ridges = doubles_of(smoothing, self.p)
        cdef Py_ssize_t j
        self.basis.strength = strength
        with nogil:
            for j in range(self.p):
                self.least_l2[j] = self.basis.ridge + ridges[j]
            self.evaluate()
            self.refresh(self.trusts_rough)

    def basis_coef(self):
        """Return the baseline's coefficients, at the columns' means."""
        coef = np.empty(self.m)
        memcpy(doubles_of(coef, self.m), self.coef + self.p, self.m * sizeof(double))
        return coef

    cdef void set_ridges(self, const double* ridges) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.p):
            self.l2[j] = ridges[j] + self.least_l2[j]

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t j
        memset(self.coef, 0, self.p * sizeof(double))
        for j in range(self.m):
            self.coef[self.p + j] = self.start[j % self.basis.n_causes]

    cdef int solve(self, double tolerance, double precision) except -1 nogil:
        """Return whether the conditions of `distance` were met, from an evaluated point.

        Given the loss's variance the problem is convex, so that is sought around the rest.
        """
        if not self.loss.has_variance:
            return self.descend(tolerance, precision)
        cdef double slack = max(min(self.variance_distance(), 0.1) / precision, 1.0), distance
        cdef double variance
        cdef bint converged
        cdef Py_ssize_t _
        restart_secant(&self.secant)
        for _ in range(MAX_VARIANCES):
            # Far from the variance's optimum, a rough fit shows the way.
            converged = self.descend(slack * tolerance, 0.3 * slack * precision)
            distance = self.variance_distance()
            if self.loss.refine():
                self.evaluate()
                continue
            if distance > slack * precision * (1.0 if slack == 1.0 else 3.0):
                variance = next_variance(
                    &self.secant, self.loss.variance, self.loss.scoring_step(),
                    self.loss.largest_variance,
                )
                if variance == self.loss.variance:
                    return self.descend(tolerance, precision)
                self.loss.variance = variance
                self.evaluate()
                if distance > 1.0:
                    self.refresh(self.trusts_rough)
            elif slack == 1.0:
                return converged
            slack = max(min(0.02 * distance, 0.1) / precision, 1.0)
        return False

    cdef double variance_distance(self) noexcept nogil:
        """From its optimum, in standard errors."""
        return fabs(self.loss.scoring_step()) / self.loss.variance_error()

    cdef int descend(self, double tolerance, double precision) except -1 nogil:
        cdef double distance, previous = INFINITY, before, slow
        cdef Py_ssize_t step = 0, idle = 0
        cdef bint was_fresh
        cdef int halvings = 0
        while step < MAX_STEPS and idle < MAX_IDLE_STEPS:
            distance = self.distance(tolerance, precision)
            if distance <= 1.0:
                self.gradients_outside(False)
                if not self.admit(1.0, tolerance):
                    return True
                previous = INFINITY
                continue
            # Buy a Hessian once stale ones have cost as much in extra steps.
            self.wasted_steps += previous < INFINITY
            slow = ROUGH_SLOW if self.working.is_rough else SLOW
            if self.trusts_rough and step > ROUGH_STEPS + 2 * self.basis.n_causes:
                self.trusts_rough, slow = False, 0.0
            if halvings or distance > slow * previous or self.wasted_steps > self.hessian_cost():
                self.refresh(self.trusts_rough)
            previous, was_fresh, before = distance, self.is_fresh, self.objective()
            memcpy(self.origin, self.coef, (self.p + self.m) * sizeof(double))
            self.propose(tolerance * max(0.3, 0.003 * distance))
            halvings = self.search(before, MAX_HALVINGS)
            if halvings == MAX_HALVINGS and was_fresh:
                if not self.working.is_rough:
                    break
                self.trusts_rough = False
            idle = idle + 1 if before - self.objective() <= self.rounding(before) else 0
            step += 1
        if precision < ROUGH_PRECISION:
            return self.descend(tolerance, ROUGH_PRECISION)
        self.gradients_outside(False)
        return False

    cdef int restrict(self, const double* used) except -1 nogil:
        """Free the groups marked in `used` of the lasso, and shut out the others."""
        cdef bint moved = False
        cdef Py_ssize_t g, j
        for g in range(self.design.n_groups):
            if used[g]:
                self.l1[g] = 0.0
            elif self.l1[g] == 0.0:
                self.l1[g], moved = INFINITY, True
                for j in range(self.design.starts[g], self.design.starts[g + 1]):
                    self.coef[j] = 0.0
        if moved:
            self.evaluate()
            if self.value > self.null_value:  # what was dropped balanced the rest: start over
                self.restart()
                self.evaluate()
        self.gradients_outside(False)
        self.admit(1.0, 0.0)
        return 0

    cdef int expose(self, const double* wanted) except -1 nogil:
        """Load the descent with the quadratic over just the groups marked in `wanted`.

        Those must cover the active ones, and have their gradients computed.
        """
        cdef Py_ssize_t g
        for g in range(self.design.n_groups):
            if wanted[g] and not self.working.is_member[g]:
                self.working.add(g)
            self.working.is_member[g] = wanted[g] != 0.0
        self.freeze(False)
        self.load()
        return 0

    cdef double rounding(self, double objective) noexcept nogil:
        """The objective's rounding error, which grows with the linear predictor."""
        cdef double size = sqrt(kernels.dot(self.origin, self.origin, self.p + self.m))
        return 1e-14 * (1.0 + objective) + 1e-15 * size + self.loss.quadrature_error()

    cdef int evaluate(self) except -1 nogil:
        """Sweep at `coef`: the loss, and the gradients of the baseline and the working set."""
        cdef:
            Py_ssize_t size = self.working.size, n = self.cells.n_rows, n_shards = 1, shard, j
            const Py_ssize_t* columns = self.working.columns
            double work = self.cells.work + size * self.design.column_work()
        self.design.watch.spend(work)
        for j in range(size):
            self.packed[j] = self.coef[columns[j]]
        self.basis.expand(self.coef + self.p, self.baseline)
        self.cells.set_baseline(self.baseline)
        if self.loss.is_separable and not self.design.is_sparse:
            n_shards = self.cells.n_shards
            memset(self.scores, 0, n_shards * padded(size) * sizeof(double))
            self.value = self.cells.run(
                evaluate_shard, <void*>self, GRADIENT,  # layers share the design's scratch memory
                1 if self.design.layers else threads_for(work, self.cells.n_threads),
            )
            self.value += self.cells.finish(GRADIENT)
        else:  # a cluster's rows, and a sparse column's, lie anywhere
            self.place(0, n)
            self.value = self.loss.evaluate(GRADIENT, self.eta)
            memset(self.scores, 0, size * sizeof(double))
            self.design.collect(columns, size, self.cells.by_row, 0, n, self.scores)
        for j in range(size):
            self.gradient[columns[j]] = self.scores[j]
            for shard in range(1, n_shards):
                self.gradient[columns[j]] += self.scores[shard * padded(size) + j]
        self.basis.project(self.cells.by_period, self.gradient + self.p)
        self.roughness = self.basis.penalize(self.coef + self.p, self.gradient + self.p)
        self.is_fresh = False
        self.n_sweeps += 1
        return 0

    cdef void place(self, Py_ssize_t begin, Py_ssize_t rows) noexcept nogil:
        """Set a block's eta from the working set's coefficients, which are in `packed`."""
        cdef Py_ssize_t n = self.cells.n_rows, layer
        for layer in range(self.cells.n_layers):
            memset(self.eta + layer * n + begin, 0, rows * sizeof(double))
        self.design.spread(
            self.working.columns, self.working.size, self.packed, begin, rows, self.eta, n
        )

    cdef void evaluate_shard(self, Py_ssize_t shard) noexcept nogil:
        cdef:
            Py_ssize_t n = self.cells.n_rows
            Sweep request = self.cells.for_shard(self.cells.request(self.eta, n), shard)
            Py_ssize_t size = self.working.size, begin, end, rows
            Py_ssize_t block = max(padded(BLOCK_SIZE // (size + 1)), <Py_ssize_t>MIN_BLOCK_ROWS)
            double* scores = self.scores + shard * padded(size)
            double* loss = self.cells.shard_losses + shard
        begin, end = self.cells.rows_of(shard)
        while begin < end:
            rows = min(block, end - begin)
            self.place(begin, rows)
            loss[0] += kernels.sweep(&self.cells.tiles, &request, GRADIENT, begin, begin + rows)
            self.design.collect(self.working.columns, size, request.by_row, begin, rows, scores)
            begin += rows

    cdef double objective(self) noexcept nogil:
        cdef double total = self.value + self.roughness
        cdef Py_ssize_t i, g, j
        for i in range(self.working.n_groups):
            g = self.working.groups[i]
            j = self.design.starts[g]
            total += group_penalty(
                self.coef + j, self.design.starts[g + 1] - j, self.l1[g], self.l2 + j
            )
        return total

    cdef double distance(self, double tolerance, double precision) noexcept nogil:
        """At most 1 when no member's violation exceeds `tolerance`, and the baseline is within
        `precision` standard errors of its optimum, which matters where few are at risk.
        """
        cdef double worst = 0.0, rounding, level
        cdef Py_ssize_t i, g, j
        for i in range(self.working.n_groups):
            g = self.working.groups[i]
            j = self.design.starts[g]
            worst = max(worst, group_violation(
                self.coef + j, self.gradient + j, self.design.starts[g + 1] - j, self.l1[g],
                self.l2 + j,
            ))
        # A huge penalty magnifies the coefficients' last bits into a gradient.
        rounding = 1e-15 * self.basis.strength * self.basis.largest_gain
        rounding *= norm(self.coef + self.p, self.m)
        for j in range(self.m):
            self.whitened[j] = self.gradient[self.p + j]
            worst = max(worst, fabs(self.whitened[j]) - rounding)
        # That does not reach a cause's level, which the contrasts leave free.
        for i in range(self.basis.n_causes if self.basis.frees_level else 0):
            level = 0.0
            for j from i <= j < self.m by self.basis.n_causes:
                level += self.whitened[j]
            worst = max(worst, fabs(level) - min(self.m * rounding, LEVEL_SLACK))
        self.basis.forward(self.whitened)
        if isnan(self.value):
            return INFINITY
        return max(
            worst / tolerance, norm(self.whitened, self.m) * sqrt(self.n_cells) / precision
        )

    cdef int gradients_outside(self, bint everywhere) except -1 nogil:
        """Compute the gradients outside the working set; shut-out groups too if `everywhere`."""
        cdef Py_ssize_t count = 0, g, j
        for g in range(self.design.n_groups):
            if not self.working.is_member[g] and (everywhere or self.l1[g] < INFINITY):
                for j in range(self.design.starts[g], self.design.starts[g + 1]):
                    self.outside[count], self.scores[count] = j, 0.0
                    count += 1
        if self.screen is not None and not everywhere and 2 * count > self.p:
            count = self.screen.narrow(self.outside, count, self.l1, self.gradient)
        self.design.watch.spend(count * self.design.column_work())
        self.design.collect(
            self.outside, count, self.cells.by_row, 0, self.cells.n_rows, self.scores
        )
        for j in range(count):
            self.gradient[self.outside[j]] = self.scores[j]
        return 0

    cdef bint admit(self, double share, double slack) noexcept nogil:
        """If a group outside has a gradient above share * l1 + slack, admit all within the margin.

        The strongest come first, and the set at most doubles, in case many are near-copies.
        """
        cdef:
            Py_ssize_t room = max(self.working.n_groups, <Py_ssize_t>MIN_ADMITTED)
            Py_ssize_t count = 0, above, g, j, _
            double length, low = 0.0, high = 0.0, middle
            bint needed = False
        for g in range(self.design.n_groups):
            j = self.design.starts[g]
            length = norm(self.gradient + j, self.design.starts[g + 1] - j)
            if length > (1.0 - self.margin) * self.l1[g] and not self.working.is_member[g]:
                needed |= length > share * self.l1[g] + slack
                if self.l1[g] == 0.0:
                    self.working.add(g)
                    continue
                self.outside[count], self.scores[count] = g, length / self.l1[g]
                high = max(high, self.scores[count])
                count += 1
        if not needed:
            return False
        for _ in range(30 if count > room else 0):
            middle, above = 0.5 * (low + high), 0
            for j in range(count):
                above += self.scores[j] >= middle
            low, high = (middle, high) if above >= room else (low, middle)
        for j in range(count):
            if self.scores[j] >= high or (self.scores[j] >= low and room > 0):
                self.working.add(self.outside[j])
                room -= 1
        return True

    cdef double hessian_cost(self) noexcept nogil:
        """Roughly what a new Hessian and its factor cost, in steps."""
        cdef double n = self.cells.n_rows, k = self.working.size, active = self.descent.factor.size
        if not self.working.has_gram:
            return 1.0
        # Where each period has its own intercept, the spline's functions meet no row.
        cdef double per_row = k + 2.0 * min(self.m, self.cells.n_slots)
        cdef double entries = self.design.column_work() / 8.0
        if self.working.is_scattered:
            per_row *= 5.0 * entries / n
        cdef double hessian = 2.0 * self.cells.work + 0.2 * k * per_row * (
            entries if self.working.is_scattered else n
        )
        hessian += active * active * (0.3 * active + 30.0)
        cdef double sweeps = self.loss.n_sweeps * self.cells.work
        return hessian / (sweeps + k * (2.0 * entries + 3.0 * active + 100.0) + 1000.0)

    cdef int refresh(self, bint is_rough) except -1 nogil:
        """Take the Hessian at the current point, and let go of groups far from entering."""
        cdef Py_ssize_t i, g, j, size
        if self.is_fresh and (is_rough or not self.working.is_rough):
            return 0
        for i in range(self.working.n_groups):
            g = self.working.groups[i]
            j, size = self.design.starts[g], self.design.starts[g + 1] - self.design.starts[g]
            if norm(self.coef + j, size) == 0.0:
                self.working.is_member[g] = (
                    norm(self.gradient + j, size) >= (1.0 - self.margin) * self.l1[g]
                )
        return self.freeze(is_rough)

    cdef int freeze(self, bint is_rough) except -1 nogil:
        self.working.freeze(self.baseline, self.eta, is_rough)
        self.descent.forget_factor()
        self.is_fresh, self.wasted_steps = True, 0.0
        self.n_hessians += 1
        return 0

    cdef void load(self) noexcept nogil:
        """Hand the descent the current point, with the baseline at its conditional optimum."""
        cdef Py_ssize_t size = self.working.size, m = self.working.cross_stride, i, j
        for j in range(self.m):
            self.whitened[j] = -self.gradient[self.p + j]
        self.basis.forward(self.whitened)
        for i in range(self.working.n_groups):
            self.descent.l1[i] = self.l1[self.working.groups[i]]
        for i in range(size):
            j = self.working.columns[i]
            self.descent.value[i], self.descent.gradient[i] = self.coef[j], self.gradient[j]
            if self.descent.l2[i] != self.l2[j] and self.descent.factor.is_member[i]:
                self.descent.factor_is_inexact = True
            self.descent.l2[i] = self.l2[j]
        kernels.dots(
            columns_of(self.working.cross, m, NULL, size), self.whitened, m, self.descent.gradient
        )

    cdef int propose(self, double tolerance) except -1 nogil:
        """Move `coef` to the minimum of the quadratic model from `gradient` and the Hessian."""
        cdef Py_ssize_t m = self.working.cross_stride, i, j
        self.working.extend(False)
        self.load()
        self.descent.minimize(tolerance)
        for i in range(self.working.size):
            j = self.working.columns[i]
            self.packed[i] = self.coef[j] - self.descent.value[i]
            self.coef[j] = self.descent.value[i]
        kernels.combine(
            columns_of(self.working.cross, m, NULL, self.working.size), self.packed, m,
            self.whitened,
        )
        self.basis.backward(self.whitened)
        for j in range(self.m):
            self.coef[self.p + j] += self.whitened[j]
        return 0

    cdef int search(self, double before, Py_ssize_t tries) except -1 nogil:
        """Halve the way back to `origin` until the objective is below `before`.

        Returns the number of halvings; after `tries` of them the point is `origin`.
        """
        cdef Py_ssize_t halvings, j
        cdef double bar = before + self.rounding(before)
        for halvings in range(tries):
            self.evaluate()
            if self.objective() <= bar:
                return halvings
            for j in range(self.p + self.m):
                self.coef[j] = 0.5 * (self.coef[j] + self.origin[j])
        memcpy(self.coef, self.origin, (self.p + self.m) * sizeof(double))
        self.evaluate()
        return tries

    cdef void report(self, double* coef, double* baseline) noexcept nogil:
        """Write the fit in the user's units and column order; `coef` arrives zeroed.

        The baseline is that at the columns' means.
        """
        cdef Py_ssize_t i, j
        for i in range(self.working.n_groups):
            j = self.working.columns[self.working.starts[i]]
            if norm(self.coef + j, self.working.starts[i + 1] - self.working.starts[i]) > 0.0:
                self.design.report(self.working.groups[i], self.coef, self.packed, coef)
        memcpy(baseline, self.baseline, self.cells.n_slots * sizeof(double))
