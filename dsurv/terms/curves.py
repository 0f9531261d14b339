"""The columns that s() and tv() add to their terms' own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv.data.effects import Effects, Smooth
from dsurv.data.spells import Spells
from dsurv.data.splines import Bends
from dsurv.terms.formula import Special, Term

DEFAULT_DF = 4.0  # with the straight line, as mboost's


@dataclass(frozen=True)
class Curve:
    """An effect as a function of a covariate or of time: design(points) @ coef[columns]."""

    columns: Indices
    variable: str
    points: Floats
    bends: Bends
    mean: float
    sd: float | None  # of time; None for a covariate

    def design(self, points: Floats) -> Floats:
        if self.sd is None:
            return np.column_stack([points - self.mean, self.bends(points)])
        return np.column_stack(
            [np.ones(len(points)), (points - self.mean) / self.sd, self.bends(points)]
        )


class Curves:
    """Appends columns to X. Straight lines and bends are groups apart, so each can be selected.

    Attributes
    ----------
    terms : a Term for each s() and tv()
    groups : a label for each new column
    by_name : the Curve of "s(x)", "tv(x)", or "tv(column)" for each of a factor's several
    effects : what the solvers need
    """

    def __init__(
        self, specials: list[Special], terms: list[Term], X: Floats, spells: Spells
    ) -> None:
        self.terms: list[Term] = []
        self.groups: list[Any] = []
        self.by_name: dict[str, Curve] = {}
        self._sources: list[tuple[Indices, Bends | None]] = []
        self._smooths: list[Smooth] = []
        self._layers = [0] * X.shape[1]
        self._profiles: list[Floats] = []
        self._first_layer: dict[int, int] = {}
        ends = np.cumsum([len(term.column_names) for term in terms])
        for special in specials:
            at = [term.name for term in terms].index(special.term)
            names = terms[at].column_names
            columns = np.arange(ends[at] - len(names), ends[at])
            if special.kind == "tv":
                self._add_varying(special, names, columns, spells)
            elif names == [special.term]:
                self._add_smooth(special, columns, X[spells.rows, columns[0]], spells.cell_weight)
            else:
                raise ValueError(f"s() needs one column of numbers, which {special.term} is not.")
        self.effects = Effects(tuple(self._smooths))
        if self._profiles:
            self.effects = Effects(
                self.effects.smooths, np.array(self._layers), np.array(self._profiles)
            )

    def extend(self, X: Floats) -> Floats:
        added = [X[:, at] if bends is None else bends(X[:, at[0]]) for at, bends in self._sources]
        return np.hstack([X, *added])

    def _add_smooth(self, special: Special, columns: Indices, x: Floats, weight: Floats) -> None:
        name, bends = f"s({special.term})", Bends.fit(x, weight, special.n_basis)
        added = self._append((name, "bends"), [0] * len(bends.shape))
        self._penalise(special, added, bends.shape, 1)
        self._sources.append((columns, bends))
        self.terms.append(Term(name, [f"{name}[{k + 1}]" for k in range(len(added))]))
        points, mean = np.linspace(x.min(), x.max(), 200), np.average(x, weights=weight)
        self.by_name[name] = Curve(
            np.append(columns, added), special.term, points, bends, mean, None
        )

    def _add_varying(
        self, special: Special, names: list[Any], columns: Indices, spells: Spells
    ) -> None:
        times, weight = spells.times.astype(np.float64), spells.at_risk()
        mean = np.average(times, weights=weight)
        sd = np.sqrt(np.average((times - mean) ** 2, weights=weight))
        if not sd:
            raise ValueError(f"tv({special.term}) needs more than one period.")
        bends, name = Bends.fit(times, weight, special.n_basis), f"tv({special.term})"
        # Terms share their functions of time, as the sweep's cost grows with the number of those.
        first = self._first_layer.setdefault(special.n_basis, len(self._profiles) + 1)
        if first > len(self._profiles):
            self._profiles += [(times - mean) / sd, *bends(times).T]
        size, count = len(columns), len(bends.shape)
        trend = self._append((name, "trend"), [first] * size)
        added = self._append(
            (name, "bends"), np.repeat(first + 1 + np.arange(count), size).tolist()
        )
        self._penalise(special, added, np.repeat(bends.shape, size), size)
        self._sources.append((np.tile(columns, count + 1), None))
        suffixes = ["trend", *range(1, count + 1)]
        self.terms.append(Term(name, [f"tv({own})[{end}]" for end in suffixes for own in names]))
        for j, own in enumerate(names):
            every = np.concatenate([[columns[j], trend[j]], added[j::size]])
            self.by_name[name if size == 1 else f"tv({own})"] = Curve(
                every, "period", spells.times, bends, mean, sd
            )

    def _append(self, group: Any, layers: list[int]) -> Indices:
        self.groups += [group] * len(layers)
        self._layers += layers
        return np.arange(len(self._layers) - len(layers), len(self._layers))

    def _penalise(self, special: Special, columns: Indices, shape: Floats, n_curves: int) -> None:
        if len(columns):
            df = None if special.df is None else n_curves * (special.df - 1)
            self._smooths.append(
                Smooth(columns, shape, df, special.penalty, n_curves * (DEFAULT_DF - 1))
            )
