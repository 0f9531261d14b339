"""A fitted formula as a saved model holds it: its terms, already multiplied out."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token
from formulaic.utils.code import sanitize_variable_names

from dsurv._core.arrays import Floats
from dsurv.terms.columns import MAX_LEVELS, Column
from dsurv.terms.expressions import MAX_LENGTH, Expression, learning_calls, parse, without_backticks
from dsurv.terms.formula import MAX_COLUMNS, SPECIAL, ParsedFormula, check_expansion
from dsurv.terms.transforms import OPTIONS

MAX_CROSSED_FACTORS = 8  # formulaic weighs every subset of a term's factors against the others

_LONGEST_CURVE = 2000  # the pattern for s() and tv() takes quadratic time
_KINDS = {"lookup": "column", "literal": "number", "python": "expression"}
_EVALUATION_ERRORS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
_WAY_OUT = "Compute that term as a column of X, name the column in formula, and fit again."


class Part(NamedTuple):
    """A factor in formulaic's sense: one of the things that a term multiplies."""

    kind: str
    text: str
    expression: Expression | None


def read_part(kind: str, text: str) -> Part:
    if kind not in _KINDS.values():
        raise ValueError(f"formula has a part of the unknown kind {kind!r}.")
    with _refusing(text):
        if kind == "number":
            float(text)
        is_code = kind == "expression"
        return Part(kind, text, Expression(parse(without_backticks(text))) if is_code else None)


def parts_of(formula: ParsedFormula | StoredFormula) -> tuple[list[Part], list[list[int]]]:
    """The distinct parts, and each term's places among them."""
    if isinstance(formula, StoredFormula):
        return formula.parts, formula.products
    factors = formula.factors()
    places = {own: k for k, own in enumerate(dict.fromkeys(f for term in factors for f in term))}
    parts = [read_part(_KINDS[own.eval_method.value], own.expr) for own in places]
    for _, text, expression in parts:
        if expression is not None and expression.transforms:
            calls = learning_calls(_as_formulaic_runs(text))
            with _refusing(text):
                for transform, call in zip(expression.transforms, calls, strict=True):
                    if (state := formula.learned(ast.unparse(call))) is None:
                        raise ValueError("the fit did not keep what it learned")
                    transform.take(state)
    return parts, [[places[own] for own in term] for term in factors]


