"""A checked problem for Aalen's model, and the core's objects for it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dsurv._core.aalen.event_grid import exposures
from dsurv._core.aalen.increments import Aalen
from dsurv._core.aalen.row_view import RowView
from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.design import Design
from dsurv._core.likelihood.sparse import SparseDesign
from dsurv.data.checks import check_flag
from dsurv.data.covariates import dense, submatrix
from dsurv.data.event_times import spells_at_event_times
from dsurv.data.sample import Sample
from dsurv.solvers.aalen.terms import Span, term_basis
from dsurv.solvers.progress import make_watch

MAX_COLUMNS = 1000  # each event time costs p^2, or p^3 with a rule for the ridge
MAX_RAW_MAGNITUDE = 1e50
_HEAVY_TIES = 0.1  # of those at risk fail together, which makes standard errors 5% too large


class AalenProblem:
    """The core fits the `columns` of `X`, which is the sample's, times `basis` if there is one.

    `terms` gives that basis, or the spans from which to find it.
    """

    def __init__(
        self,
        sample: Sample,
        standardize: bool,
        cluster: Indices | None = None,
        terms: Sequence[Span] | Floats | None = None,
    ) -> None:
        self.cluster = sample.units(cluster)
        self.sample, self.standardize = sample, check_flag("standardize", standardize)
        if sample.outcome.causes is not None and len(sample.outcome.causes) > 1:
            raise ValueError(
                "Aalen's model takes one kind of event. Fit each cause's hazard by itself, as in "
                "make_target(time, event=(cause == 1))."
            )
        X = sample.covariates.values
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {X.shape[1]:,} columns, past the limit of {MAX_COLUMNS:,} for Aalen's "
                "model. Screen them first."
            )
        if not standardize and X.size and float(max(X.max(), -X.min())) > MAX_RAW_MAGNITUDE:
            raise ValueError(
                f"X holds values beyond {MAX_RAW_MAGNITUDE:g}. Rescale it, or use standardize=True."
            )
        self.spells = spells_at_event_times(sample.outcome, sample.weight)
        # A row counts once for each event that it is at risk of, so splitting it changes nothing.
        self.exposures: Floats = exposures(self.spells)
        self.basis = terms if isinstance(terms, np.ndarray) else None
        if standardize and isinstance(terms, Sequence):
            rows = dense(X[self.spells.rows]).astype(np.float64, copy=False)
            self.basis = term_basis(rows, self.exposures, terms)
        self.X = X if self.basis is None else dense(X) @ self.basis
        self.watch = make_watch()
        self.columns = np.arange(X.shape[1])
        self.design = self._design()
        if standardize and np.count_nonzero(scale := self.design.moments()[1]) < X.shape[1]:
            # A constant column would make every risk set singular, and so slow.
            self.columns = np.flatnonzero(scale)
            self.design = self._design()

    def _design(self) -> Design:
        spells, columns, X = self.spells, self.columns, self.X
        return (RowView if isinstance(X, np.ndarray) else SparseDesign)(
            X,
            spells.rows,
            self.exposures,
            spells.rows[:0],
            columns,
            np.arange(len(columns) + 1),
            True,
            self.watch,
        )

    @property
    def terms(self) -> Indices:
        """Where the core's coefficients belong among the intercept and X's columns."""
        return np.append(0, self.columns + 1)

    def standardized_rows(self) -> Floats:
        """(spells, size), with the intercept."""
        centre, scale = self.design.moments()
        X = dense(submatrix(self.X, self.spells.rows, self.columns))
        return np.column_stack([np.ones(len(X)), (X - centre) / np.where(scale > 0, scale, 1.0)])

    def unscaling(self) -> Floats:
        """The matrix from coefficients of `standardized_rows` to those of `X`."""
        centre, scale = self.design.moments()
        matrix = np.diag(np.append(1.0, 1 / np.where(scale > 0, scale, 1.0)))
        matrix[0, 1:] = -centre * np.diag(matrix)[1:]
        return matrix

    def to_user(self) -> Floats:
        """As `unscaling`, and on to the sample's own columns."""
        matrix = self.unscaling()
        if self.basis is not None:
            matrix[1:] = self.basis[np.ix_(self.columns, self.columns)] @ matrix[1:]
        return matrix

    def whitening(self) -> Floats:
        """W for which the columns of [1, X] @ W are orthonormal over the events' risk sets."""
        spells, weight = self.spells, self.exposures / self.exposures.sum()
        first = np.zeros_like(spells.first)
        pooled = Aalen(self.design, first, first + 1, spells.event, weight, 1, True)
        _, values, vectors = np.linalg.svd(pooled.triangles()[0])
        kept = values > 1e-6 * values[0]
        return self.unscaling() @ (vectors[kept].T / values[kept])

    def reporting_core(self) -> Aalen:
        """One whose results are for the sample's own columns and kind of weight."""
        core = self.core()
        core.report_as(None if self.basis is None else self.to_user(), self.sample.is_sampling)
        return core

    def core(self, weight: Floats | None = None, only: slice | None = None) -> Aalen:
        """With other weights on `spells`, or `only` for a range of the event times."""
        spells = self.spells
        first, stop, event, n_times = spells.first, spells.stop, spells.event, len(spells.times)
        weight = spells.weight if weight is None else weight
        if only is not None:
            n_times = only.stop - only.start
            event = event & (only.start < stop) & (stop <= only.stop)
            first, stop = (np.clip(side - only.start, 0, n_times) for side in (first, stop))
            weight = weight * (first < stop)
        return Aalen(self.design, first, stop, event, weight, n_times, self.standardize)

    @property
    def has_heavy_ties(self) -> bool:
        """Whether the model's variance is much too large: it is Poisson's, not the binomial's."""
        spells = self.spells
        if len(spells.times) == spells.n_events:
            return False
        events = spells.events()
        tied = events * (events - 1) / np.maximum(spells.at_risk(), 1e-300)
        return bool(tied.sum() > _HEAVY_TIES * spells.n_events)

    @cached_property
    def person_time(self) -> float:
        """The time at risk, up to the last event."""
        outcome, last = self.sample.outcome, self.spells.times[-1]
        spans = np.minimum(outcome.time, last) - np.minimum(outcome.entry, last)
        return float(self.sample.weight @ spans)
