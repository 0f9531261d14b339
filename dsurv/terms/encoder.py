"""Learns how X becomes a matrix, and repeats that on new rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats, Rows
from dsurv.data.checks import check_length, listed
from dsurv.data.covariates import (
    Covariates,
    Groups,
    among_zeros,
    as_frame,
    check_magnitudes,
    column_names,
    dense,
    has_only_numbers,
    read_covariates,
)
from dsurv.data.leaks import check_outcome_is_absent
from dsurv.data.outcome import Outcome
from dsurv.data.spells import make_spells
from dsurv.spec.effects import PLAIN, Effects
from dsurv.terms.columns import (
    Column,
    check_coded_size,
    check_text_is_factor,
    label,
    levels_in_use,
    read_columns,
    with_levels,
)
from dsurv.terms.curves import Curves
from dsurv.terms.formula import MAX_COLUMNS, Formula, Term, check_width
from dsurv.terms.notation import Special, read_formula
from dsurv.terms.syntax import Names


class Encoder:
    """A factor becomes a 0/1 column for each level but its first.

    Attributes
    ----------
    inputs : the columns of X that are read, or None for an array
    levels : each factor's levels that have weight
    names : of the matrix's columns
    """

    def __init__(
        self,
        formula: str | None,
        skipped: list[Any],
        allows_curves: bool = True,
        most_columns: int = MAX_COLUMNS,
    ) -> None:
        self._most_columns = most_columns  # of those that it codes
        self._text, self._skipped, self._allows_curves = formula, skipped, allows_curves
        self.inputs: list[Any] | None = None
        self.levels: dict[Any, pd.Index] = {}
        self.names: list[Any] = []
        self.formula: Formula | None = None  # None where X is used as it is
        self.curves: Curves | None = None
        self._terms: list[Term] | None = None  # None where each column is its own

    @classmethod
    def from_parts(
        cls,
        inputs: list[Any] | None,
        levels: dict[Any, pd.Index],
        terms: list[Term],
        formula: Formula | None,
        curves: Curves | None,
    ) -> Self:
        """A fitted encoder. `terms` leaves out those that `curves` adds."""
        encoder = cls(None, [], curves is not None)
        encoder.inputs, encoder.levels = inputs, levels
        encoder.formula, encoder.curves = formula, curves
        encoder._set_terms(terms + (curves.terms if curves else []))
        return encoder

    @property
    def terms(self) -> list[Term]:
        return [Term(name, [name]) for name in self.names] if self._terms is None else self._terms

    @property
    def n_inputs(self) -> int:
        return len(self.names if self.inputs is None else self.inputs)

    @property
    def effects(self) -> Effects:
        return PLAIN if self.curves is None else self.curves.effects

    def fit(self, X: Any, outcome: Outcome, weight: Floats) -> Covariates:
        names = column_names(X := as_frame(X))
        if names is None and self._text is not None:
            raise TypeError("formula needs X as a DataFrame, whose columns it names.")
        if names is not None:
            self.inputs = [name for name in names if name not in self._skipped]
        if self.inputs is None or (
            self._text is None and names == self.inputs and has_only_numbers(X)
        ):
            covariates = read_covariates(X)
            self.names = names or [f"x{j}" for j in range(covariates.values.shape[1])]
            return covariates
        check_length("X", X, "y", len(weight))
        formula, specials = self._read_formula(names or [])
        self.inputs, used = formula.inputs, weight > 0
        n_subjects = len(weight) if outcome.subject is None else int(outcome.subject.max()) + 1
        columns, texts = read_columns(X, self.inputs)
        if columns:  # before they are coded, which would hide a reference level or bend a time
            inputs = np.column_stack(
                [getattr(column, "codes", column) for column in columns.values()]
            )
            check_outcome_is_absent(Covariates(inputs * 1.0, list(columns)), outcome, weight)
        for part in formula.parts:
            part.check_comparisons(columns)
        texts -= formula.declared
        for name, column in columns.items():
            if isinstance(column, pd.Categorical):
                if name in texts:
                    check_text_is_factor(name, column, n_subjects)
                self.levels[name] = levels_in_use(label(name), column, used)
            columns[name] = self._as_fitted(name, column if used.all() else column[used])
        formula.settle(self.levels, max(self._most_columns, len(columns)), (columns, weight[used]))
        self._set_terms(formula.terms())
        copies = {term.term: term.n_basis - 1 for term in specials if term.kind == "tv"}
        width = sum(len(term.column_names) * copies.get(term.name, 1) for term in self.terms)
        check_width(width, max(self._most_columns, len(columns)))
        check_coded_size(len(used), width)
        # Aalen's model, which allows no curves, works on dense rows.
        code = formula.leanest_matrix if self._allows_curves and not specials else formula.matrix
        values = code(columns, int(used.sum()))
        if not used.all():  # rows without weight shape nothing, and their values are never used
            values = among_zeros(values, used)
        check_magnitudes(values, self.names)
        self.formula = formula if self.levels or self._text is not None else None
        if specials:
            if not self._allows_curves:
                raise ValueError(
                    "formula has s() or tv(), which are for discrete-time models. Here every "
                    "effect varies with time already; for a curve, use bs(x, df=4)."
                )
            values = np.asarray(values, np.float64)
            self.curves = Curves.fit(specials, self.terms, values, make_spells(outcome, weight))
            self._set_terms(self.terms + self.curves.terms)
            values = self.curves.extend(values)
        return Covariates(values, self.names)

    def transform(self, X: Any) -> Rows:
        """Columns are matched by name where both have names, or else by position."""
        X = as_frame(X)
        names, width = column_names(X), self.n_inputs
        if names is not None and self.inputs is not None and names != self.inputs:
            present = set(names)
            if missing := [name for name in self.inputs if name not in present]:
                raise ValueError(f"X lacks the column {listed(missing)}, which the fit had.")
            if self.formula is None:
                X = X[self.inputs] if self.inputs else pd.DataFrame(index=range(len(X)))
        if self.formula is None:
            plain = read_covariates(X).values
            if plain.shape[1] != width:
                raise ValueError(
                    f"X has {plain.shape[1]} features, but the model is expecting {width} "
                    "features as input."
                )
            return plain
        if names is None:
            raise TypeError(f"X must be a DataFrame with the columns {listed(self.inputs or [])}.")
        check_coded_size(len(X), len(self.names))
        columns, _ = read_columns(X, self.inputs or [])
        columns = {name: self._as_fitted(name, column) for name, column in columns.items()}
        values = self.formula.leanest_matrix(columns, len(X))
        check_magnitudes(values, self.names)
        if self.curves is not None:
            values = self.curves.extend(np.asarray(dense(values), np.float64))
            check_magnitudes(values, self.names)  # a loaded curve may go on past its data
        return values

    def per_column(self, parameter: str, given: Any, default: Any) -> Any:
        """From a value for each term, in order or by name, to one for each column."""
        if given is None or (self._terms is None and not isinstance(given, Mapping | pd.Series)):
            return given
        names = [term.name for term in self.terms]
        if isinstance(given, pd.Series) and isinstance(given.index, pd.RangeIndex):
            given = list(given)
        if isinstance(given, Mapping | pd.Series):
            if unknown := set(given.keys()) - set(names):
                raise ValueError(
                    f"{parameter} names {listed(unknown)}, but the terms are {listed(names, 10)}."
                )
            given = [given.get(name, default(name)) for name in names]
        if not isinstance(given, Collection) or isinstance(given, str) or len(given) != len(names):
            raise ValueError(
                f"{parameter} must hold one value for each of the {len(names)} terms: "
                f"{listed(names, 10)}."
            )
        return [
            value for value, term in zip(given, self.terms, strict=True) for _ in term.column_names
        ]

    def groups(self, given: Any) -> Any:
        """A label for each of the matrix's columns. A term's columns share theirs."""
        if self.curves is not None and given is not None:
            raise ValueError("groups cannot be combined with s() or tv() in formula.")
        if given is not None or self._terms is None:
            return self.per_column("groups", given, lambda _: object())
        labels: list[Any] = [
            number for number, term in enumerate(self._terms) for _ in term.column_names
        ]
        if self.curves is not None:
            labels[len(labels) - len(self.curves.groups) :] = map(repr, self.curves.groups)
        return labels

    def group_names(self, groups: Groups) -> pd.Index:
        """A group's term, or its terms joined; the trend of a tv() term has its own name."""
        if self._terms is None and len(groups) == len(self.names):
            return pd.Index(self.names, tupleize_cols=False)
        owners = [
            f"{term.name}[trend]"
            if self.curves and term in self.curves.terms and name.endswith("[trend]")
            else term.name
            for term in self.terms
            for name in term.column_names
        ]
        members = (
            list(dict.fromkeys(owners[j] for j in groups.order[a:b]))
            for a, b in pairwise(groups.starts)
        )
        names = [owned[0] if len(owned) == 1 else " + ".join(map(str, owned)) for owned in members]
        return pd.Index(names, tupleize_cols=False)

    def _as_fitted(self, name: Any, column: Column) -> Column:
        if name in self.levels:
            return with_levels(label(name), column, self.levels[name])
        if isinstance(column, pd.Categorical):
            raise TypeError(
                f"{label(name)} held numbers in the fit, but row 0 holds {column[0]!r} as a "
                "level. Convert it to numbers."
            )
        return column

    def _set_terms(self, terms: list[Term]) -> None:
        self._terms, self.names = terms, [name for term in terms for name in term.column_names]
        if len(set(self.names)) < len(self.names):
            repeated = (name for name, count in Counter(self.names).items() if count > 1)
            raise ValueError(f"Two columns would be named {listed(repeated)}. Rename one in X.")

    def _read_formula(self, columns: list[Any]) -> tuple[Formula, list[Special]]:
        if self._text is None:
            return Formula.of_columns(self.inputs or []), []
        if not isinstance(self._text, str):
            raise TypeError(f"formula must be text, such as 'age + C(region)', not {self._text!r}.")
        terms, specials = read_formula(self._text, tuple(columns), tuple(self._skipped))
        formula = Formula.of(terms, Names(columns))
        if used := [name for name in formula.inputs if name in self._skipped]:
            raise ValueError(
                f"formula uses {used[0]!r}, which is the cluster or the frailty. To have it as a "
                "covariate too, copy it under another name."
            )
        return formula, specials
