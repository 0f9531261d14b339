"""The interpreter of a formula's calls. It knows a closed set of forms, and runs no code.

Every form maps a row to a row, so a prediction never depends on the rows beside it.
"""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv.terms import functions
from dsurv.terms.columns import Column
from dsurv.terms.factors import CONTRASTS, Contrast, Factor
from dsurv.terms.splines import SPLINES
from dsurv.terms.syntax import MAX_DEPTH, Names
from dsurv.terms.transforms import SCALINGS, Expansion, Polynomial, Transform

MAX_TEXT = 200  # NumPy repeats it in each row

_TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "C": Factor,
    "factor": Factor,
    "poly": Polynomial,
    **SCALINGS,
    **SPLINES,
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    ast.Invert: np.invert,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FLAGS = {"TRUE": True, "FALSE": False}
_NUMBERS = {"np.e": np.e, "np.inf": np.inf, "np.pi": np.pi}

# For what R has, where a computed column would give another model or is not needed.
_INSTEAD = {
    "cluster()": "Name that column as cluster=",
    "frailty()": "Name that column as frailty=",
    "offset()": "No term has a fixed coefficient; a column would have its own estimated",
    "relevel()": "Write it as in C(region, Treatment('north'))",
    "strata()": "For a smooth baseline in each stratum, write tv(C(...))",
}


class _Read(NamedTuple):
    column: Any


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]  # each a _Call, a _Read or a constant


