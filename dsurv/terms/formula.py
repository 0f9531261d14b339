"""Terms as a matrix. One `Formula` serves the fit, its predictions, and a model that is loaded."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from dsurv._core.common.arrays import Floats, Rows
from dsurv.data.checks import listed
from dsurv.terms.columns import MAX_LEVELS, Column, check_coded_size
from dsurv.terms.expressions import Expression
from dsurv.terms.factors import Factor
from dsurv.terms.notation import Atom, Product, term_name
from dsurv.terms.syntax import Names, refusing
from dsurv.terms.transforms import Expansion, Numbers, Transform

MAX_COLUMNS = 200_000
MAX_CROSSED_FACTORS = 8  # every subset of a term's factors is weighed against the others
_SPARSE_SHARE = 0.15  # of entries that are not zero: below it, a sparse matrix fits sooner
_SPARSE_SIZE = 100_000

type Block = dict[int, bool]  # parts whose columns are multiplied, and whether each has them all


class Term(NamedTuple):
    name: Any
    column_names: list[Any]


class Part:
    """An `Atom`, ready to give its columns. `is_typed` asks for the rules of format 1."""

    def __init__(self, atom: Atom, names: Names, is_typed: bool = False) -> None:
        self.kind, self.text = atom
        self.expansion: Expansion = Numbers()
        self.transforms: list[Transform] = []
        self.comparisons: list[tuple[Any, list[Any] | None]] = []
        self.columns = [self.text] if self.kind == "column" else []
        self._is_typed, self._expression = is_typed, None
        if self.kind == "expression":
            with refusing(self.text):
                expression = self._expression = Expression(self.text, names, is_typed=is_typed)
            self.columns, self.transforms = list(expression.columns), expression.transforms
            self.comparisons = expression.comparisons
            self._expand_by(expression.expansion or self.expansion)

    def check_comparisons(self, columns: dict[Any, Column]) -> None:
        """A misspelt level would give a column of zeros, and no file keeps a factor's order."""
        for name, values in self.comparisons:
            if not isinstance(factor := columns[name], pd.Categorical):
                continue
            with refusing(self.text):
                levels = listed(factor.categories, 10)
                if values is None:
                    raise ValueError(f"{name} is a factor. List some of {levels} in .isin([...])")
                if unknown := [value for value in values if value not in factor.categories]:
                    raise ValueError(f"{unknown[0]!r} is not among the levels of {name}, {levels}")

    def use_levels(self, levels: dict[Any, pd.Index]) -> None:
        """Those of X's own factors."""
        if self.kind == "column" and self.text in levels:
            self._expand_by(Factor())
            self.expansion.learned = {"levels": levels[self.text]}

    def learn(self, columns: dict[Any, Column], weight: Floats) -> None:
        if self._expression is not None:
            with refusing(self.text):
                self.expansion.learn(self._expression.evaluate(columns, weight), weight)

    def suffixes(self, full: bool) -> list[str]:
        with refusing(str(self.text)):
            return self.expansion.suffixes(full)

    def expand(self, columns: dict[Any, Column], full: bool, *, is_sparse: bool = False) -> Any:
        expand = self.expansion.expand
        if is_sparse and isinstance(self.expansion, Factor):
            expand = self.expansion.indicators
        if self._expression is None:
            return expand(columns[self.text], full)
        with refusing(self.text):
            return expand(self._expression.evaluate(columns), full)

    def _expand_by(self, expansion: Expansion) -> None:
        self.expansion, expansion.is_typed = expansion, self._is_typed


