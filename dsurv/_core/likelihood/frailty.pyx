"""A normal random intercept per cluster, integrated out by adaptive Gauss-Hermite quadrature.

The nodes are centred and scaled at each cluster's mode (Liu and Pierce 1994), and each is one more
sweep, with the cluster's eta shifted to it. Under late entry, the likelihood is one such integral
over another: with the cells before entry, over those cells alone (van den Berg and Drepper 2016).
"""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport (
    CURVATURE, GRADIENT, GRADIENT_ONLY, LOSS, Columns, column, padded,
)
from dsurv._core.common.runtime cimport doubles_of, indices_of
from dsurv._core.likelihood.design cimport Design

from functools import cache

import numpy as np

from dsurv._core.likelihood.cells import LINKS

MAX_SD = 10.0  # there a cluster's hazard is as good as 0 or 1

cdef double FARTHEST = 2000.0  # that a mode is sought

cdef enum:
    MAX_NODES = 99
    MAX_MODE_STEPS = 100


@cache
def _rules():
    """Row n holds the n nodes for a standard normal, then their log weights over its density."""
    table = np.zeros((MAX_NODES + 1, 2, MAX_NODES))
    for n in range(1, MAX_NODES + 1, 2):
        nodes, weights = np.polynomial.hermite_e.hermegauss(n)
        table[n, :, :n] = nodes, np.log(weights / weights.sum()) + nodes**2 / 2
    return table


cdef Cells cells_before(Cells cells, waits):
    """The same rows, each surviving the first `waits` periods."""
    cdef Py_ssize_t n = len(waits)
    weight, links = np.empty(n), {code: name for name, code in LINKS.items()}
    memcpy(doubles_of(weight, n), cells.plain.weight, n * sizeof(double))
    return Cells(
        np.zeros(n, np.intp), waits, weight, np.zeros(n), cells.profiles, links[cells.tiles.link],
        n_threads=cells.n_threads, pieces=cells.pieces, watch=cells.watch,
    )


