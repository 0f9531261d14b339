"""A formula's text, multiplied out into terms by Wilkinson and Rogers's (1973) rules."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple

from dsurv.data.checks import check_count, check_number, listed
from dsurv.terms.syntax import MAX_DEPTH, MAX_LENGTH, QUOTED, Names, refusing

MAX_BASIS = 50
MAX_PRODUCTS = 1_000_000
_DEFAULT_BASIS = {"s": 10, "tv": 6}
_TOKEN = re.compile(r"\s*(`[^`]*`|\*\*|%in%|[\w.]+|\S)")
_BRACKET = re.compile(rf"{QUOTED}|[][(){{}}]", re.S)
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")


class Atom(NamedTuple):
    """One of the things that a term multiplies."""

    kind: str  # "column", "number" or "expression"
    text: Any  # a column's name need not be text


type Product = tuple[Atom, ...]
type Products = dict[frozenset[Atom], Product]  # a:b is b:a, and keeps its first spelling


@dataclass(frozen=True)
class Special:
    """s(term) or tv(term), with its options."""

    kind: str
    term: Any
    n_basis: int
    df: float | None
    penalty: float | None


def term_name(atoms: Product) -> Any:
    if len(atoms) == 1 and not isinstance(atoms[0].text, str):
        return atoms[0].text
    return ":".join(
        f"`{text}`" if kind == "column" and ":" in str(text) else str(text) for kind, text in atoms
    )


def read_formula(
    text: str, columns: tuple[Any, ...], skipped: tuple[Any, ...]
) -> tuple[list[Product], list[Special]]:
    """The terms, lowest order first. `.` stands for the columns that are not `skipped`."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"formula is too large: it has more than {MAX_LENGTH:,} characters.")
    parser, specials = _Parser(text, Names(columns), skipped), dict[Any, Special]()
    terms = []
    for atoms in parser.formula().values():
        _check_not_number(atoms)
        if found := [parser.curves[atom] for atom in atoms if atom in parser.curves]:
            special, inner = found[0]
            if len(atoms) > 1:
                raise _misused(special.kind, term_name(atoms))
            if specials.setdefault((special.kind, inner), special) is not special:
                raise ValueError(f"formula has {special.kind}({special.term}) twice. Keep one.")
            atoms = (inner,)
        terms += [atoms] if atoms else []  # the baseline is the intercept
    terms = list(_distinct(terms).values())
    terms.sort(key=lambda atoms: sum(atom.kind != "number" for atom in atoms))
    return terms, list(specials.values())