class Formula:
    """Each of `products` is a term: its places among the `parts`. `settle` comes before the rest.

    The baseline is the intercept, so a factor loses a level wherever the terms before span it.
    """

    def __init__(self, parts: list[Part], products: list[list[int]], is_typed: bool) -> None:
        self.parts, self.products, self.is_typed = parts, products, is_typed
        self.widths: list[int] = []  # of each term
        self._blocks: list[list[Block]] = []
        self._suffixes: dict[tuple[int, bool], list[str]] = {}

    @classmethod
    def of(cls, terms: list[Product], names: Names) -> Self:
        places = {
            atom: k for k, atom in enumerate(dict.fromkeys(a for atoms in terms for a in atoms))
        }
        products = [[places[atom] for atom in atoms] for atoms in terms]
        return cls([Part(atom, names) for atom in places], products, False)

    @classmethod
    def of_columns(cls, columns: list[Any]) -> Self:
        return cls.of([(Atom("column", name),) for name in columns], Names([]))

    @property
    def inputs(self) -> list[Any]:
        """The columns of X that it reads, in the order of its terms."""
        return list(dict.fromkeys(name for part in self.parts for name in part.columns))

    @property
    def declared(self) -> set[Any]:
        """Those of them that are inside C()."""
        factors = (part for part in self.parts if part.kind == "expression")
        return {
            name for part in factors if isinstance(part.expansion, Factor) for name in part.columns
        }

    def settle(
        self,
        levels: dict[Any, pd.Index],
        most_columns: int,
        data: tuple[dict[Any, Column], Floats] | None = None,
    ) -> None:
        """Learn from any `data`, its columns and weights; and fix which columns there are."""
        entries = width = 0
        for place, part in enumerate(self.parts):
            part.use_levels(levels)
            with np.errstate(all="ignore"):
                if data is not None:
                    part.learn(*data)
                entries += part.expansion.n_entries if isinstance(part.expansion, Factor) else 0
                if entries > MAX_LEVELS**2:
                    raise ValueError("formula is too large: its contrasts have too many levels.")
                for full in {True, not part.expansion.spans_intercept}:
                    self._suffixes[place, full] = part.suffixes(full)
            width += (len(self._suffixes[place, True]) - 1) * (part.kind == "expression")
            check_width(width, max(most_columns, MAX_COLUMNS))
        self._blocks = list(self._full_rank_blocks())
        self.widths = [sum(map(self._width, blocks)) for blocks in self._blocks]
        check_width(sum(self.widths), most_columns)

    def terms(self) -> list[Term]:
        return [
            Term(
                term_name(tuple(Atom(self.parts[k].kind, self.parts[k].text) for k in places)),
                [name for block in blocks for name in self._names(block)],
            )
            for places, blocks in zip(self.products, self._blocks, strict=True)
        ]

    def matrix(self, columns: dict[Any, Column], n: int) -> Floats:
        matrix, end = np.empty((sum(self.widths), n)), 0
        with np.errstate(all="ignore"):  # what is not finite is reported by name later
            for places, blocks in zip(self.products, self._blocks, strict=True):
                for block in blocks:
                    if self._width(block):
                        values = self._multiply(block, columns)
                        rows = matrix[end : (end := end + len(values))]
                        np.multiply(values, self._scale(places, block), out=rows)
        return matrix.T

    def leanest_matrix(self, columns: dict[Any, Column], n: int) -> Rows:
        """Sparse where most of it would be the zeros of factors with many levels."""
        width = sum(self.widths)
        if n * width < _SPARSE_SIZE:
            return self.matrix(columns, n)
        blocks = [
            (block, self._scale(places, block))
            for places, blocks in zip(self.products, self._blocks, strict=True)
            for block in blocks
            if self._width(block)
        ]
        filled = sum(1 if self._is_factor(block) else self._width(block) for block, _ in blocks)
        if filled > _SPARSE_SHARE * width:
            return self.matrix(columns, n)
        with np.errstate(all="ignore"):
            parts = [self._sparse(block, columns) * scale for block, scale in blocks]
        return csr_array(hstack(parts, format="csr"))

    def _is_factor(self, block: Block) -> bool:
        first, *others = (self.parts[k].expansion for k in block)
        return not others and isinstance(first, Factor) and first.has_indicators

    def _sparse(self, block: Block, columns: dict[Any, Column]) -> Any:
        if not self._is_factor(block):
            return csr_array(self._multiply(block, columns).T, dtype=np.float64)
        ((k, full),) = block.items()
        return self.parts[k].expand(columns, full, is_sparse=True)

    def _width(self, block: Block) -> int:
        return prod(len(self._suffixes[pair]) for pair in block.items())

    def _multiply(self, block: Block, columns: dict[Any, Column]) -> NDArray[Any]:
        """(columns, rows), in which the first part's columns change fastest."""
        values, *others = (self.parts[k].expand(columns, full) for k, full in block.items())
        for other in others:
            shape = len(other) * len(values), values.shape[1]
            values = np.multiply(other[:, None], values, dtype=np.float64).reshape(shape)
        return values

    def _scale(self, places: list[int], block: Block) -> float:
        """A term's number, as in 2:x. Format 1 squared it for each factor in full."""
        scale = prod(
            (float(part.text) for k in places if (part := self.parts[k]).kind == "number"),
            start=1.0,
        )
        for k, full in block.items() if self.is_typed else []:
            scale *= scale if full and self.parts[k].expansion.spans_intercept else 1.0
        return scale

    def _names(self, block: Block) -> list[Any]:
        labelled = [
            [
                f"{self.parts[k].text}{end}" if end else self.parts[k].text
                for end in self._suffixes[k, full]
            ]
            for k, full in block.items()
        ]
        if len(labelled) == 1:
            return labelled[0]
        return [":".join(map(str, names[::-1])) for names in product(*labelled[::-1])]

    def _full_rank_blocks(self) -> Iterator[list[Block]]:
        """A term is the sum of a block for each subset of its factors, less those already had."""
        spanned, work = {frozenset[int]()}, 0
        for places in self.products:
            used = [k for k in places if self.parts[k].kind != "number"]
            factors = [k for k in used if self.parts[k].expansion.spans_intercept]
            work += 3 ** len(factors) * (len(factors) > 1)
            if len(factors) > MAX_CROSSED_FACTORS or work > 5 * MAX_COLUMNS:
                raise ValueError(
                    f"formula is too large: it crosses too many factors, or more than "
                    f"{MAX_CROSSED_FACTORS} in one term. Code the columns in X instead."
                )
            blocks = []
            for kept in product([True, False], repeat=len(factors)):
                dropped = {k for k, is_kept in zip(factors, kept, strict=True) if not is_kept}
                block = {k: k not in factors for k in used if k not in dropped}
                if frozenset(block) not in spanned:
                    spanned.add(frozenset(block))
                    blocks.append(block)
            yield _merged(blocks)


