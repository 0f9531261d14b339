"""Componentwise gradient boosting (Buhlmann and Hothorn 2007) on the sweep."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport CURVATURE, GRADIENT, GRADIENT_ONLY, columns_of, padded
from dsurv._core.common.runtime cimport doubles_of, indices_of

import numpy as np

cdef enum:
    TIME = -1
    MAX_HALVINGS = 60
    MAX_REFIT_STEPS = 100
    DENSE_PERIODS = 48  # up to here a product with the smoother beats two banded solves

# Widens every bound, so that rounding never rules out the true winner.
cdef double SLACK = 1.0 + 1e-9


@cython.final
cdef class Booster:
    """Advances `coef` (standardised) and `baseline` in place, so that a run can be resumed.

    The weights of `loss` sum to one over its cells, as `at_risk` does over periods.
    `held_out` covers the design's held-out rows, or is None. A column's learner keeps the share
    `kept` of its least-squares fit; 0 asks for the share that gives its group one df.

    A learner's score is the root of the fall in the residual sum of squares that it offers.
    No score moves further than the residuals do, so a learner is read only when its last score
    plus their `drift` since could win. The choice stays exact.

    Where a column meets less curvature than usual, its score and step get a gain to make up for
    it: `shares` is each cause's part of it, and random effects absorb some of what varies between
    clusters. Their mean and variance have a learner too, which moves in every iteration.

    With `refitted`, time is no learner: after each step the baseline is refitted to within a
    Newton decrement of `slack`. It is the basis's coefficients, the curvature by pair of causes
    and period (zeros on a first run), and that slack.
    """

    def __init__(
        self, Loss loss, Loss held_out, Design design, Basis basis, at_risk, shares, kept, coef,
        baseline, refitted,
    ):
        cdef Arena arena = Arena()
        cdef Cells cells = loss.cells
        cdef Py_ssize_t p = design.n_columns, q = cells.n_slots, n = cells.n_rows, i, j
        cdef Py_ssize_t layered = n * cells.n_layers, n_causes = basis.n_causes
        self.arena, self.arrays = arena, (shares, coef, baseline, refitted)
        self.cells, self.held_out, self.design, self.basis = cells, held_out, design, basis
        self.coef, self.baseline = doubles_of(coef, p), doubles_of(baseline, q)
        self.loss = loss
        self.shares, self.at_risk = doubles_of(shares, n_causes), arena.doubles(q)
        cdef const double* risk_sets = doubles_of(at_risk, cells.n_periods)
        cdef double* by_pair
        if refitted is None:
            by_pair = arena.doubles(n_causes * q)
        else:
            self.basis_coef, self.slack = doubles_of(refitted[0], basis.size), refitted[2]
            self.refit_step, self.last_step = arena.doubles(basis.size), arena.doubles(basis.size)
            by_pair = doubles_of(refitted[1], n_causes * q)
        if n_causes > 1 or loss.has_variance:
            self.gains = arena.doubles(p)
        self.eta = arena.doubles(design.n_all_rows * cells.n_layers)
        loss.plain.eta_stride = design.n_all_rows
        if held_out is not None:
            held_out.plain.eta_stride = design.n_all_rows
        self.last_rows, self.row_metric = arena.doubles(layered), arena.doubles(layered)
        self.keys, self.kept = arena.doubles(p), arena.doubles(p)
        memcpy(self.kept, doubles_of(kept, p), p * sizeof(double))
        self.gradients, self.step = arena.doubles(p), arena.doubles(p)
        self.candidates = arena.indices(p + 1)
        self.columns = self.candidates if design.n_groups == p else arena.indices(p)
        self.last_periods, self.period_metric = arena.doubles(padded(q)), arena.doubles(padded(q))
        self.spline, self.curve = arena.doubles(basis.size), arena.doubles(padded(q))
        self.smoother = arena.doubles(q * padded(q)) if q <= DENSE_PERIODS else NULL
        self.time_bound = INFINITY
        with nogil:
            for i in range(design.n_groups):
                self.keys[i] = INFINITY if design.rank[i] else -INFINITY
                for j in range(design.starts[i], design.starts[i + 1]):
                    self.columns[j] = j
                    if self.kept[j] == 0.0:  # solves rank * (2 kept - kept^2) = 1
                        self.kept[j] = 1.0 - sqrt(1.0 - 1.0 / max(design.rank[i], 1))
            design.spread(
                self.columns, p, self.coef, 0, design.n_all_rows, self.eta, design.n_all_rows
            )
            self.set_baseline()
            if self.basis_coef:
                self.prepare_refit(by_pair)
            else:
                self.prepare_time_learner(risk_sets, by_pair)
                self.sweep()
            self.weigh()

    def exclude(self, groups):
        """Take these groups' learners out of the running."""
        cdef Py_ssize_t g
        for g in groups:
            if 0 <= g < self.design.n_groups:
                self.keys[g] = -INFINITY

    def score(self, Py_ssize_t count, double rate, double armijo):
        """Run `count` iterations; return the held-out loss before each and after the last."""
        risks = np.empty(count + 1)
        cdef double* risk = doubles_of(risks, count + 1)
        cdef Py_ssize_t i
        with nogil:
            for i in range(count + 1):
                if i:
                    self.advance(rate, armijo)
                risk[i] = self.held_out_loss()
        return risks

    def record(self, Py_ssize_t count, double rate, double armijo):
        """Run `count` iterations, and return them.

        That is the learners; columns for the loss and the random effects' mean and variance,
        before each iteration and after the last; and the increments end to end: coefficients in
        X's units, or those of the basis. Last comes a row of a refitted basis's coefficients for
        each row of losses.
        """
        learners, states = np.empty(count, np.intp), np.zeros((count + 1, 3))
        cdef Py_ssize_t m = self.basis.size if self.basis_coef else 0
        refits = np.empty((count + 1, m))
        cdef:
            double* refit = doubles_of(refits, (count + 1) * m)
            Py_ssize_t* learner = indices_of(learners, count)
            double* state = doubles_of(states, 3 * (count + 1))
            double* store = NULL
            Py_ssize_t used = 0, room = 0, size, i, j
            double taken
        with nogil:
            state[0], state[2] = self.value, self.loss.variance
            for j in range(m):
                refit[j] = self.basis_coef[j]
            for i in range(count):
                self.design.watch.report(i, count)
                learner[i] = self.choose()
                if learner[i] == TIME and not self.basis_coef:
                    self.fit_spline(self.cells.by_period)
                taken = self.move(learner[i], rate, armijo)
                self.refit()
                for j in range(m):
                    refit[(i + 1) * m + j] = self.basis_coef[j]
                state[3], state[4] = self.value, state[1] + taken * self.level_step
                state[5] = self.loss.variance
                state += 3
                size = self.basis.size if learner[i] == TIME else self.size(learner[i])
                if used + size > room:
                    store = self.arena.regrow(store, 1, room, 1, 2 * (used + size) + count)
                    room = 2 * (used + size) + count
                if learner[i] == TIME:
                    memcpy(store + used, self.spline, size * sizeof(double))
                else:
                    self.design.to_user(learner[i], self.step, store + used)
                for j in range(used, used + size):
                    store[j] *= taken
                used += size
        increments = np.empty(used)
        if used:
            memcpy(doubles_of(increments, used), store, used * sizeof(double))
        return learners, states, increments, refits

    cdef Py_ssize_t size(self, Py_ssize_t group) noexcept nogil:
        return self.design.starts[group + 1] - self.design.starts[group]

    cdef void set_baseline(self) noexcept nogil:
        self.cells.set_baseline(self.baseline)
        if self.held_out is not None:
            self.held_out.cells.set_baseline(self.baseline)

    cdef double held_out_loss(self) except? -1.0 nogil:
        return self.held_out.value_at(self.loss.variance, self.eta + self.design.n_rows)

    cdef double roughness(self) noexcept nogil:
        """The penalty on a baseline that is refitted."""
        return self.basis.penalize(self.basis_coef, self.last_step)

    cdef int sweep(self) except -1 nogil:
        self.value = self.loss.evaluate(GRADIENT, self.eta)
        return 0

    cdef int prepare_refit(self, double* curvature) except -1 nogil:
        """Take the curvature before any column has entered, and keep it.

        The information is concave in the hazard, so covariates and random effects only lower it,
        and steps by this one fall short rather than overshoot.
        """
        cdef Py_ssize_t size = self.basis.n_causes * self.cells.n_slots, _
        if kernels.dot(curvature, curvature, size) > 0.0:
            self.basis.factorize(curvature, NULL)
            return self.sweep()
        for _ in range(1 if self.loss.has_variance else 2):  # a resample's hazards are its own
            Loss.evaluate(self.loss, CURVATURE, self.eta)  # the cells' own
            memcpy(curvature, self.cells.by_period, size * sizeof(double))
            self.basis.factorize(curvature, NULL)
            self.sweep()
            self.refit()
        return 0

    cdef double propose_refit(self) noexcept nogil:
        """Return the Newton decrement, and leave the step half solved in `refit_step`."""
        self.basis.project(self.cells.by_period, self.refit_step)
        self.basis.penalize(self.basis_coef, self.refit_step)
        self.basis.forward(self.refit_step)
        return kernels.dot(self.refit_step, self.refit_step, self.basis.size)

    cdef int refit(self) except -1 nogil:
        """Newton's steps under the kept curvature, each halved until the decrement falls."""
        if not self.basis_coef:
            return 0
        cdef double decrement = self.propose_refit(), before = INFINITY, share = 0.0
        cdef Py_ssize_t j, _
        for _ in range(MAX_REFIT_STEPS):
            if decrement <= self.slack:
                break
            if decrement < before:
                self.basis.backward(self.refit_step)
                memcpy(self.last_step, self.refit_step, self.basis.size * sizeof(double))
                before, share = decrement, -1.0
            else:
                share = 0.5 * fabs(share)
            for j in range(self.basis.size):
                self.basis_coef[j] += share * self.last_step[j]
            self.basis.expand(self.basis_coef, self.baseline)
            self.set_baseline()
            self.design.watch.spend(self.cells.work)
            self.sweep()
            decrement = self.propose_refit()
        return 0

    cdef int advance(self, double rate, double armijo) except -1 nogil:
        """One iteration, after which `value` may be stale."""
        self.move_unseen(self.choose(), rate, armijo)
        return self.refit()

    cdef int weigh(self) except -1 nogil:
        """Set the gains, and the metric in which the residuals' drift bounds every score."""
        cdef Py_ssize_t n = self.cells.n_rows, layer, i, j
        cdef const double* weight = self.design.weight
        cdef double share, least
        for layer in range(self.cells.n_layers):
            least = 1.0 if self.gains == NULL else INFINITY
            for j in range(self.design.n_columns if self.gains else 0):
                if self.design.layer(j) == layer:
                    share = self.shares[layer // self.cells.depth]
                    share *= self.loss.unabsorbed(self.design, j)
                    self.gains[j], least = 1.0 / sqrt(share), min(least, share)
            for i in range(n):
                self.row_metric[layer * n + i] = (
                    1.0 / (least * weight[i]) if weight[i] > 1e-200 else 0.0
                )
        for i in range(self.design.n_groups):
            if self.keys[i] > -INFINITY:
                self.keys[i] = INFINITY
        self.leading_score, self.weighed_damping = 0.0, self.loss.damping
        return 0

    cdef Py_ssize_t choose(self) except -2 nogil:
        """Return the best learner, the first on ties, with its fit ready for `move`."""
        if self.loss.refine():
            self.sweep()
        if not 0.8 < self.loss.damping / self.weighed_damping < 1.25:
            self.weigh()
        cdef Py_ssize_t winner = self.choose_linear()
        if self.basis_coef:
            self.descent *= winner != TIME  # no column has a gradient, and `curve` is zero
            return winner
        self.time_bound += SLACK * sqrt(kernels.track(
            self.cells.by_period, self.last_periods, self.period_metric,
            padded(self.cells.n_slots),
        ))
        if SLACK * self.time_bound < self.leading_score:
            return winner
        return TIME if self.fit_time(self.leading_score) else winner

    cdef Py_ssize_t choose_linear(self) except -2 nogil:
        cdef:
            const Py_ssize_t* starts = self.design.starts
            const double* keys = self.keys
            Py_ssize_t* candidates = self.candidates
            Py_ssize_t n = self.cells.n_rows, count = 0, n_columns = 0, i, g, j
            Py_ssize_t winner = TIME, position = 0, winning_position = 0
            double moved = SLACK * sqrt(kernels.track(
                self.cells.by_row, self.last_rows, self.row_metric, n * self.cells.n_layers
            ))
            double best = 0.0, score, gradient
        self.drift += moved
        # The last leader still scores at least its old score less what moved.
        cdef double threshold = (self.leading_score - moved) / SLACK - self.drift * (1.0 + 1e-14)
        for g in range(self.design.n_groups):
            candidates[count] = g
            count += keys[g] >= threshold
        if self.columns == candidates:
            n_columns = count
        else:
            for i in range(count):
                for j in range(starts[candidates[i]], starts[candidates[i] + 1]):
                    self.columns[n_columns] = j
                    n_columns += 1
        self.design.watch.spend(
            2.0 * self.cells.work + 8.0 * (n * n_columns + self.design.n_groups) + 4000.0
        )
        memset(self.gradients, 0, n_columns * sizeof(double))
        self.design.collect(self.columns, n_columns, self.cells.by_row, 0, n, self.gradients)
        for j in range(n_columns if self.gains else 0):
            self.gradients[j] *= self.gains[self.columns[j]]
        for i in range(count):
            g = candidates[i]
            score = score_of(
                self.gradients + position, self.kept + starts[g], starts[g + 1] - starts[g]
            )
            self.keys[g] = score - self.drift
            if score > best:
                best, winner, winning_position = score, g, position
            position += starts[g + 1] - starts[g]
        self.leading_score = best
        if winner != TIME:
            self.descent = 0.0
            for j in range(self.size(winner)):
                gradient = self.gradients[winning_position + j]
                self.step[j] = -self.kept[starts[winner] + j] * gradient
                self.descent -= self.step[j] * gradient
                if self.gains:
                    self.step[j] *= self.gains[starts[winner] + j]
        return winner

    cdef void prepare_time_learner(self, const double* risk_sets, double* by_pair) noexcept nogil:
        cdef Py_ssize_t q = self.cells.n_slots, cause, i
        for i in range(q):
            cause = i // self.cells.n_periods
            self.at_risk[i] = risk_sets[i % self.cells.n_periods] * self.shares[cause]
            by_pair[cause * q + i] = self.at_risk[i]
            self.period_metric[i] = 1.0 / self.at_risk[i] if self.at_risk[i] > 1e-300 else 0.0
        self.basis.factorize(by_pair, NULL)
        for i in range(q if self.smoother else 0):
            self.curve[i] = 1.0
            self.fit_spline(self.curve)
            self.curve[i] = 0.0
            self.basis.expand(self.spline, self.smoother + i * padded(q))

    cdef void fit_spline(self, const double* gradient) noexcept nogil:
        """The basis's coefficients in the penalised least-squares fit to minus `gradient`."""
        cdef Py_ssize_t j
        self.basis.project(gradient, self.spline)
        for j in range(self.basis.size):
            self.spline[j] = -self.spline[j]
        self.basis.forward(self.spline)
        self.basis.backward(self.spline)

    cdef bint fit_time(self, double rival) noexcept nogil:
        """Fit the time learner, and return whether it scores at least `rival`."""
        cdef double along = 0.0, square = 0.0
        cdef Py_ssize_t q = self.cells.n_slots, t
        if self.smoother:
            memset(self.curve, 0, q * sizeof(double))
            kernels.dots(
                columns_of(self.smoother, padded(q), NULL, q), self.cells.by_period, padded(q),
                self.curve,
            )
        else:
            self.fit_spline(self.cells.by_period)
            self.basis.expand(self.spline, self.curve)
        for t in range(self.cells.n_slots):
            along -= self.curve[t] * self.cells.by_period[t]
            square += self.curve[t] * self.curve[t] * self.at_risk[t]
        self.time_bound = sqrt(max(2.0 * along - square, 0.0))
        if self.time_bound < rival:
            return False
        self.descent = along
        return True

    cdef int move_unseen(self, Py_ssize_t learner, double rate, double armijo) except -1 nogil:
        """As `move`, but `value` goes stale where the step needs no look at it.

        The loss is convex, so it fell by at least what its gradient at the new point says.
        """
        if self.loss.has_variance:
            self.move(learner, rate, armijo)
            return 0
        cdef double gradient = 0.0
        cdef Py_ssize_t size
        self.add(learner, rate)
        self.loss.evaluate(GRADIENT_ONLY, self.eta)
        if learner == TIME:
            gradient = kernels.dot(self.curve, self.cells.by_period, self.cells.n_slots)
        else:
            size = self.size(learner)
            memset(self.gradients, 0, size * sizeof(double))
            self.design.collect(
                self.columns, size, self.cells.by_row, 0, self.cells.n_rows, self.gradients
            )
            gradient = kernels.dot(self.gradients, self.step, size)
        if not gradient <= -armijo * self.descent:
            self.add(learner, -rate)
            self.sweep()
            self.move(learner, rate, armijo)
        return 0

    cdef double move(self, Py_ssize_t learner, double rate, double armijo) except -1.0 nogil:
        """Add the learner's fit times `rate`, and return the rate taken.

        It is halved until the loss falls by `armijo` times what its gradient says (Armijo 1966).
        """
        cdef double before = self.value + self.loss.quadrature_error()
        cdef Py_ssize_t _
        if self.loss.has_variance:
            self.fit_variance(rate)
        self.add(learner, rate)
        for _ in range(MAX_HALVINGS):
            self.sweep()
            if self.value <= before - armijo * rate * self.descent + 1e-14 * (1.0 + before):
                break
            rate *= 0.5
            self.add(learner, -rate)
        return rate

    cdef void fit_variance(self, double rate) noexcept nogil:
        """Steps in the random effects' mean and variance, scaled to their curvature."""
        cdef double gradient = 0.0
        cdef Py_ssize_t t
        for t in range(self.cells.n_slots):
            gradient += self.cells.by_period[t]
        self.level_step = -gradient / self.loss.damping
        self.variance_step = self.loss.boosting_step(rate) / rate
        self.descent -= (
            gradient * self.level_step + self.loss.variance_gradient * self.variance_step
        )

    cdef void add(self, Py_ssize_t learner, double rate) noexcept nogil:
        cdef Py_ssize_t j, start
        if self.loss.has_variance:
            self.loss.variance = max(self.loss.variance + rate * self.variance_step, 0.0)
            for j in range(self.cells.n_slots):
                self.baseline[j] += rate * self.level_step
            for j in range(self.basis.size if self.basis_coef else 0):
                self.basis_coef[j] += rate * self.level_step
            self.set_baseline()
        if learner == TIME:
            for j in range(self.cells.n_slots):
                self.baseline[j] += rate * self.curve[j]
            self.set_baseline()
            return
        start = self.design.starts[learner]
        for j in range(self.size(learner)):
            self.coef[start + j] += rate * self.step[j]
            self.gradients[j], self.columns[j] = rate * self.step[j], start + j
        self.design.spread(
            self.columns, self.size(learner), self.gradients, 0, self.design.n_all_rows, self.eta,
            self.design.n_all_rows,
        )
