"""The chance of staying under observation, and the weights that make up for those who did not."""

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.metrics.brier import known_status, score_status
from dsurv._core.metrics.segments import counts_below
from dsurv.data.episodes import Episodes
from dsurv.data.event_times import ROUNDING, times_reached


class Censoring:
    """The estimate G of the chance of staying under observation (Kaplan and Meier 1958)."""

    def __init__(self, episodes: Episodes) -> None:
        weight, lost = episodes.weight, ~episodes.event
        self.times = np.unique(episodes.time[lost])
        size = len(self.times) + 1
        # An event at a time of censoring comes first, so it is not at risk of that censoring.
        stop = _search(self.times, episodes.time * np.where(lost, 1, 1 - ROUNDING)) + lost
        first = np.minimum(self._reached(episodes.entry), stop - lost)

        def staying(weight: Floats | None) -> Floats:
            gone = np.bincount(stop - lost, weight, size) - np.bincount(first, weight, size)
            return gone[:0:-1].cumsum(dtype=np.float64)[::-1]

        censored = np.bincount(stop, weight * lost, size)[1:]
        stayed = np.maximum(staying(weight), 1e-16 * censored)
        # Where everyone is lost, only later entrants go on, and any positive chance serves them.
        self._is_end = staying(None) == 0
        steps = np.where(self._is_end, 0.0, -np.log1p(censored / stayed))
        self._logs = np.cumulative_sum(steps, include_initial=True)

    def _reached(self, moments: Floats) -> Indices:
        if not moments.any():  # as entries usually are, and nobody is censored at 0
            return np.zeros(len(moments), np.intp)
        return times_reached(self.times, moments)

    def _before(self, moments: Floats) -> Indices:
        return _search(self.times, moments * (1 - ROUNDING))

    def log_after(self, moments: Floats) -> Floats:
        """log G(t), of still being followed after each moment."""
        return self._logs[self._reached(moments)]

    def log_until(self, moments: Floats) -> Floats:
        """log G(t-), of being followed up to each moment."""
        return self._logs[self._before(moments)]

    def known_status(self, episodes: Episodes, moments: Floats) -> tuple[Flags, Floats]:
        """Whether each episode lasted past each moment, and its weight: (moments, episodes).

        The weight is zero before entry and after censoring. Otherwise it is one over the chance
        of being followed from entry up to the moment, or up to an earlier event.
        """
        return known_status(*self._status_inputs(episodes, moments))

    def squared_errors(
        self, episodes: Episodes, moments: Floats, predicted: Floats, is_case: Flags | None
    ) -> Floats:
        """At each moment, the weighted sum of squared errors and the sum of the weights.

        `predicted` is (episodes, moments): survival, or else the chance of an event with `is_case`.
        """
        return score_status(*self._status_inputs(episodes, moments), predicted, is_case)

    def _status_inputs(self, episodes: Episodes, moments: Floats) -> tuple[Floats, Floats, float]:
        entered, until = self.log_after(episodes.entry), self.log_until(episodes.time)
        by_moment = np.array([moments, self.log_until(moments)])
        return np.array([*episodes, entered, until]), by_moment, ROUNDING

    def draw(self, since: Floats, generator: np.random.Generator) -> Floats:
        """Times of censoring for those followed up to `since`; inf where there is none."""
        start = self._before(since)
        level = generator.standard_exponential(len(since)) - self._logs[start]
        drawn = np.searchsorted(-self._logs[1:], level, side="right")
        ends = np.append(np.flatnonzero(self._is_end), len(self.times))
        return np.append(self.times, np.inf)[np.minimum(drawn, ends[np.searchsorted(ends, start)])]


def _search(times: Floats, moments: Floats) -> Indices:
    """`searchsorted`, in an order that spares the cache where there are many times."""
    if len(times) < 2**10:
        return counts_below(times, moments)
    order, places = np.argsort(moments), np.empty(len(moments), np.intp)
    places[order] = np.searchsorted(times, moments[order])
    return places
