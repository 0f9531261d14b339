"""What a fit of Aalen's model predicts."""

from functools import partial
from typing import Any

import numpy as np

from dsurv._core.aalen.maxima import Maxima
from dsurv._core.common.arrays import Floats, Indices, Matrix, Rows
from dsurv._core.likelihood.curves import running_survival
from dsurv.prediction.curves import Predictor
from dsurv.prediction.linear import Linear
from dsurv.records import AalenFit

_WORTH_SEARCHING = 200  # rows, and steps for each time that is asked for


class AalenPredictor(Predictor[AalenFit]):
    is_additive = True

    def cumulative_hazard(self, X: Any, times: Any, given: Any, spells: Any) -> Floats:
        return self.curves(X, self.counts(times), given, spells, curve=_cumulative_hazard)

    def hazard(self, X: Any, times: Any) -> Floats:
        before, after = self.counts_around(times)

        def steps(hazard: Floats) -> Floats:
            rises = hazard[:, len(after) :] - hazard[:, : len(after)]
            return self._chances(rises, np.maximum(after - 1, 0))

        return self.curves(
            X, np.append(before, after), reduce=steps, width=len(after), curve=_cumulative_hazard
        )

    def linear(self, X: Any) -> Linear:
        steps = self.fit.path.increments
        return Linear(self.fit.encoder.transform(X), steps[:, 1:].T, steps[:, 0])

    def thin(
        self, features: Rows, stacked: Floats, counts: Indices, start: Indices | None
    ) -> tuple[partial[Floats], Indices, Indices | None] | None:
        """A curve depends only on the running maxima at its own times."""
        last, n = stacked.shape[1] - 1, features.shape[0]
        begun = np.zeros(1, np.intp) if start is None else np.minimum(start, last)
        ends = np.unique(np.concatenate([[0], counts, begun]))
        if self.fit.are_chances is not None or min(last / len(ends), n) < _WORTH_SEARCHING:
            return None
        maxima = Maxima(stacked.T.copy(), np.append(1.0, features.mean(axis=0)))
        places = None if start is None else np.searchsorted(ends, begun)
        return partial(_highest, maxima, ends), np.searchsorted(ends, counts), places

    def survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        if self.fit.are_chances is None:
            return np.exp(-_cumulative_hazard(values, start, counts))
        rises = np.diff(np.maximum.accumulate(values, axis=1), prepend=0.0)
        escapes = 1 - self._chances(rises, np.arange(values.shape[1]) - 1)
        return running_survival(escapes, start)[:, counts]

    def _chances(self, rises: Floats, steps: Indices) -> Floats:
        """Of an event, from the cumulative hazard's rise at these steps.

        Where many fail together, a step is that chance itself, as in Kaplan and Meier's estimate.
        """
        chances = 0.0 - np.expm1(-rises)
        if self.fit.are_chances is None:
            return chances
        return np.where(self.fit.are_chances[steps], np.minimum(rises, 1.0), chances)


def _highest(maxima: Maxima, ends: Indices, rows: Matrix) -> Floats:
    return maxima.until(np.ascontiguousarray(np.column_stack([np.ones(len(rows)), rows])), ends)


def _cumulative_hazard(sums: Floats, start: Indices | None, counts: Indices) -> Floats:
    if start is None and 8 * len(counts) < sums.shape[1]:  # maxima are quicker than running ones
        ends, counts = np.unique(counts, return_inverse=True)
        sums = np.maximum.reduceat(sums, np.append(0, ends[:-1] + 1), axis=1)
    highest = np.maximum.accumulate(sums, axis=1, out=sums)
    hazard = np.take(highest, counts, axis=1)
    if start is not None:
        hazard = np.maximum(hazard - np.take_along_axis(highest, start[:, None], axis=1), 0.0)
    return hazard
