"""s() and tv(): the columns that they add to their terms' own, and the curves that those make."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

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
class CurveTerm(ABC):
    """All that an s() or tv() learns from the data, about its covariate or about time."""

    special: Special
    spline: PenalisedSpline
    high: float
    mean: float
    sd: float  # of time
    is_held: bool = True  # past the data; or else it goes on along its tangent

    @classmethod
    @abstractmethod
    def fit(cls, special: Special, X: Floats, spells: Spells) -> Self:
        """`X` holds the term's own columns."""

    @abstractmethod
    def add_to(self, curves: Curves, names: list[Any], columns: Indices, periods: Indices) -> None:
        """Give it the new columns and curves. `names` and `columns` are the term's own."""

    @abstractmethod
    def extend(self, X: Floats, columns: Indices) -> Floats:
        """The new columns' values."""

    @abstractmethod
    def design(self, points: Floats) -> Floats:
        """What the coefficients of one of its curves are multiplied by."""


@dataclass(frozen=True)
class Curve:
    """An effect along a covariate or along time: term.design(points) @ coef[columns]."""

    term: CurveTerm
    columns: Indices
    variable: str
    points: NDArray[Any]

    @property
    def is_of_time(self) -> bool:
        return isinstance(self.term, VaryingTerm)


class SmoothTerm(CurveTerm):
    """s(x)."""

    @classmethod
    def fit(cls, special: Special, X: Floats, spells: Spells) -> Self:
        x, weight = X[spells.rows, 0], spells.cell_weight
        spline = PenalisedSpline.fit(x, weight, special.n_basis)
        return cls(special, spline, x.max(), np.average(x, weights=weight), 1.0)

    def add_to(self, curves: Curves, names: list[Any], columns: Indices, periods: Indices) -> None:
        name, variable = f"s({self.special.term})", self.special.term
        added = curves.append((name, "spline"), [0] * len(self.spline.shape))
        curves.penalise(self.special, added, self.spline.shape, 1)
        curves.terms.append(Term(name, [f"{name}[{k + 1}]" for k in range(len(added))]))
        points = np.linspace(self.spline.low, self.high, 200)
        curves.by_name[name] = Curve(self, np.append(columns, added), variable, points)

    def held(self, x: Floats) -> Floats:
        return np.clip(x, self.spline.low, self.high) if self.is_held else x

    def extend(self, X: Floats, columns: Indices) -> Floats:
        return self.spline(X[:, columns[0]])

    def design(self, points: Floats) -> Floats:
        return np.column_stack([self.held(points) - self.mean, self.spline(self.held(points))])


class VaryingTerm(CurveTerm):
    """tv(x)."""

    @classmethod
    def fit(cls, special: Special, X: Floats, spells: Spells) -> Self:
        # The term's own coefficient is then its effect where the events are, as a constant one is.
        events, t = spells.events().reshape(spells.n_causes, -1).sum(axis=0), spells.times * 1.0
        weight = events / spells.n_events + _AT_RISK_SHARE * spells.at_risk() / spells.n_cells
        mean = np.average(t, weights=weight)
        if not (sd := np.sqrt(np.average((t - mean) ** 2, weights=weight))):
            raise ValueError(f"tv({special.term}) needs more than one period.")
        return cls(special, PenalisedSpline.fit(t, weight, special.n_basis), t.max(), mean, sd)

    def add_to(self, curves: Curves, names: list[Any], columns: Indices, periods: Indices) -> None:
        name, size, count = f"tv({self.special.term})", len(columns), len(self.spline.shape)
        # Terms share their functions of time, as the sweep's cost grows with the number of those.
        first = curves.first_layer.setdefault(self.special.n_basis, len(curves.profiles) + 1)
        if first > len(curves.profiles):
            curves.profiles += list(self.design(periods.astype(float)).T[1:])
            curves.knots += list(self.spline.knots)
        trend = curves.append((name, "trend"), [first] * size)
        layers = np.repeat(first + 1 + np.arange(count), size).tolist()
        added = curves.append((name, "spline"), layers)
        curves.penalise(self.special, added, np.repeat(self.spline.shape, size), size)
        suffixes = ["trend", *range(1, count + 1)]
        curves.terms.append(Term(name, [f"tv({x})[{end}]" for end in suffixes for x in names]))
        for j, x in enumerate(names):
            every = np.concatenate([[columns[j], trend[j]], added[j::size]])
            curves.by_name[name if size == 1 else f"tv({x})"] = Curve(
                self, every, "period", periods
            )

    def extend(self, X: Floats, columns: Indices) -> Floats:
        return X[:, np.tile(columns, len(self.spline.shape) + 1)]

    def design(self, points: Floats) -> Floats:
        trend = (points - self.mean) / self.sd
        return np.column_stack([np.ones(len(points)), trend, self.spline(points)])