@cython.final
cdef class Frailty(Loss):
    """Row i of `cells` is in `cluster[i]`, whose log-likelihood is minus `unit` times its loss.

    The number of nodes grows with `sharpness`, which is 1 for the logit. With `waits`, the
    likelihood is that given that row i had no event in the first `waits[i]` periods.
    """

    def __init__(
        self, Cells cells, cluster, unit, double n_cells, double variance, bint is_fixed,
        double sharpness, Watch watch, waits=None,
    ):
        cdef Arena arena = Arena()
        cdef Py_ssize_t size = padded(len(unit))
        super().__init__(cells)
        self.is_separable, self.has_variance, self.largest_variance = False, True, MAX_SD**2
        self.arena, self.watch = arena, watch
        self.arrays = cluster, unit, _rules()
        self.n, self.n_clusters, self.stride = len(cluster), len(unit), size
        self.cluster, self.unit = indices_of(cluster, self.n), doubles_of(unit, self.n_clusters)
        self.rules = doubles_of(self.arrays[2], 2 * MAX_NODES * (MAX_NODES + 1))
        self.n_cells, self.variance, self.is_fixed = n_cells, variance, is_fixed
        self.tolerance, self.sharpness = 1e-4, sharpness
        self.mode, self.weight = arena.doubles(size), arena.doubles(size)
        self.score, self.width = arena.doubles(size), arena.doubles(size)
        self.mean, self.spread = arena.doubles(size), arena.doubles(size)
        self.low, self.high = arena.doubles(size), arena.doubles(size)
        self.shift = arena.doubles(size)
        self.given, self.rows = arena.doubles(cells.n_rows), arena.doubles(2 * cells.n_rows)
        self.gradients = arena.doubles(cells.n_rows * cells.n_layers)
        self.observed = self.weight
        if waits is not None:
            self.before, self.observed = cells_before(cells, waits), arena.doubles(size)
            self.entrants = Frailty(
                self.before, cluster, unit, n_cells, variance, is_fixed, sharpness, watch
            )
        self.refine()

    def effects(self):
        """Return each cluster's mode and the sd that its curvature implies, at the last sweep."""
        effects = np.zeros((2, self.n_clusters))
        cdef double* out = doubles_of(effects, 2 * self.n_clusters)
        memcpy(out, self.mode, self.n_clusters * sizeof(double))
        memcpy(out + self.n_clusters, self.width, self.n_clusters * sizeof(double))
        return effects

    cdef double evaluate(self, int want, double* eta) except? -1.0 nogil:
        cdef double value = 0.0
        if self.before is not None:
            self.before.set_baseline(self.cells.plain.baseline)
            self.entrants.variance, self.entrants.tolerance = self.variance, self.tolerance
            self.entrants.plain.eta_stride = self.plain.eta_stride
            value = -self.entrants.integrate(eta)
        value += self.integrate(eta)
        if self.variance == 0.0:
            return Loss.evaluate(self, want, eta)
        if want != LOSS:
            self.average_gradients(eta)
        return value + self.cells.finish(want)

    cdef double integrate(self, double* eta) except? -1.0 nogil:
        """Find each cluster's posterior, and return the marginal loss if there is a variance."""
        memcpy(self.given, eta, self.n * sizeof(double))
        self.find_modes(eta)
        cdef double loss = self.weigh_nodes(eta) if self.variance > 0.0 else 0.0
        memcpy(eta, self.given, self.n * sizeof(double))
        self.summarise()
        return loss

    cdef void place(self, double* eta, const double* shift) noexcept nogil:
        cdef const Py_ssize_t* cluster = self.cluster
        cdef const double* given = self.given
        cdef Py_ssize_t i
        for i in range(self.n):
            eta[i] = given[i] + shift[cluster[i]]

    cdef void place_node(self, double* eta, Py_ssize_t node) noexcept nogil:
        memcpy(self.shift, self.mode, self.stride * sizeof(double))
        kernels.axpy(self.nodes[node], self.width, self.shift, self.stride)
        self.place(eta, self.shift)

    cdef void total(self, const double* by_row, double* out) noexcept nogil:
        """Sum over each cluster's rows, on the scale of its log-likelihood."""
        cdef const Py_ssize_t* cluster = self.cluster
        cdef const double* unit = self.unit
        cdef Py_ssize_t i
        memset(out, 0, self.stride * sizeof(double))
        for i in range(self.n):
            out[cluster[i]] += by_row[i]
        for i in range(self.n_clusters):
            out[i] *= unit[i]

    cdef int add_before(self, int want, double* eta, double* out) except -1 nogil:
        """Add the cells before entry to a total by cluster."""
        if self.before is None:
            return 0
        cdef Sweep request = self.before.request(eta, self.plain.eta_stride)
        request.row_loss = request.by_row if want == LOSS else NULL
        self.before.sweep(&request, want)
        self.before.finish(want)
        self.total(request.by_row, self.entrants.low)
        kernels.axpy(1.0, self.entrants.low, out, self.stride)

    cdef int find_modes(self, double* eta) except -1 nogil:
        """Newton's method for all clusters at once, from the last modes and within brackets."""
        cdef double variance = self.variance, gradient, step, moved
        cdef Py_ssize_t round_, c
        cdef bint is_found, all_found
        for c in range(self.n_clusters):
            self.low[c], self.high[c] = -FARTHEST, FARTHEST
            self.mode[c] *= variance > 0.0
        for round_ in range(MAX_MODE_STEPS):
            self.watch.spend(2.0 * self.cells.work)
            self.place(eta, self.mode)
            Loss.evaluate(self, CURVATURE, eta)
            self.total(self.cells.by_row, self.observed)
            if self.before is not None:
                memcpy(self.weight, self.observed, self.stride * sizeof(double))
                self.add_before(CURVATURE, eta, self.weight)
            Loss.evaluate(self, GRADIENT_ONLY, eta)
            self.total(self.cells.by_row, self.score)
            self.add_before(GRADIENT_ONLY, eta, self.score)
            all_found = True
            for c in range(self.n_clusters):
                gradient = variance * self.score[c] + self.mode[c]
                step = -gradient / (1.0 + variance * self.weight[c])
                self.width[c] = sqrt(variance / (1.0 + variance * self.weight[c]))
                is_found = fabs(step) <= self.tolerance * self.width[c]
                all_found = all_found and is_found
                # By convexity, the mode lies between this point and one `gradient` back.
                self.low[c] = max(self.low[c], self.mode[c] - max(gradient, 0.0))
                self.high[c] = min(self.high[c], self.mode[c] - min(gradient, 0.0))
                moved = self.mode[c] + step
                if not is_found and (
                    not self.low[c] <= moved <= self.high[c] or (round_ > 5 and round_ % 2)
                ):
                    moved = 0.5 * (self.low[c] + self.high[c])
                self.mode[c] = moved
            if all_found:
                break
        return 0

    cdef double weigh_nodes(self, double* eta) except? -1.0 nogil:
        """Fill `posterior`, `mean` and `spread`, and return the marginal loss."""
        cdef Py_ssize_t stride = self.stride, j, c
        cdef double loss = 0.0, half_precision = 0.5 / self.variance, node
        cdef double* top = self.low
        cdef double* mass = self.high
        cdef double* row
        cdef const double* shift = self.shift
        cdef Sweep request = self.cells.request(eta, self.plain.eta_stride)
        self.watch.spend(2.0 * self.n_nodes * self.cells.work)
        for c in range(stride):
            top[c], mass[c], self.mean[c], self.spread[c] = -INFINITY, 0.0, 0.0, 0.0
        request.row_loss = self.rows
        for j in range(self.n_nodes):
            self.place_node(eta, j)
            self.cells.sweep(&request, LOSS)
            row, node = self.posterior + j * stride, self.log_weights[j]
            self.total(self.rows, row)
            self.add_before(LOSS, eta, row)
            for c in range(stride):
                row[c] = node - row[c] - half_precision * shift[c] * shift[c]
                top[c] = max(top[c], row[c])
        for j in range(self.n_nodes):
            row, node = self.posterior + j * stride, self.nodes[j]
            kernels.axpy(-1.0, top, row, stride)
            kernels.exponentiate(row, stride)
            kernels.axpy(1.0, row, mass, stride)
            kernels.axpy(node, row, self.mean, stride)
            kernels.axpy(node * node, row, self.spread, stride)
        node = 1.0 / sqrt(self.variance)
        for c in range(self.n_clusters):
            loss -= (top[c] + log(mass[c] * self.width[c] * node)) / self.unit[c]
            mass[c] = 1.0 / mass[c]
            self.mean[c] *= mass[c]
            self.spread[c] = self.width[c] * sqrt(
                max(self.spread[c] * mass[c] - self.mean[c] * self.mean[c], 0.0)
            )
            self.mean[c] = self.mode[c] + self.width[c] * self.mean[c]
        for j in range(self.n_nodes):
            kernels.multiply(self.posterior + j * stride, mass, self.posterior + j * stride, stride)
        return loss

    cdef int average_gradients(self, double* eta) except -1 nogil:
        """The marginal gradient is the posterior's mean of the gradient."""
        cdef Py_ssize_t size = self.cells.n_rows * self.cells.n_layers, t
        cdef double* by_period = self.cells.plain.by_period
        cdef Sweep request
        memset(self.gradients, 0, size * sizeof(double))
        self.request(self.cells, eta, &request)
        self.add_gradients(self.cells, request, 1.0, eta, self.gradients)
        if self.before is not None:
            self.request(self.before, eta, &request)
            self.add_gradients(self.before, request, 1.0, eta, self.gradients)
            self.entrants.add_gradients(self.before, request, -1.0, eta, self.gradients)
            self.before.finish(GRADIENT)
            for t in range(self.cells.n_slots):
                by_period[t * kernels.lanes] += self.before.by_period[t]
        memcpy(self.cells.by_row, self.gradients, size * sizeof(double))
        memcpy(eta, self.given, self.n * sizeof(double))

    cdef int add_gradients(
        self, Cells cells, Sweep request, double sign, double* eta, double* out
    ) except -1 nogil:
        """Sweep at each node under its posterior weights. The sums by period stay in `cells`."""
        cdef Py_ssize_t rows = cells.n_rows, j, i
        cdef const Py_ssize_t* cluster = self.cluster
        cdef double* scaled = self.rows
        cdef const double* posterior
        memset(scaled, 0, 2 * rows * sizeof(double))
        request.weight, request.event_weight = scaled, scaled + rows
        for j in range(self.n_nodes):
            self.place_node(eta, j)
            posterior = self.posterior + j * self.stride
            for i in range(self.n):
                scaled[i] = sign * posterior[cluster[i]]
            kernels.multiply(scaled, cells.plain.event_weight, scaled + rows, rows)
            kernels.multiply(scaled, cells.plain.weight, scaled, rows)
            cells.sweep(&request, GRADIENT_ONLY)
            kernels.axpy(1.0, cells.by_row, out, rows * cells.n_layers)

    cdef double untruncated(self, Py_ssize_t c) noexcept nogil:
        """The share of the variance, and of a common shift, that is left among those who enter."""
        if self.before is None:
            return 1.0
        return 1.0 / (1.0 + self.variance * self.entrants.weight[c])

    cdef double undamped(self, Py_ssize_t c) noexcept nogil:
        """The share of a cluster's curvature that a common shift meets, were all normal."""
        cdef double left = self.untruncated(c)
        return left * left / (1.0 + left * self.variance * self.observed[c])

    cdef void summarise(self) noexcept nogil:
        cdef double variance = self.variance, met, excess, share
        cdef Py_ssize_t c
        self.variance_gradient = 0.0 if self.before is None else -self.entrants.variance_gradient
        self.information = self.curvature = self.damping = 1e-300
        for c in range(self.n_clusters):
            met, share = self.observed[c] * self.undamped(c), 1.0 / self.unit[c]
            if variance * self.weight[c] > 1e-8:
                excess = (self.mean[c] ** 2 + self.spread[c] ** 2 - variance) / variance**2
            else:  # the limit of that
                excess = self.score[c] ** 2 - self.weight[c]
            self.variance_gradient -= 0.5 * share * excess
            self.information += 0.5 * share * met * met
            if self.before is not None:  # the variance moves the entrants' mean too
                self.information += share * met * self.entrants.score[c] ** 2
            self.curvature += share * self.observed[c]
            self.damping += share * met
        self.damping /= self.curvature

    cdef int refine(self) except -1 nogil:
        """Nodes never become fewer, so that a search cannot swing between two rules."""
        cdef double least = INFINITY, reach
        cdef Py_ssize_t c, wanted
        cdef bint has_grown = self.before is not None and self.entrants.refine()
        for c in range(self.n_clusters):
            least = min(least, self.weight[c])
        # Between the posterior's sd and the prior's, which one of its tails may follow.
        reach = self.sharpness * sqrt(self.variance / sqrt(1.0 + self.variance * least))
        wanted = <Py_ssize_t>min(4.0 + reach * (6.0 + reach * (2.0 + reach)), <double>MAX_NODES) | 1
        if wanted <= self.n_nodes:
            return has_grown
        self.posterior = self.arena.regrow(self.posterior, 0, 0, wanted, self.stride)
        self.n_nodes, self.nodes = wanted, self.rules + 2 * wanted * MAX_NODES
        self.log_weights, self.n_sweeps = self.nodes + <Py_ssize_t>MAX_NODES, 2.0 * wanted + 4.0
        return True

    cdef double quadrature_error(self) noexcept nogil:
        if self.variance == 0.0:
            return 0.0
        cdef double each = 1e-5 if self.n_nodes == MAX_NODES else 1e-9
        cdef double error = (1e-4 + each * self.n_clusters) / self.n_cells
        return error if self.before is None else error + self.entrants.quadrature_error()

    cdef double variance_error(self) noexcept nogil:
        return 1.0 / sqrt(self.information * self.n_cells)

    cdef double scoring_step(self) noexcept nogil:
        cdef double limit = 0.0 if self.variance_gradient > 0.0 else self.largest_variance
        if self.is_fixed or self.variance == limit:
            return 0.0
        return -self.variance_gradient / self.information

    cdef double boosting_step(self, double rate) noexcept nogil:
        cdef double step = min(rate * self.curvature, 1.0) * self.scoring_step()
        return min(max(step, -self.variance), 1.0, self.largest_variance - self.variance)

    cdef double unabsorbed(self, Design design, Py_ssize_t j) except -1.0 nogil:
        cdef const double* weight = design.weight
        cdef double share = 1.0, absorbed
        cdef Py_ssize_t c
        cdef Columns dense
        if design.layer(j):
            return share
        design.block(&j, 1, 0, design.n_rows, &dense)
        kernels.multiply(column(dense, 0), weight, self.rows, self.cells.n_rows)
        self.total(self.rows, self.low)
        self.total(weight, self.high)
        for c in range(self.n_clusters):
            absorbed = 1.0 - self.undamped(c)
            if self.high[c] > 0.0:
                share -= absorbed * self.low[c] ** 2 / (self.high[c] * self.unit[c])
        return max(share, 1e-6)
