"""What every solver minimises: the negative log-likelihood, in the baseline and in eta."""

from libc.string cimport memcpy

from dsurv._core.common.runtime cimport Arena, doubles_of
from dsurv._core.kernels.table cimport GRADIENT, LOSS, Tiles

import numpy as np


cdef class Loss:
    """That of independent `cells`, with one cause or several. curvature.pyx has its Hessian.

    A subclass may integrate over random effects, and then `has_variance`: one more parameter,
    which the solvers move by the steps that it proposes. One that overrides `evaluate` must clear
    `is_separable`, or Newton sweeps its cells directly, a block at a time.
    """

    def __init__(self, Cells cells):
        self.cells, self.plain = cells, cells.request(NULL, cells.n_rows)
        self.is_separable, self.n_sweeps, self.damping = True, 1.0, 1.0

    def value(self, baseline, eta, double variance=0.0):
        """`eta` has a row per layer."""
        rows = self.lay_out(baseline, eta)
        cdef double* layers = doubles_of(rows, rows.size)
        cdef double value
        with nogil:
            value = self.value_at(variance, layers)
        return value

    def gradients(self, baseline, eta, double variance=0.0):
        """Return the value, and its gradients in `baseline` and in `eta`."""
        if self.has_variance:
            self.value(baseline, eta, variance)  # which settles the quadrature
        rows, periods = self.lay_out(baseline, eta), np.empty(self.cells.n_slots)
        cdef double* layers = doubles_of(rows, rows.size)
        cdef double value
        with nogil:
            value = self.evaluate(GRADIENT, layers)
        memcpy(layers, self.cells.by_row, rows.nbytes)
        memcpy(doubles_of(periods, periods.size), self.cells.by_period, periods.nbytes)
        return value, periods, rows[:, : eta.shape[1]]

    def projected(self, Basis basis, baseline, eta, double variance):
        """Return each row's gradient in `eta`, and in the coefficients of the baseline's basis."""
        cdef Arena arena = Arena()
        cdef Py_ssize_t width = basis.band.width, size = basis.n_periods * width, i, k
        cdef Py_ssize_t* lines = arena.indices(size)
        cdef const Tiles* tiles = &self.cells.tiles
        by_basis = np.zeros((basis.size, self.cells.n_rows))
        for i in range(size):
            lines[i] = (basis.band.first[i // width] + i % width) * basis.n_causes
        self.projection = Projection(lines, <double*>basis.band.values, width, 0, basis.size)
        self.basis, self.by_basis = basis, doubles_of(by_basis, by_basis.size)
        try:
            by_row = self.gradients(baseline, eta, variance)[2]
            # Such events are not swept: each takes its weight off its own period's gradient.
            for i in range(0 if tiles.has_event_cells else eta.shape[1]):
                size = <Py_ssize_t>tiles.stop[i] * width
                for k in range(size - width, size if self.cells.plain.event_weight[i] else 0):
                    self.by_basis[
                        (lines[k] + (<Py_ssize_t>tiles.cause[i] if basis.n_causes > 1 else 0))
                        * self.cells.n_rows + i
                    ] -= self.cells.plain.event_weight[i] * basis.band.values[k]
        finally:
            self.by_basis = NULL
        return by_row, by_basis[:, : eta.shape[1]]

    def shares(self, Design design):
        """Return `unabsorbed` for each of the design's columns."""
        return np.array([self.unabsorbed(design, j) for j in range(design.n_columns)])

    cdef object lay_out(self, baseline, eta):
        self.cells.set_baseline(doubles_of(baseline, self.cells.n_slots))
        rows = np.zeros((self.cells.n_layers, self.plain.eta_stride))
        rows[:, : eta.shape[1]] = eta
        return rows

    cdef int request(self, Cells cells, double* eta, Sweep* out) except -1 nogil:
        """A sweep that adds to the gradient."""
        out[0] = cells.request(eta, self.plain.eta_stride)
        if self.by_basis:
            cells.prepare_projection(GRADIENT, self.basis)
            out.projection, out.by_basis = self.projection, self.by_basis
            out.by_basis_stride = cells.n_rows
        return 0

    cdef double evaluate(self, int want, double* eta) except? -1.0 nogil:
        """Return the value, and leave the gradients in the cells' `by_row` and `by_period`.

        The baseline is the cells'. `eta` may change on the way, but is put back.
        """
        cdef Sweep projecting
        cdef const Sweep* request = &self.plain
        self.plain.eta = eta
        if self.by_basis and want == GRADIENT:
            self.request(self.cells, eta, &projecting)
            request = &projecting
        cdef double value = self.cells.sweep(request, want)
        return value + self.cells.finish(want)

    cdef double value_at(self, double variance, double* eta) except? -1.0 nogil:
        self.variance = variance
        cdef double value = self.evaluate(LOSS, eta)
        return self.evaluate(LOSS, eta) if self.refine() else value

    cdef int refine(self) except -1 nogil:
        """Integrate more finely if the last evaluation calls for it; return whether it did."""
        return False

    cdef double quadrature_error(self) noexcept nogil:
        """How far the value may rise against its own gradient."""
        return 0.0

    cdef double variance_error(self) noexcept nogil:
        """About the variance's standard error, were the rest known."""
        return 1.0

    cdef double scoring_step(self) noexcept nogil:
        """Fisher scoring's step in the variance. Unlike the gradient, it is nearly linear in it."""
        return 0.0

    cdef double boosting_step(self, double rate) noexcept nogil:
        """The share of that step which `rate` is of a Newton step, for a standardised column."""
        return 0.0

    cdef double unabsorbed(self, Design design, Py_ssize_t j) except -1.0 nogil:
        """The share of a column's curvature that the random effects leave it."""
        return 1.0
