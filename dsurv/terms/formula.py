"""Formulas, which formulaic parses and evaluates once s() and tv() are taken out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import C, stateful_transform

from dsurv._core.arrays import Floats
from dsurv.data.checks import check_count, check_number, listed
from dsurv.terms.columns import Column, code_factors, coded_names, levels_in_use, with_levels

MAX_BASIS = 50
MAX_COLUMNS = 200_000
_DEFAULT_BASIS = {"s": 10, "tv": 6}
SPECIAL = re.compile(r"(s|tv)\((.*?)((?:,\s*\w+\s*=[^,()]*)*)\)", re.S)
_ASKED_WIDTH = re.compile(
    r"(?:bs|cr|cs|cc|poly)\([^,]*,\s*(?:df\s*=|degree\s*=)?\s*(\d+)(?:\s*\*\*\s*(\d+))?"
)
# In backticks, in Q(), or bare; text in quotes, attributes, calls and keywords do not count.
_NAME = re.compile(
    r"""`([^`]*)`|Q\(['"](.*?)['"]\)|'[^']*'|"[^"]*"|(?<![\w.])(\w+)\b(?!\(|=[^=])"""
)


class Term(NamedTuple):
    name: Any
    column_names: list[Any]


@dataclass(frozen=True)
class Special:
    """s(term) or tv(term), with its options."""

    kind: str
    term: str
    n_basis: int
    df: float | None
    penalty: float | None


class _FactorError(ValueError):
    """Ours, told apart from whatever else a formula's code raises."""


@stateful_transform  # type: ignore[untyped-decorator]
def _checked_factor(
    data: Any, *arguments: Any, _state: Any = None, _metadata: Any = None, **options: Any
) -> Any:
    """formulaic's C(), which by itself would code a new level as the reference."""
    factor = pd.Categorical(np.asarray(data) if isinstance(data, np.ndarray) else data)
    try:
        if (factor.codes < 0).any():
            raise ValueError(f"its value is missing in row {np.argmin(factor.codes)}.")
        if "levels" not in _state:
            levels, given = levels_in_use("it", factor, slice(None)), options.get("levels")
            _state["levels"] = (
                levels if given is None else pd.Index([v for v in given if v in levels])
            )
        factor = with_levels("it", factor, _state["levels"])
    except ValueError as error:
        raise _FactorError(error) from None
    return C(pd.Series(factor), *arguments, **options | {"levels": list(_state["levels"])})


class ParsedFormula:
    """`variables` are the columns that it reads, and `declared` those that it wraps in C()."""

    def __init__(self, text: str, columns: list[Any]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"formula must be text, such as 'age + C(region)', not {text!r}.")
        self._columns = tuple(name for name in columns if isinstance(name, str))
        self.specials: list[Special] = []
        terms = [self._unwrap(term) for term in _parse(text, self._columns)]
        # The baseline is the intercept, so factors always need their reference level.
        self._spec: Any = SimpleFormula(dict.fromkeys([*_parse("1", ()), *terms]))
        self._terms = [term for term in self._spec if term.degree]
        self._names: list[list[Any]] = []  # of each term's columns
        factors = [factor for term in self._spec for factor in term.factors]
        self.variables = self._variables(factors)
        self._has_code = any(
            f.eval_method.value == "python" and not re.fullmatch(r"C\((\w+|`[^`]*`)\)", f.expr)
            for f in factors
        )
        self.declared = self._variables([f for f in factors if f.expr.startswith("C(")])

    def _unwrap(self, term: Any) -> Any:
        matches = [SPECIAL.fullmatch(factor.expr) for factor in term.factors]
        match = next(filter(None, matches), None)
        if match is None:
            return term
        kind, inner, options = match.groups()
        has_stray_option = "," in re.sub(r"\(.*\)|`.*`", "", inner)
        terms = (
            [] if has_stray_option else [own for own in _parse(inner, self._columns) if own.degree]
        )
        if len(matches) > 1 or len(terms) != 1 or SPECIAL.fullmatch(inner):
            raise ValueError(
                f"formula has {term}, but {kind}() takes one plain term and stands alone, as in "
                f"{kind}(age) or {kind}(age, df=3)."
            )
        special = _special(kind, str(terms[0]), options)
        if any((other.kind, other.term) == (kind, special.term) for other in self.specials):
            raise ValueError(f"formula has {kind}({special.term}) twice. Keep one.")
        self.specials.append(special)
        return terms[0]

    def _variables(self, factors: list[Any]) -> list[str]:
        found = set()
        for factor in factors:
            if factor.eval_method.value == "lookup":
                if factor.expr not in self._columns:
                    raise ValueError(
                        f"formula uses {factor.expr!r}, which is the cluster or the frailty, or is "
                        f"not among X's columns ({listed(self._columns, 10)}). Put a name with "
                        "spaces or signs in backticks."
                    )
                found.add(factor.expr)
            elif factor.eval_method.value == "python":
                found |= {"".join(match) for match in _NAME.findall(factor.expr)}
        return [name for name in self._columns if name in found]

    def least_width(self, columns: dict[Any, Column]) -> float:
        """About how many columns `matrix` and the curves will make, without making them."""

        def width(factor: Any) -> float:
            declared = re.match(r"C\(`?([^`,()]*)`?[,)]", factor.expr)
            column = columns.get(declared[1] if declared else factor.expr)
            if isinstance(column, pd.Categorical):
                return max(len(column.categories) - 1, 1)
            if declared and column is not None:
                return max(len(pd.unique(column)) - 1, 1)
            asked = _ASKED_WIDTH.match(factor.expr)
            return float(asked[1]) ** float(asked[2] or 1) if asked else 1

        copies = {own.term: own.n_basis - 1 for own in self.specials if own.kind == "tv"}
        try:
            return sum(
                copies.get(str(term), 1) * prod(map(width, term.factors))
                for term in self._spec
                if term.degree
            )
        except OverflowError:
            return np.inf

    def matrix(self, columns: dict[Any, Column], n: int) -> Floats:
        """Without the intercept. The first call fixes levels, knots and the like."""
        products = [term.factors for term in self._terms]
        if not self._lacks_spec or not all(_is_plain(own, columns) for own in products):
            return self._evaluate(pd.DataFrame(columns, index=range(n), copy=False))
        # With nothing to evaluate or to contrast, formulaic would take longer than a small fit.
        coded = {
            ":".join(own.expr for own in factors): _product(factors, columns)
            for factors in products
        }
        self._names = [coded_names(*pair) for pair in coded.items()]
        return np.hstack([np.ones((n, 1)), code_factors(coded, n)[0]]).copy("C")[:, 1:]

    @property
    def _lacks_spec(self) -> bool:
        return isinstance(self._spec, SimpleFormula)

    def _evaluate(self, frame: pd.DataFrame) -> Floats:
        is_first = self._lacks_spec
        settings = {"na_action": "ignore", "output": "numpy"} if is_first else {}
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported by name later
                matrix = self._spec.get_model_matrix(
                    frame, context={"C": _checked_factor}, **settings
                )
        except FormulaicError as error:
            raise ValueError(f"formula: {error}".replace("_FactorError: ", "")) from error
        except TypeError as error:
            raise TypeError(
                f"formula gives values that are not numbers. Write a factor as C(...). ({error})"
            ) from error
        values = np.asarray(matrix, dtype=np.float64)[:, 1:]
        if is_first:
            self._spec = matrix.model_spec
            self._terms = [part.term for part in self._spec.structure[1:]]
            self._names = [list(part.columns) for part in self._spec.structure[1:]]
            for code, (kind, _) in self._spec.encoder_state.items():
                if kind.value == "categorical" and code not in frame and not code.startswith("C("):
                    raise ValueError(f"formula has {code}. Write a factor as C({code}).")
            self._check_rows_stand_alone(frame, values)
        return values

    def _check_rows_stand_alone(self, frame: pd.DataFrame, values: Floats) -> None:
        """A mean or the like that the formula takes by hand would be taken again on new rows."""
        if not self._has_code:
            return
        slack = np.nan_to_num(1e-9 * np.abs(values[:1000]).max(axis=0))
        for row in {0, len(frame) // 2, len(frame) - 1}:
            alone = self._evaluate(frame[row : row + 1].reset_index(drop=True))[0]
            is_close = np.abs(alone - values[row]) <= 1e-9 * np.abs(values[row]) + slack
            if (differs := np.isfinite(values[row]) & ~is_close).any():
                names = [name for term in self.terms() for name in term.column_names]
                raise ValueError(
                    f"formula has {names[np.argmax(differs)]}, whose value in a row depends on the "
                    "other rows, so predictions would be wrong. Use center() or scale(), or make "
                    "it a column of X."
                )

    def terms(self) -> list[Term]:
        return [
            Term(str(term), names) for term, names in zip(self._terms, self._names, strict=True)
        ]

    def factors(self) -> list[list[Any]]:
        """formulaic's factors of each of `terms`."""
        return [list(term.factors) for term in self._terms]

    def learned(self, call: str) -> dict[str, Any] | None:
        """What a call such as center(x) took from the data, in formulaic's terms."""
        return self._spec.transform_state.get(call)


@lru_cache(maxsize=32)  # a loop of small fits would spend most of its time here
def _parse(text: str, columns: tuple[str, ...]) -> tuple[Any, ...]:
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        check_expansion(text, len(columns))
        parsed = Formula.from_spec(text, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).split("\n")[0].rstrip(".")
        raise ValueError(
            f"formula {text!r} cannot be read: {reason}. Put a name with spaces or signs "
            "in backticks, as in `age (years)`. Inside brackets, write a product as I(a * b)."
        ) from None
    except ValueError as error:
        raise ValueError(f"formula is too large: {error}.") from None
    if not isinstance(parsed, SimpleFormula):
        raise ValueError(
            f"formula must list only the covariates, with no outcome and no '|', but is "
            f"{text!r}. Give the outcome as y, from make_target."
        )
    return tuple(parsed)


def _is_plain(factors: Sequence[Any], columns: dict[Any, Column]) -> bool:
    """Whether a term is one column, or a product of columns of numbers."""
    return all(
        own.eval_method.value == "lookup"
        and ":" not in own.expr
        and (len(factors) == 1 or not isinstance(columns[own.expr], pd.Categorical))
        for own in factors
    )


def _product(factors: Sequence[Any], columns: dict[Any, Column]) -> Column:
    first, *others = (columns[own.expr] for own in factors)
    with np.errstate(all="ignore"):  # what is not finite is reported by name later
        return reduce(np.multiply, others, first.astype(np.float64)) if others else first


def _special(kind: str, term: str, text: str) -> Special:
    options: dict[str, Any] = {"n_basis": _DEFAULT_BASIS[kind], "df": None, "penalty": None}
    for name, value in re.findall(r"(\w+)\s*=\s*([^,]*)", text):
        if name not in options or not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", value):
            raise ValueError(f"{kind}() takes numbers for {listed(options)}, not {name}={value}.")
        options[name] = int(value) if value.isdigit() else float(value)
    check_count(f"n_basis in {kind}({term})", options["n_basis"], 4, MAX_BASIS)
    for name, low in (("df", 1), ("penalty", 0)):
        if options[name] is not None:
            check_number(f"{name} in {kind}({term})", options[name], low)
    if options["df"] is not None and options["penalty"] is not None:
        raise ValueError(f"{kind}({term}) takes penalty or df, not both: each sets the other.")
    return Special(kind, term, **options)


def check_expansion(text: str, n_columns: int) -> None:
    """Refuse a formula that would multiply out without end."""
    # Level by level, as a long sum is too deep for recursion.
    nodes: list[Any] = [DefaultFormulaParser().get_ast(text)]
    for node in nodes:
        nodes += getattr(node, "args", [])
    counts: dict[int, float] = {}
    for node in reversed(nodes):
        sizes = [counts[id(own)] for own in getattr(node, "args", [])]
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            count = max(sizes[0], 2) ** min(int(power), 20) if power.isdigit() else np.inf
        elif symbol in ("*", ":", "/", "in"):
            count = prod(sizes) + (sum(sizes) if symbol != ":" else 0)
        else:
            count = n_columns if symbol == "." else max(sum(sizes), 1)
        if count > 5 * MAX_COLUMNS:
            raise ValueError(f"it multiplies out to more than {5 * MAX_COLUMNS:,} products")
        counts[id(node)] = count
