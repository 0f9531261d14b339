"""The Python in a saved formula, which is interpreted from a known set of forms and never run."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from dsurv.terms.transforms import OPTIONS, SINGLE_COLUMN, Transform

MAX_LENGTH = 100_000
MAX_DEPTH = 100
MAX_TEXT = 200

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh divide
    exp exp2 expm1 floor floor_divide fmax fmin heaviside hypot log log10 log1p log2 logaddexp
    logical_and logical_not logical_or maximum minimum mod multiply negative power reciprocal rint
    sign sin sinh sqrt square subtract tan tanh trunc
"""
# With how many arguments each takes: one more would be an array to write to.
_NUMERIC: dict[str, tuple[Callable[..., Any], Collection[int]]] = {
    **{f"np.{name}": (getattr(np, name), [getattr(np, name).nin]) for name in _UFUNCS.split()},
    **{name: (getattr(np, name), [1]) for name in ("exp", "exp2", "log", "log2", "log10")},
    "abs": (abs, [1]),
    "np.clip": (np.clip, [3]),
}
# These take a column and then constants, with at most so many by position and these by name.
_WITH_CONSTANTS = {
    "np.digitize": (1, ["bins", "right"]),
    "np.isin": (1, ["invert"]),
    "np.round": (1, ["decimals"]),
    ".abs": (0, []),
    ".astype": (1, []),
    ".between": (3, ["left", "right", "inclusive"]),
    ".clip": (2, ["lower", "upper"]),
    ".isin": (1, []),
    ".round": (1, ["decimals"]),
}
_TYPES = {"bool": bool, "float": float, "int": int}
_CONTRASTS = {
    **{name: TRANSFORMS[name] for name in ("Diff", "Helmert", "Poly", "Sum", "Treatment")},
    **{
        f"contr.{name}": getattr(TRANSFORMS["contr"], name)
        for name in ("SAS", "custom", "diff", "helmert", "poly", "sum", "treatment")
    },
}
_NUMBERS = {"np.e": np.e, "np.inf": np.inf, "np.pi": np.pi}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")


class _Column(NamedTuple):
    name: str


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]  # each a _Call, a _Column or a constant


class Expression:
    """One factor of a formula, such as np.log(x + 1) or C(region, contr.sum).

    Attributes
    ----------
    columns : the names that it reads
    transforms : its calls that learn from the data, in the order of `learning_calls`
    outermost : the one of those that gives its value, if any does
    """

    def __init__(self, tree: ast.expr) -> None:
        reader = _Reader()
        self._root, self.columns = reader.read(tree, 0), reader.columns
        self.transforms = [reader.transforms[call] for call in learning_calls(tree)]
        self.outermost = reader.transforms.get(tree)
        if not self.columns:
            raise ValueError("it takes no column")

    def evaluate(self, frame: pd.DataFrame) -> Any:
        value = _evaluate(self._root, frame)
        return value if self.outermost else _numbers_only(_unchanged, value)


