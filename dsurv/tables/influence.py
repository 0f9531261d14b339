"""A life table's variances under sampling weights: the sums of the subjects' squared influences."""

from math import prod
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.metrics.segments import accumulate
from dsurv.data.episodes import starts_of_runs
from dsurv.data.spells import Spells
from dsurv.data.summaries import widening


class _Path(NamedTuple):
    """A subject's influence over time, by spell.

    Within a spell it is `level - weight * drift[t]`. From the spell's last period until the
    subject's next spell it is `after`.
    """

    drift: Floats
    level: Floats
    after: Floats


class Influence:
    """Variances by linearisation (Binder 1983), at a cost of spells plus periods.

    Tables are (groups, periods). `is_case` marks the spells that end in one of `cases`.
    """

    def __init__(
        self,
        spells: Spells,
        groups: Indices,
        subject: Indices | None,
        events: Floats,
        survivors: Floats,
    ) -> None:
        at_risk = events + survivors
        self.order: Indices | slice = slice(None)
        self.starts = np.arange(len(groups) + 1)
        if subject is not None:
            units = groups * (subject.max() + 1) + subject[spells.rows]
            self.order = np.lexsort((spells.first, units))
            self.starts = np.append(np.flatnonzero(starts_of_runs(units[self.order])), len(units))
        self.shape = len(at_risk), at_risk.shape[1] + 2
        row = groups[self.order] * self.shape[1]
        self.first, self.stop = row + spells.first[self.order], row + spells.stop[self.order]
        self.resumes = np.roll(self.first, -1) + 1
        self.resumes[self.starts[1:] - 1] = row[self.starts[1:] - 1] + self.shape[1] - 1
        self.weight, self.event = spells.weight[self.order], spells.event[self.order]
        self.at_risk = np.where(at_risk > 0, at_risk, np.inf)
        # Where nobody survives, the curves have ended and nothing moves them.
        self.events, self.per_survivor = events, 1 / np.where(survivors > 0, survivors, np.inf)
        self.loss = self._path(self.per_survivor, events, self.event)
        self.log_survival_variance = np.maximum(self._products(self.loss, self.loss), 0)
        self.squares = np.maximum(self._over(self.first + 1, self.stop + 1, self.weight**2), 0)

    def of_hazard(self, cases: Floats, is_case: Flags) -> Floats:
        of_cases = self._case_squares(is_case)
        hazard, of_others = cases / self.at_risk, np.maximum(self.squares - of_cases, 0)
        return (of_cases * (1 - hazard) ** 2 + of_others * hazard**2) / self.at_risk**2

    def of_incidence(self, cases: Floats, is_case: Flags, before: Floats) -> Floats:
        """`before` is survival up to each period.

        An event at s adds to F(t) if it is of the cause, and takes away a share of F(t) - F(s).
        """
        incidence = (before * cases / self.at_risk).cumsum(axis=1)
        direct = self._path(before / self.at_risk, cases, is_case[self.order])
        kept = self._path(incidence * self.per_survivor, self.events, self.event)
        gain = _Path(*map(np.add, direct, kept, strict=True))
        cross = incidence * self.log_survival_variance - 2 * self._products(gain, self.loss)
        return self._products(gain, gain) + incidence * cross

    def widening(self, cases: Floats, is_case: Flags, *, is_running: bool = False) -> Floats:
        of_cases = self._case_squares(is_case)
        return widening(of_cases, cases, self.squares, self.at_risk, is_running=is_running)

    def _case_squares(self, is_case: Flags) -> Floats:
        squares = self.weight**2 * is_case[self.order]
        return np.bincount(self.stop, squares, prod(self.shape)).reshape(self.shape)[:, 1:-1]

    def _path(self, factor: Floats, events: Floats, happened: Flags) -> _Path:
        """The running sum of weight * factor * (happened - hazard) over a subject's periods."""
        drift = _padded((factor * events / self.at_risk).cumsum(axis=1))
        begun = self.weight * drift[self.first]
        change = begun + self.weight * (happened * _padded(factor)[self.stop] - drift[self.stop])
        after = change.copy()
        accumulate(after, self.starts)
        return _Path(drift.reshape(self.shape)[:, 1:-1], after - change + begun, after)

    def _products(self, a: _Path, b: _Path) -> Floats:
        def within(amounts: Floats) -> Floats:
            return self._over(self.first + 1, self.stop, amounts)

        return (
            within(a.level * b.level)
            - within(a.level * self.weight) * b.drift
            - within(b.level * self.weight) * a.drift
            + within(self.weight**2) * a.drift * b.drift
            + self._over(self.stop, self.resumes, a.after * b.after)
        )

    def _over(self, low: Indices, high: Indices, amounts: Floats) -> Floats:
        """Each amount, summed into the places from `low` up to but without `high`."""
        size = prod(self.shape)
        changes = np.bincount(high, amounts, size) - np.bincount(low, amounts, size)
        # From the end, so that the few who are left do not inherit the rounding of the many.
        return changes.reshape(self.shape)[:, :1:-1].cumsum(axis=1)[:, ::-1]


def _padded(table: Floats) -> Floats:
    return np.pad(table, ((0, 0), (1, 1))).ravel()