KINDS: dict[str, type[CurveTerm]] = {"s": SmoothTerm, "tv": VaryingTerm}


class Curves:
    """Appends columns to X. A line and its spline are groups apart, so each can be selected.

    Attributes
    ----------
    terms : a Term for each s() and tv()
    groups : a label for each new column
    by_name : the Curve of "s(x)", "tv(x)", or "tv(column)" for each of a factor's several
    effects : what the solvers need
    """

    def __init__(self, bases: list[CurveTerm], terms: list[Term], times: Indices) -> None:
        self.terms: list[Term] = []
        self.groups: list[Any] = []
        self.by_name: dict[str, Curve] = {}
        self.profiles: list[Floats] = []
        self.knots: list[float] = []
        self.first_layer: dict[int, int] = {}  # by n_basis
        self._smooths: list[Smooth] = []
        self._layers = [0] * sum(len(term.column_names) for term in terms)
        self.bases, self._sources = bases, [_columns_of(basis.special, terms) for basis in bases]
        for basis, source in zip(bases, self._sources, strict=True):
            basis.add_to(self, *source, times)
        self.effects = Effects(tuple(self._smooths))
        if self.profiles:
            layers, profiles, knots = map(np.array, [self._layers, self.profiles, self.knots])
            self.effects = Effects(self.effects.smooths, layers, profiles, knots)

    @classmethod
    def fit(cls, specials: list[Special], terms: list[Term], X: Floats, spells: Spells) -> Self:
        bases = [KINDS[s.kind].fit(s, X[:, _columns_of(s, terms)[1]], spells) for s in specials]
        return cls(bases, terms, spells.times)

    def extend(self, X: Floats) -> Floats:
        """It may write to X."""
        pairs = [(basis, at) for basis, (_, at) in zip(self.bases, self._sources, strict=True)]
        for basis, columns in pairs:
            if isinstance(basis, SmoothTerm):
                X[:, columns] = basis.held(X[:, columns])
        return np.hstack([X, *(basis.extend(X, columns) for basis, columns in pairs)])

    def append(self, group: Any, layers: list[int]) -> Indices:
        self.groups += [group] * len(layers)
        self._layers += layers
        return np.arange(len(self._layers) - len(layers), len(self._layers))

    def penalise(self, special: Special, columns: Indices, shape: Floats, n_curves: int) -> None:
        if len(columns):
            df = None if special.df is None else n_curves * (special.df - 1)
            self._smooths.append(
                Smooth(columns, shape, df, special.penalty, n_curves * (DEFAULT_DF - 1))
            )


def _columns_of(special: Special, terms: list[Term]) -> tuple[list[Any], Indices]:
    at = [term.name for term in terms].index(special.term)
    names, start = terms[at].column_names, sum(len(term.column_names) for term in terms[:at])
    is_plain = [term_name((Atom("column", name),)) for name in names] == [special.term]
    if special.kind == "s" and not is_plain:
        raise ValueError(f"s() needs one column of numbers, which {special.term} is not.")
    return names, np.arange(start, start + len(names))