class StoredFormula:
    """formulaic codes and multiplies the parts' values, but is given none of their text to run."""

    def __init__(
        self,
        parts: list[Part],
        products: list[list[int]],
        widths: list[int],
        inputs: list[Any],
        levels: dict[Any, pd.Index],
    ) -> None:
        self.parts, self.products = parts, products
        known = set(inputs)
        for kind, text, expression in parts:
            read = expression.columns if expression else {text} if kind == "column" else set()
            with _refusing(text):
                if unknown := read - known:
                    raise ValueError(f"{min(unknown)} is not a column of X")
        self._check_size(levels)
        factors = [
            Factor(str(float(text)), eval_method="literal")
            if kind == "number"
            else Factor(f"part{k}")
            for k, (kind, text, _) in enumerate(parts)
        ]
        terms = [
            [Factor("1", eval_method="literal")],
            *([factors[k] for k in own] for own in products),
        ]
        self._spec: Any = SimpleFormula(map(Term, terms), _ordering="none")
        # No rows are needed to settle which columns there are.
        self._spec = self._matrix([_without_rows(part, levels) for part in parts], 0).model_spec
        if [len(own.columns) for own in self._spec.structure[1:]] != widths:
            raise ValueError("formula does not give the columns that the coefficients belong to.")

    def matrix(self, columns: dict[Any, Column], n: int) -> Floats:
        frame, values = pd.DataFrame(columns, index=range(n), copy=False), []
        with np.errstate(all="ignore"):  # what is not finite is reported by name later
            for kind, text, expression in self.parts:
                try:
                    column = frame[text] if kind == "column" else None
                    values.append(expression.evaluate(frame) if expression else column)
                except _EVALUATION_ERRORS as error:
                    raise ValueError(f"formula cannot evaluate {text}: {error}") from error
            return np.asarray(self._matrix(values, len(frame)), dtype=np.float64)[:, 1:]

    def _matrix(self, values: list[Any], n: int) -> Any:
        return self._spec.get_model_matrix(
            pd.DataFrame(index=range(n)),
            context={f"part{k}": own for k, own in enumerate(values)},
            na_action="ignore",
            output="numpy",
        )

    def _check_size(self, levels: dict[Any, pd.Index]) -> None:
        widths, is_factor, contrast_cells = [], [], 0
        for kind, text, expression in self.parts:
            call = expression.outermost if expression else None
            own = levels.get(text) if kind == "column" else None
            widths.append(call.width if call else 1 if own is None else len(own))
            is_factor.append(call.name == "C" if call else own is not None)
            contrast_cells += widths[-1] ** 2 if call and "contrasts" in call.options else 0
        crossed = [sum(is_factor[k] for k in own) for own in self.products]
        if (
            sum(prod(max(float(widths[k]), 1) for k in own) for own in self.products) > MAX_COLUMNS
            or max(crossed, default=0) > MAX_CROSSED_FACTORS
            or sum(3**count for count in crossed) > MAX_COLUMNS
            or contrast_cells > MAX_LEVELS**2
        ):
            raise ValueError(
                f"formula is past the limits for a saved model: {MAX_COLUMNS:,} columns, and "
                f"{MAX_CROSSED_FACTORS} factors in one interaction. Code the columns in X instead."
            )


def check_formula_text(text: str, n_columns: int, *, is_inner: bool = False) -> None:
    """Refuse a formula that would run unknown code, or multiply out without end, on a refit."""
    with _refusing(text):
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        for token in sanitize_tokens(tokenize(text)):
            if token.token.startswith(("s(", "tv(")) and len(token.token) > _LONGEST_CURVE:
                raise ValueError("it has too long a term in s() or tv()")
            if (special := SPECIAL.fullmatch(token.token)) and not is_inner:
                check_formula_text(special[2], n_columns, is_inner=True)
            elif token.kind is Token.Kind.PYTHON:
                _check_code(token.token)
        check_expansion(text, n_columns)


def _check_code(text: str) -> None:
    with _refusing(text):
        Expression(tree := _as_formulaic_runs(text))
        # formulaic pastes the text of these calls between double quotes in the code that it runs.
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name(name)) if name == "Q" or name in OPTIONS:
                    if {'"', "\\"} & set(ast.unparse(node)):
                        raise ValueError(f"{name}() holds text with a quote or a backslash")


def _as_formulaic_runs(text: str) -> ast.expr:
    return parse(sanitize_variable_names(text, {}, {}))


def _without_rows(part: Part, levels: dict[Any, pd.Index]) -> Any:
    if part.kind == "column" and part.text in levels:
        return pd.Series(pd.Categorical.from_codes([], levels[part.text]))
    call = part.expression.outermost if part.expression else None
    return call(np.empty(0)) if call else np.empty(0)


# Python's parser answers deep nesting with the last two.
_UNREADABLE = FormulaicError, SyntaxError, TypeError, ValueError, MemoryError, RecursionError


class RefusedFormulaError(ValueError):
    """Names the innermost piece at fault."""


@contextmanager
def _refusing(text: str) -> Iterator[None]:
    try:
        yield
    except RefusedFormulaError:
        raise
    except _UNREADABLE as error:
        shown = text if len(text) < 200 else f"{text[:200]}..."
        reason = str(error).split("\n")[0].rstrip(".")[:300] or "it cannot be read"
        raise RefusedFormulaError(f"formula has {shown}, but {reason}. {_WAY_OUT}") from None
