"""The columns that s() and tv() add to their terms' own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.spells import Spells
from dsurv.spec.effects import Effects, Smooth
from dsurv.spec.splines import PenalisedSpline
from dsurv.terms.formula import Term
from dsurv.terms.notation import Atom, Special, term_name

DEFAULT_DF = 4.0  # with the straight line, as mboost's
# Beside the events' weight: it keeps the functions of time apart where few periods have an event.
_AT_RISK_SHARE = 0.01


@dataclass(frozen=True)
class Curve:
    """An effect as a function of a covariate or of time: design(points) @ coef[columns]."""

    columns: Indices
    variable: str
    points: NDArray[Any]
    spline: PenalisedSpline
    mean: float
    sd: float | None  # of time; None for a covariate
    limits: tuple[float, float] = (-np.inf, np.inf)  # past which a covariate's effect is held

    def design(self, points: Floats) -> Floats:
        if self.sd is None:
            points = np.clip(points, *self.limits)
            return np.column_stack([points - self.mean, self.spline(points)])
        return np.column_stack(
            [np.ones(len(points)), (points - self.mean) / self.sd, self.spline(points)]
        )


class CurveBasis(NamedTuple):
    """All that an s() or tv() learns from the data, about its covariate or about time."""

    special: Special
    spline: PenalisedSpline
    high: float
    mean: float
    sd: float | None  # of time; None for a covariate
    is_held: bool = True  # past the data; or else it goes on along its tangent


class Curves:
    """Appends columns to X. A line and its spline are groups apart, so each can be selected.

    Attributes
    ----------
    terms : a Term for each s() and tv()
    groups : a label for each new column
    by_name : the Curve of "s(x)", "tv(x)", or "tv(column)" for each of a factor's several
    effects : what the solvers need
    """

    def __init__(self, bases: list[CurveBasis], terms: list[Term], times: Indices) -> None:
        self.bases = bases
        self.terms: list[Term] = []
        self.groups: list[Any] = []
        self.by_name: dict[str, Curve] = {}
        self._sources: list[tuple[Indices, PenalisedSpline | None]] = []
        self._smooths: list[Smooth] = []
        self._layers = [0] * sum(len(term.column_names) for term in terms)
        self._profiles: list[Floats] = []
        self._first_layer: dict[int, int] = {}
        for basis in bases:
            names, columns = _columns_of(basis.special, terms)
            if basis.special.kind == "tv":
                self._add_varying(basis, names, columns, times)
            else:
                self._add_smooth(basis, columns)
        self.effects = Effects(tuple(self._smooths))
        if self._profiles:
            self.effects = Effects(
                self.effects.smooths, np.array(self._layers), np.array(self._profiles)
            )

    @classmethod
    def fit(cls, specials: list[Special], terms: list[Term], X: Floats, spells: Spells) -> Self:
        return cls([_fit_basis(own, terms, X, spells) for own in specials], terms, spells.times)

    def extend(self, X: Floats) -> Floats:
        if held := [curve for curve in self.by_name.values() if np.isfinite(curve.limits[0])]:
            X = X.copy(order="K")
            for curve in held:  # the straight line is part of the curve
                line = X[:, curve.columns[0]]
                line.clip(*curve.limits, out=line)
        added = [
            X[:, at] if spline is None else spline(X[:, at[0]]) for at, spline in self._sources
        ]
        return np.hstack([X, *added])

    def _add_smooth(self, basis: CurveBasis, columns: Indices) -> None:
        special, spline, high, mean, _, is_held = basis
        name = f"s({special.term})"
        added = self._append((name, "spline"), [0] * len(spline.shape))
        self._penalise(special, added, spline.shape, 1)
        self._sources.append((columns, spline))
        self.terms.append(Term(name, [f"{name}[{k + 1}]" for k in range(len(added))]))
        points = np.linspace(spline.low, high, 200)
        curve = Curve(np.append(columns, added), special.term, points, spline, mean, None)
        self.by_name[name] = replace(curve, limits=(spline.low, high)) if is_held else curve

    def _add_varying(
        self, basis: CurveBasis, names: list[Any], columns: Indices, periods: Indices
    ) -> None:
        special, spline, _, mean, sd, _ = basis
        assert sd is not None
        name, times = f"tv({special.term})", periods.astype(np.float64)
        # Terms share their functions of time, as the sweep's cost grows with the number of those.
        first = self._first_layer.setdefault(special.n_basis, len(self._profiles) + 1)
        if first > len(self._profiles):
            self._profiles += [(times - mean) / sd, *spline(times).T]
        size, count = len(columns), len(spline.shape)
        trend = self._append((name, "trend"), [first] * size)
        added = self._append(
            (name, "spline"), np.repeat(first + 1 + np.arange(count), size).tolist()
        )
        self._penalise(special, added, np.repeat(spline.shape, size), size)
        self._sources.append((np.tile(columns, count + 1), None))
        suffixes = ["trend", *range(1, count + 1)]
        self.terms.append(Term(name, [f"tv({own})[{end}]" for end in suffixes for own in names]))
        for j, own in enumerate(names):
            every = np.concatenate([[columns[j], trend[j]], added[j::size]])
            self.by_name[name if size == 1 else f"tv({own})"] = Curve(
                every, "period", periods, spline, mean, sd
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


def _columns_of(special: Special, terms: list[Term]) -> tuple[list[Any], Indices]:
    at = [term.name for term in terms].index(special.term)
    names, start = terms[at].column_names, sum(len(term.column_names) for term in terms[:at])
    if special.kind == "s" and [term_name((Atom("column", own),)) for own in names] != [
        special.term
    ]:
        raise ValueError(f"s() needs one column of numbers, which {special.term} is not.")
    return names, np.arange(start, start + len(names))


def _fit_basis(special: Special, terms: list[Term], X: Floats, spells: Spells) -> CurveBasis:
    if special.kind == "s":
        x, weight = X[spells.rows, _columns_of(special, terms)[1][0]], spells.cell_weight
    else:
        # The term's own coefficient is then its effect where the events are, as a constant one is.
        events = spells.events().reshape(spells.n_causes, -1).sum(axis=0)
        x = spells.times.astype(np.float64)
        weight = events / spells.n_events + _AT_RISK_SHARE * spells.at_risk() / spells.n_cells
    mean, sd = np.average(x, weights=weight), None
    if special.kind == "tv" and not (sd := np.sqrt(np.average((x - mean) ** 2, weights=weight))):
        raise ValueError(f"tv({special.term}) needs more than one period.")
    return CurveBasis(special, PenalisedSpline.fit(x, weight, special.n_basis), x.max(), mean, sd)