class _Reader:
    def __init__(self) -> None:
        self.columns: set[str] = set()
        self.transforms: dict[ast.expr, Transform] = {}

    def read(self, node: ast.expr, depth: int) -> Any:
        """A _Call, a _Column or a constant."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")

        def read_all(operands: Sequence[ast.expr]) -> tuple[list[Any], bool]:
            arguments = [self.read(own, depth + 1) for own in operands]
            return arguments, any(isinstance(own, _Call | _Column) for own in arguments)

        def call(function: Callable[..., Any], *operands: ast.expr) -> _Call:
            arguments, has_column = read_all(operands)
            if not has_column:  # so Python's unbounded integers meet only in _folded
                raise ValueError(f"{_shown(node)} takes no column")
            return _Call(function, arguments)

        def arithmetic(function: Callable[..., Any], *operands: ast.expr) -> Any:
            arguments, has_column = read_all(operands)
            if any(isinstance(own, str) for own in arguments):
                raise ValueError("it does arithmetic on text")
            if not has_column:
                return _folded(function, arguments)
            return _Call(partial(_numbers_only, function), arguments)

        match node:
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                self.columns.add(name)
                return _Column(name)
            case ast.Constant(str(text)) if len(text) > MAX_TEXT:  # NumPy repeats it in each row
                raise ValueError(f"it has text of more than {MAX_TEXT} characters")
            case ast.Constant(value) if isinstance(value, int | float | str | None):
                return _small(value)
            case ast.Attribute() if _name(node) in _NUMBERS:
                return _NUMBERS[_name(node)]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return arithmetic(_ARITHMETIC[type(op)], left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return arithmetic(_ARITHMETIC[type(sign)], operand)
            case ast.Compare(left, [relation], [right]) if type(relation) in _COMPARISONS:
                return call(_COMPARISONS[type(relation)], left, right)
            case ast.Call(ast.Name("I"), [operand], []):
                return self.read(operand, depth + 1)
            case ast.Call(function, [_, _, _] as operands, []) if _name(function) == "np.where":
                return call(np.where, *operands)
            case ast.Call(function, operands, []) if _name(function) in _NUMERIC:
                numeric, counts = _NUMERIC[_name(function)]
                if len(operands) in counts:
                    return arithmetic(numeric, *operands)
            case ast.Call(ast.Name(name), [operand, *rest], keywords) if name in OPTIONS:
                # Arithmetic between a matrix and a column could broadcast to rows by rows.
                if depth and name not in SINGLE_COLUMN:
                    raise ValueError(f"it has {name}() inside something else")
                self.transforms[node] = Transform(name, *_constants(rest, keywords))
                return call(self.transforms[node], operand)
            case ast.Call(ast.Attribute(owner, method) as function, operands, keywords):
                is_numpy = _name(function) == f"np.{method}"
                name = f"np.{method}" if is_numpy else f".{method}"
                first, *rest = operands if is_numpy and operands else [owner, *operands]
                most, names = _WITH_CONSTANTS.get(name, (-1, []))
                if len(rest) <= most and all(own.arg in names for own in keywords):
                    return call(_with_constants(name, rest, keywords), first)
        raise ValueError(f"{_shown(node)} is not among the forms that a saved model may hold")


def parse(code: str) -> ast.expr:
    if len(code) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError, MemoryError, RecursionError:  # the last two mean deep nesting
        raise ValueError("it cannot be read") from None


def without_backticks(code: str) -> str:
    return _QUOTED.sub(lambda match: match[0] if match[1] is None else f" Q({match[1]!r}) ", code)


def learning_calls(tree: ast.expr) -> Iterator[ast.Call]:
    """The outermost first, and then level by level from the left."""
    return (n for n in ast.walk(tree) if isinstance(n, ast.Call) and _name(n.func) in OPTIONS)


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner), name):
            return f"{owner}.{name}"
    return ""


def _shown(node: ast.expr) -> str:
    return f"{ast.unparse(node.func)}()" if isinstance(node, ast.Call) else ast.unparse(node)


def _small(value: Any) -> Any:
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError("it has a whole number past 2**63, which must be written as in 1e20")
    return value


def _folded(function: Callable[..., Any], constants: list[Any]) -> Any:
    if not all(isinstance(own, int | float | np.number) for own in constants):
        raise ValueError("it does arithmetic on what is not a number")
    try:
        if function is operator.pow:
            float(constants[0]) ** float(constants[1])  # overflows at once, where integers go on
        with np.errstate(all="ignore"):
            return _small(function(*constants))
    except ArithmeticError, TypeError:
        raise ValueError("its arithmetic gives no finite number") from None


def _constant(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_constant(item) for item in items]
        case ast.Dict(keys, items) if all(keys):  # None stands for **
            return {_constant(k): _constant(v) for k, v in zip(keys, items, strict=True) if k}
        case ast.Call(function, [items_node], []) if _name(function) == "np.array":
            return _numbers_only(np.array, _constant(items_node))
        case ast.Call(function, items, keywords) if _name(function) in _CONTRASTS:
            arguments, options = _constants(items, keywords)
            return _CONTRASTS[_name(function)](*arguments, **options)
    if _name(node) in _CONTRASTS:
        return _CONTRASTS[_name(node)]
    constant = _Reader().read(node, 1)
    if isinstance(constant, _Call | _Column):
        raise ValueError(f"{_shown(node)} stands where only a constant may")
    return constant


def _constants(
    arguments: list[ast.expr], keywords: list[ast.keyword]
) -> tuple[list[Any], dict[str, Any]]:
    return [*map(_constant, arguments)], {str(own.arg): _constant(own.value) for own in keywords}


def _with_constants(
    name: str, rest: list[ast.expr], keywords: list[ast.keyword]
) -> Callable[[Any], Any]:
    if name == ".astype":
        kind = (
            ast.unparse(rest[0]).strip("'").removeprefix("np.").removesuffix("64") if rest else ""
        )
        if kind not in _TYPES:
            raise ValueError("astype() may take only bool, int or float")
        return operator.methodcaller("astype", _TYPES[kind])
    arguments, options = _constants(rest, keywords)
    given = [*arguments, *options.values()]
    if not name.endswith((".isin", ".digitize")) and any(map(np.ndim, given)):
        raise ValueError(f"{name}() may take only single values")  # lists would broadcast
    if name.endswith(".round") and any(abs(own) > 308 for own in given):
        raise ValueError("it rounds to more decimals than a number has")
    if name.startswith("np."):
        return partial(_column_first, getattr(np, name[3:]), arguments, options)
    return operator.methodcaller(name[1:], *arguments, **options)


def _column_first(
    function: Callable[..., Any], arguments: list[Any], options: dict[str, Any], column: Any
) -> Any:
    return function(column, *arguments, **options)


def _unchanged(value: Any) -> Any:
    return value


def _numbers_only(function: Callable[..., Any], *operands: Any) -> Any:
    """Text times a number, or a power of Python's integers, could fill any memory."""
    if any(own is not None and np.asarray(own).dtype.kind not in "biuf" for own in operands):
        raise TypeError("it needs numbers, but has other values")
    return function(*operands)


def _evaluate(step: Any, frame: pd.DataFrame) -> Any:
    if isinstance(step, _Column):
        return frame[step.name]
    if isinstance(step, _Call):
        return step.function(*(_evaluate(own, frame) for own in step.arguments))
    return step