class Expression:
    """Such as np.log(x + 1) or C(region, contr.sum). One that `is_typed` keeps NumPy's types.

    Attributes
    ----------
    columns : the names that it reads, in order
    comparisons : each column that it compares, and the values it names; None if it needs an order
    transforms : its calls that learn from the data: the outermost, then level by level
    expansion : the outermost call, if that makes several columns of what `evaluate` gives
    """

    def __init__(self, text: str, names: Names, *, is_typed: bool = False) -> None:
        self._names, self._is_typed = names, is_typed
        self._transforms: dict[ast.AST, Transform] = {}
        self.columns: dict[Any, None] = {}
        self.comparisons: list[tuple[Any, list[Any] | None]] = []
        tree = names.parse(text, caret="^" if is_typed else "**")
        self._root = self._read(tree, 0)
        if not self.columns:
            raise ValueError("it takes no column")
        self.transforms = [self._transforms[n] for n in ast.walk(tree) if n in self._transforms]
        outermost = self._transforms.get(tree)
        self.expansion = outermost if isinstance(outermost, Expansion) else None
        del self._names, self._transforms

    def evaluate(self, columns: dict[Any, Column], weight: Floats | None = None) -> Any:
        """With `weight`, the calls inside it first learn from these rows."""

        def value(step: Any) -> Any:
            if not isinstance(step, _Call):
                return columns[step.column] if isinstance(step, _Read) else step
            arguments = [value(argument) for argument in step.arguments]
            if weight is not None and isinstance(step.function, Transform):
                step.function.learn(arguments[0], weight)
            result = step.function(*arguments)
            if not self._is_typed:
                functions.check_keeps_missing(arguments, result)
            return result

        return value(self._root)

    def _read(self, node: ast.expr, depth: int) -> Any:
        """A _Call, a _Read or a constant."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        call = partial(self._call, depth=depth + 1)
        arithmetic = functions.as_typed if self._is_typed else functions.in_floats
        match node:
            case ast.Name(name) if name in _FLAGS and name not in self._names.columns:
                return _FLAGS[name]
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                column = self._names.find(name.strip("`") if isinstance(node, ast.Name) else name)
                self.columns[column] = None
                return _Read(column)
            case ast.Constant(str(text)) if len(text) > MAX_TEXT:
                raise ValueError(f"it has text of more than {MAX_TEXT} characters")
            case ast.Constant(int(whole)) if abs(whole) >= 2**63:
                return float(whole)
            case ast.Constant(value) if isinstance(value, int | float | str | None):
                return value
            case ast.Attribute() if _name(node) in _NUMBERS:
                return _NUMBERS[_name(node)]
            case ast.BinOp(op=ast.BitXor()) if not self._is_typed:
                raise ValueError("^ is ambiguous there: write a**b for a power, or else a != b")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(partial(arithmetic, _OPERATORS[type(op)]), [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return call(partial(arithmetic, _OPERATORS[type(sign)]), [operand])
            case ast.Compare(left, [relation], [right]) if type(relation) in _COMPARISONS:
                step = call(_COMPARISONS[type(relation)], [left, right])
                return self._compares(step, isinstance(relation, ast.Eq | ast.NotEq))
            case ast.Compare(_, [_, _, *_]) | ast.BoolOp():
                raise ValueError("conditions are joined as in (a > 1) & (b < 2), with the brackets")
            case ast.Call(ast.Name("I"), [operand], []):
                return self._read(operand, depth + 1)
            case ast.Call(ast.Name(name), [operand, *rest], keywords) if name in _TRANSFORMS:
                transform = self._transforms[node] = self._bind(_TRANSFORMS[name], rest, keywords)
                if not isinstance(transform, Expansion):
                    return _Call(transform, [self._read_rows(operand, depth + 1)])
                if depth:
                    raise ValueError(f"{name}() makes columns, and cannot be inside another call")
                return self._read_rows(operand, depth + 1)
            case ast.Call(function, operands, keywords) if ufunc := functions.UFUNCS.get(
                _name(function)
            ):
                if keywords or len(operands) != ufunc.nin:
                    raise ValueError(f"{_name(function)}() takes {ufunc.nin} plain argument(s)")
                return call(partial(arithmetic, ufunc), operands)
            case ast.Call(function, operands, keywords) if _name(function) in functions.ELEMENTWISE:
                if keywords:
                    raise ValueError(f"{_name(function)}() takes its arguments without names")
                return call(functions.ELEMENTWISE[_name(function)], operands)
            case ast.Call(function, [first, *rest], keywords) if (
                _name(function) in functions.MAKERS
            ):
                made = self._bind(functions.MAKERS[_name(function)], rest, keywords)
                return self._method(made, self._read_rows(first, depth + 1))
            case ast.Call(ast.Attribute(first, name), rest, keywords) if name in functions.METHODS:
                if name == "astype":  # whose argument is a bare word
                    rest = [ast.Constant(ast.unparse(word).strip("'")) for word in rest]
                made = self._bind(functions.METHODS[name], rest, keywords)
                return self._method(made, self._read_rows(first, depth + 1))
        shown = f"{ast.unparse(node.func)}()" if isinstance(node, ast.Call) else ast.unparse(node)
        advice = _INSTEAD.get(shown, "Compute that term as a column of X")
        if shown.endswith(("mean()", "std()", "sd()")):
            advice += ". To take a mean or an sd from the data, use center() or scale()"
        raise ValueError(f"{shown[:100]} is not among the forms that a formula may hold. {advice}")

    def _method(self, made: partial[Any], operand: Any) -> Any:
        step = _Call(made, [operand])
        if "values" in made.keywords and isinstance(operand, _Read):
            self.comparisons.append((operand.column, made.keywords["values"]))
        return self._compares(step, False) if "inclusive" in made.keywords else step

    def _compares(self, step: Any, is_equality: bool) -> Any:
        operands = step.arguments if isinstance(step, _Call) else []
        named = [value for value in operands if not isinstance(value, _Call | _Read)]
        for operand in operands:
            if isinstance(operand, _Read):
                self.comparisons.append((operand.column, named if is_equality else None))
        return step

    def _read_rows(self, node: ast.expr, depth: int) -> Any:
        if not isinstance(step := self._read(node, depth), _Call | _Read):
            raise ValueError(f"{ast.unparse(node)} stands where a column must")
        return step

    def _call(self, function: Callable[..., Any], operands: Sequence[ast.expr], depth: int) -> Any:
        arguments = [self._read(operand, depth) for operand in operands]
        if any(isinstance(argument, _Call | _Read) for argument in arguments):
            return _Call(function, arguments)
        with np.errstate(all="ignore"):
            return np.asarray(function(*arguments)).item()

    def _bind(
        self, make: Callable[..., Any], arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> Any:
        options = {str(option.arg): self._constant(option.value) for option in keywords}
        return make(*map(self._constant, arguments), **options)

    def _constant(self, node: ast.expr) -> Any:
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
                return [self._constant(item) for item in items]
            case ast.Dict(keys, items) if all(keys):  # None stands for **
                pairs = zip(filter(None, keys), items, strict=True)
                return {self._constant(key): self._constant(item) for key, item in pairs}
            case ast.Call(function, [ast.List() as rows], []) if _name(function) == "np.array":
                return self._constant(rows)
            case ast.Call(function, items, keywords) if _name(function) in CONTRASTS:
                return self._bind(partial(Contrast.of, _name(function)), items, keywords)
        if _name(node) in CONTRASTS:
            return Contrast.of(_name(node))
        if isinstance(constant := self._read(node, 1), _Call | _Read):
            raise ValueError(f"{ast.unparse(node)} stands where only a constant may")
        return constant


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner), name):
            return f"{owner}.{name}"
    return ""