class _Parser:
    """Recursive descent, with a method for each level of precedence."""

    def __init__(self, text: str, names: Names, skipped: tuple[Any, ...]) -> None:
        self.text, self.names, self.skipped = text, names, skipped
        self.curves: dict[Atom, tuple[Special, Atom]] = {}
        tokens, self._n_products = list(self._scan()), 0
        if "|" in tokens or "~" in tokens[1:]:
            raise ValueError(
                f"formula must list only the covariates, with no outcome and no '|', but is "
                f"{text[:200]!r}. Give the outcome as y, and a random intercept as frailty."
            )
        self._tokens = iter(tokens)
        self._next = next(self._tokens, "")

    def formula(self) -> Products:
        self._take("~")
        terms = self._sum(0) if self._next else {}
        if self._next:
            raise self._unreadable(self._next)
        return terms

    def _sum(self, depth: int) -> Products:
        if depth > MAX_DEPTH:
            raise ValueError(f"formula is too large: it is nested more than {MAX_DEPTH} deep.")
        terms: Products = {}
        while True:
            adds = True
            while sign := self._take("+", "-"):
                adds ^= sign == "-"
            for key, atoms in self._crossing(depth).items():
                if adds:
                    terms.setdefault(key, atoms)
                else:
                    _check_not_number(atoms)
                    terms.pop(key, None)
            if self._next not in ("+", "-"):
                return terms

    def _crossing(self, depth: int) -> Products:
        left = self._interaction(depth)
        while symbol := self._take("*", "/", "%in%"):
            right = self._interaction(depth)
            if symbol == "*":
                _check_differ(left, right)
                parts = left, right, self._multiply(left, right)
            else:
                for atoms in (*left.values(), *right.values()):
                    _check_not_number(atoms)
                outer, inner = (left, right) if symbol == "/" else (right, left)
                parts = outer, self._multiply(_distinct([chain(*outer.values())]), inner), {}
            left = _distinct(atoms for part in parts for atoms in part.values())
        return left

    def _interaction(self, depth: int) -> Products:
        left = self._power(depth)
        while self._take(":"):
            _check_differ(left, right := self._power(depth))
            left = self._multiply(left, right)
        return left

    def _power(self, depth: int) -> Products:
        terms = base = self._operand(depth)
        if self._take("**", "^"):
            if not re.fullmatch("0*[1-9][0-9]{0,17}", exponent := self._advance()):
                raise self._unreadable(exponent)
            if int(exponent) > 1:
                _check_differ(base, base, exponent)
            for _ in range(min(int(exponent) - 1, len(base))):
                terms = self._multiply(terms, base)
        return terms

    def _operand(self, depth: int) -> Products:
        match token := self._advance():
            case "(":
                terms = self._sum(depth + 1)
                if not self._take(")"):
                    raise self._unreadable(self._next)
                return terms
            case ".":
                columns = [name for name in self.names.columns if name not in self.skipped]
                self._spend(len(columns))
                return _distinct([Atom("column", name)] for name in columns)
            case "0" | "1":
                return _distinct([[]] * int(token))
        if _NUMBER.fullmatch(token):
            atom = Atom("number", token)
        elif len(token) > 1 and token[-1] in ")]}":
            atom = self._expression(token[1:-1] if token[0] == "{" else token)
        elif re.fullmatch(r"`[^`]*`|[\w.]+", token):
            atom = Atom("column", self.names.find(token.strip("`")))
        else:
            raise self._unreadable(token)
        return _distinct([[atom]])

    def _expression(self, code: str) -> Atom:
        with refusing(code):
            atom = Atom("expression", ast.unparse(tree := self.names.parse(code)))
        match tree:
            case ast.Call(ast.Name("s" | "tv" as kind), arguments, options):
                if atom not in self.curves:
                    inner = self._inside(kind, atom, arguments)
                    self.curves[atom] = _special(kind, term_name((inner,)), options), inner
        return atom

    def _inside(self, kind: str, curve: Atom, arguments: list[ast.expr]) -> Atom:
        match arguments:
            case [ast.Name(name)]:
                return Atom("column", self.names.find(name.strip("`")))
            case [ast.Call(function) as call] if ast.unparse(function) not in _DEFAULT_BASIS:
                return Atom("expression", ast.unparse(call))
        raise _misused(kind, curve.text)

    def _multiply(self, left: Products, right: Products) -> Products:
        self._spend(len(left) * len(right) * (1 + max(map(len, left), default=0) // 4))
        return _distinct(a + b for a, b in product(left.values(), right.values()))

    def _spend(self, n_products: int) -> None:
        self._n_products += n_products
        if self._n_products > MAX_PRODUCTS:
            raise ValueError(
                f"formula is too large: it multiplies out to more than {MAX_PRODUCTS:,} products."
            )

    def _scan(self) -> Iterator[str]:
        """A call and a pair of braces are one token each."""
        text, end = self.text.rstrip(), 0
        while match := _TOKEN.match(text, end):
            token, (start, end) = match[1], match.span(1)
            is_name = token[-1] == "`" or re.match(r"\w", token) is not None
            while token == "{" or (is_name and text[end : end + 1] in ("(", "[")):
                end = self._closing(end - (token == "{"))
                token = text[start:end]
                if method := is_name and re.compile(r"\.\w+(?=\()").match(text, end):
                    end = method.end()
            yield token

    def _closing(self, start: int) -> int:
        depth = 0
        for match in _BRACKET.finditer(self.text, start):
            depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
            if not depth:
                return match.end()
        raise self._unreadable("")

    def _advance(self) -> str:
        token, self._next = self._next, next(self._tokens, "")
        return token

    def _take(self, *symbols: str) -> str:
        return self._advance() if self._next in symbols else ""

    def _unreadable(self, token: str) -> ValueError:
        reason = f"{token[:50]!r} is out of place" if token else "it ends too soon"
        return ValueError(
            f"formula {self.text[:200]!r} cannot be read: {reason}. Put a name with spaces or "
            "signs in backticks, as in `age (years)`, and arithmetic in I(), as in I(a * b)."
        )


def _distinct(terms: Iterable[Iterable[Atom]]) -> Products:
    found: Products = {}
    for atoms in map(dict.fromkeys, terms):
        found.setdefault(frozenset(atoms), tuple(atoms))
    return found


def _check_not_number(atoms: Product) -> None:
    if atoms and all(atom.kind == "number" for atom in atoms):
        raise ValueError(
            f"formula has the number {atoms[0].text} as a term. Write arithmetic as in "
            "I(x / 10), and put a column that is named by a number in backticks."
        )


def _check_differ(left: Products, right: Products, exponent: str = "2") -> None:
    """A term crossed with itself is only that term, which nobody means."""
    if left.keys() == right.keys() and [len(atoms) for atoms in left] == [1]:
        name = term_name(*left.values())
        raise ValueError(
            f"formula crosses {name} with itself, which gives only {name}. For its power, write "
            f"I({name}**{exponent})."
        )


def _misused(kind: str, shown: str) -> ValueError:
    return ValueError(
        f"formula has {shown}, but {kind}() takes one plain term and stands alone, as in "
        f"{kind}(age) or {kind}(age, df=3)."
    )


def _special(kind: str, term: Any, keywords: list[ast.keyword]) -> Special:
    options: dict[str, Any] = {"n_basis": _DEFAULT_BASIS[kind], "df": None, "penalty": None}
    for keyword in keywords:
        name, value = keyword.arg, ast.unparse(keyword.value)
        if name not in options or not re.fullmatch(r"-?\d{1,30}(\.\d*)?(e[-+]?\d+)?", value):
            raise ValueError(f"{kind}() takes numbers for {listed(options)}, not {name}={value}.")
        options[name] = int(value) if value.isdigit() else float(value)
    check_count(f"n_basis in {kind}({term})", options["n_basis"], 4, MAX_BASIS)
    for name, low in (("df", 1), ("penalty", 0)):
        if options[name] is not None:
            check_number(f"{name} in {kind}({term})", options[name], low)
    if options["df"] is not None and options["penalty"] is not None:
        raise ValueError(f"{kind}({term}) takes penalty or df, not both: each sets the other.")
    return Special(kind, term, **options)