def code_factors(columns: dict[Any, Column], n: int) -> tuple[Floats, list[Any]]:
    """The matrix with a 0/1 column for each category of a factor but its first, and its names."""
    formula = Formula.of_columns(list(columns))
    levels = {
        k: column.categories for k, column in columns.items() if isinstance(column, pd.Categorical)
    }
    formula.settle(levels, max(MAX_COLUMNS, len(columns)))
    check_coded_size(n, sum(formula.widths))
    names = [name for term in formula.terms() for name in term.column_names]
    return formula.matrix(columns, n), names


def check_width(width: int, most_columns: int) -> None:
    if width > most_columns:
        raise ValueError(
            f"X would have {width:,} columns or more once it is coded, past the limit of "
            f"{most_columns:,} for this model. Merge levels, or drop terms."
        )


def _merged(blocks: list[Block]) -> list[Block]:
    """A block and its product with a factor's contrasts become its product with all the levels."""
    done: list[Block] = []
    waiting = sorted(blocks, key=len)
    while waiting:
        block = waiting.pop(0)
        for smaller in done:
            if len(smaller) + 1 == len(block) and smaller.items() < block.items():
                ((factor, full),) = block.items() - smaller.items()
                if not full:
                    done.remove(smaller)
                    block = block | {factor: True}
                    waiting.insert(0, block)
                    break
        else:
            done.append(block)
    return done
