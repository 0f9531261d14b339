"""A formula's unpenalised splines: bs(), ns(), cr() and cc()."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.interpolate import BSpline, CubicSpline, PPoly

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import check_choice, check_count, check_number
from dsurv.terms.functions import numbers
from dsurv.terms.transforms import MAX_DEGREE, Expansion, Transform

MAX_DF = 500


class Spline(Expansion):
    """It learns all its `knots`, and the `constraints` that its coefficients meet."""

    is_straight_outside = False

    def __init__(
        self, df: Any, knots: Any, lower_bound: Any, upper_bound: Any, extrapolation: str
    ) -> None:
        if df is not None and knots is not None:
            raise ValueError("a spline takes df or knots, not both")
        self.df = None if df is None else check_count("df", df, 0, MAX_DF)
        self.inner = None if knots is None else np.sort(numbers(knots).ravel().astype(np.float64))
        if self.inner is not None and len(self.inner) > MAX_DF:
            raise ValueError(f"it has more than {MAX_DF} knots")
        self.bounds = [
            None if bound is None else check_number("a bound", bound, -np.inf)
            for bound in (lower_bound, upper_bound)
        ]
        self.extrapolation = check_choice(
            "extrapolation", extrapolation, ["clip", "extend", "na", "raise", "zero"]
        )

    def learn(self, x: Any, weight: Floats) -> None:
        x = numbers(x).astype(np.float64)
        if not np.isfinite(x).all():
            raise ValueError(f"its value is missing or infinite in row {np.argmin(np.isfinite(x))}")
        low, high = (
            float(limit if given is None else given)
            for given, limit in zip(self.bounds, (x.min(), x.max()), strict=True)
        )
        is_inside = (low <= x) & (x <= high)
        if not (low < high and is_inside.any()):
            raise ValueError("a spline needs more than one value, and some within its bounds")
        inner = self._place(x[is_inside], weight[is_inside]) if self.inner is None else self.inner
        if ((inner < low) | (inner > high)).any() and self.bounds != [None, None]:
            raise ValueError(f"its knots must lie within its bounds, {low:g} and {high:g}")
        # A knot at the edge or past it would add a column of zeros.
        knots = self._all_knots(low, inner[(low < inner) & (inner < high)], high)
        self.learned = {"knots": knots, "constraints": None}

    def suffixes(self, full: bool) -> list[str]:
        count = self.expand(self.learned["knots"][:1], full).shape[0]
        start = 0 if full and self.spans_intercept else 1
        return [f"[{k}]" for k in range(start, start + count)]

    def expand(self, x: Any, full: bool) -> Floats:
        x, (low, high) = numbers(x).astype(np.float64), self.learned["knots"][[0, -1]]
        is_outside = (x < low) | (x > high)
        # Just short of the end, where knots that are tied with it leave no interval.
        edge = x.clip(low, np.nextafter(high, low))
        match self.extrapolation:
            case "extend" if not self.is_straight_outside:
                values = self._functions(np.where(is_outside, x, edge))
            case "extend" if is_outside.any():
                values = self._functions(edge) + (x - edge)[:, None] * self._functions(edge, 1)
            case "raise" | "na" if is_outside.any():
                raise ValueError(f"row {is_outside.argmax()} lies outside {low:g} to {high:g}")
            case how:
                values = self._functions(edge) * ~(is_outside[:, None] & (how == "zero"))
        values[~np.isfinite(x)] = np.nan
        return values.T[int(self.spans_intercept and not full) :]

    @property
    @abstractmethod
    def _functions(self) -> Any:
        """A SciPy spline with a value for each column."""

    @abstractmethod
    def _place(self, x: Floats, weight: Floats) -> Floats:
        """The inner knots that `df` asks for."""

    def _all_knots(self, low: float, inner: Floats, high: float) -> Floats:
        return np.unique([low, *inner, high])

    def _count(self, without_knots: int) -> int:
        if self.df is None or self.df < without_knots:
            raise ValueError(f"it needs knots, or a df of at least {without_knots}")
        return self.df - without_knots


class BSplines(Spline):
    """As R's bs(), but held at the edge of the data by default."""

    def __init__(
        self,
        df: Any = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: Any = None,
        upper_bound: Any = None,
        extrapolation: str = "clip",
    ) -> None:
        super().__init__(df, knots, lower_bound, upper_bound, extrapolation)
        self.degree = check_count("degree", degree, 0, MAX_DEGREE)
        self.spans_intercept = bool(include_intercept)

    @cached_property
    def _functions(self) -> Any:
        knots = self.learned["knots"]
        coefs = np.eye(len(knots) - self.degree - 1)[:, int(not self.spans_intercept) :]
        return BSpline(knots, coefs, self.degree)

    def _place(self, x: Floats, weight: Floats) -> Floats:
        return _quantiles(
            x, weight, self._count(self.degree + self.spans_intercept) if self.df else 0
        )

    def _all_knots(self, low: float, inner: Floats, high: float) -> Floats:
        return np.pad([low, *inner, high], self.degree, "edge")


class NaturalSplines(Spline):
    """The columns of R's ns(): cubic B-splines, combined so as to be straight at the ends."""

    is_straight_outside = True

    def __init__(
        self,
        df: Any = None,
        knots: Any = None,
        lower_bound: Any = None,
        upper_bound: Any = None,
        extrapolation: str = "extend",
    ) -> None:
        super().__init__(df, knots, lower_bound, upper_bound, extrapolation)

    @cached_property
    def _functions(self) -> Any:
        knots = np.pad(self.learned["knots"], 3, "edge")
        coefs = np.eye(len(knots) - 4)[:, 1:]
        curvatures = BSpline(knots, coefs, 3)(knots[[0, -1]], 2)
        return BSpline(knots, coefs @ _null_space(curvatures), 3)

    def _place(self, x: Floats, weight: Floats) -> Floats:
        return _quantiles(x, weight, self._count(1))


class CardinalSplines(Spline):
    """Wood's (2017) cubic splines, each of which is 1 at one knot and 0 at the others.

    They sum to the intercept, so by default they are combined to average zero over the data.
    """

    def __init__(
        self,
        df: Any = None,
        knots: Any = None,
        lower_bound: Any = None,
        upper_bound: Any = None,
        constraints: Any = "center",
        cyclic: bool = False,
        extrapolation: str = "extend",
    ) -> None:
        super().__init__(df, knots, lower_bound, upper_bound, extrapolation)
        self.is_cyclic, self.is_straight_outside = bool(cyclic), not cyclic
        self.is_centred = isinstance(constraints, str) and constraints == "center"
        is_given = not (self.is_centred or constraints is None)
        self.constraints = np.atleast_2d(numbers(constraints)) * 1.0 if is_given else None

    def learn(self, x: Any, weight: Floats) -> None:
        super().learn(x, weight)
        constraints = self.constraints
        if self.is_centred:
            constraints = (self.expand(x, True) @ weight / weight.sum())[None]
            del self._functions
        self.learned["constraints"] = constraints

    @cached_property
    def _functions(self) -> Any:
        knots, constraints = self.learned["knots"], self.learned["constraints"]
        values = np.eye(len(knots) - self.is_cyclic)
        if constraints is not None:
            if constraints.shape[1:] != values.shape[1:]:
                raise ValueError(f"its constraints need {len(values)} columns")
            values = _null_space(constraints)
        if self.is_cyclic and self.is_typed and len(knots) == 3:
            return _cycle_of_format_1(knots, values)
        if self.is_cyclic:
            return CubicSpline(knots, np.vstack([values, values[:1]]), bc_type="periodic")
        return CubicSpline(knots, values, bc_type="natural")

    def _place(self, x: Floats, weight: Floats) -> Floats:
        lost = self.is_centred + (0 if self.constraints is None else len(self.constraints))
        distinct = np.unique(x)
        return _quantiles(distinct, np.ones(len(distinct)), self._count(2 - self.is_cyclic - lost))


SPLINES: dict[str, Callable[..., Transform]] = {
    "bs": BSplines,
    "cc": partial(CardinalSplines, cyclic=True),
    "cr": CardinalSplines,
    "cs": CardinalSplines,
    "ns": NaturalSplines,
}


def _quantiles(x: Floats, weight: Floats, count: int) -> Floats:
    """That many, equally spaced: R's type 7, of the rows repeated as often as their weights."""
    order = np.argsort(x)
    ends = weight[order].cumsum()
    ends *= max(1.0, len(x) / ends[-1])  # fractions of a row each would leave too few places
    places, shares = np.divmod(np.linspace(0, ends[-1] - 1, count + 2)[1:-1], 1)
    below, above = x[order][np.searchsorted(ends[:-1], [places + 0.5, places + 1.5])]
    return below + shares * (above - below)


def _cycle_of_format_1(knots: Floats, values: Floats) -> PPoly:
    """With only two pieces, it left the second out of how their curvatures are coupled."""
    h, across = np.diff(knots)[:, None], 1 - np.eye(2)
    coupling = h.sum() / 3 * np.eye(2) + h[0] / 6 * across
    curvatures = np.linalg.solve(coupling, (across / h[0] - np.sum(1 / h) * np.eye(2)) @ values)
    slopes = (values[::-1] - values) / h - h * (2 * curvatures + curvatures[::-1]) / 6
    return PPoly(
        np.array([(curvatures[::-1] - curvatures) / (6 * h), curvatures / 2, slopes, values]),
        knots,
        "periodic",
    )


def _null_space(constraints: Floats) -> Floats:
    return np.linalg.qr(constraints.T, mode="complete")[0][:, len(constraints) :]
