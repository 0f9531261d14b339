"""Columns on which a ridge does not depend on how the terms were coded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats

_DEPENDENT = 1e-7  # a column that keeps less of its length than this adds nothing


class Span(NamedTuple):
    """A term's adjacent columns, and the factors that it multiplies."""

    width: int
    factors: frozenset[object]


def term_basis(X: Floats, weight: Floats, spans: Sequence[Span]) -> Floats:
    """A triangular T for which each term's columns of X @ T are uncorrelated, with variance one.

    The ridge is then the variance of the term's effect, whatever its coding. Another reference
    level also moves a part of an interaction into its main effects, so those are taken out first.
    A column that adds nothing gets a row and a column of zeros.
    """
    weight = weight / weight.sum()
    shifted = X - X[0]  # a constant column becomes exactly zero
    # The triangle has the columns' inner products, in no more rows than there are columns.
    columns = np.linalg.qr((shifted - weight @ shifted) * np.sqrt(weight)[:, None], mode="r")
    basis, ends = np.zeros((X.shape[1], X.shape[1])), np.cumsum([span.width for span in spans])
    places = [range(end - span.width, end) for span, end in zip(spans, ends, strict=True)]
    for number, margins in enumerate(_margins([span.factors for span in spans])):
        chosen = [j for term in (*margins, number) for j in places[term]]
        combinations = _orthonormal(columns[:, chosen])
        basis[np.ix_(chosen, places[number])] = combinations[:, len(chosen) - len(places[number]) :]
    return basis


def _margins(terms: list[frozenset[object]]) -> list[list[int]]:
    """For each term, the earlier ones that hold the effect of some of its factors."""
    present = set(terms)
    return [
        [
            number
            for number, other in enumerate(terms[:place] if len(term) > 1 else [])
            if (shared := other & term) and (shared == other or shared not in present)
        ]
        for place, term in enumerate(terms)
    ]


def _orthonormal(columns: Floats) -> Floats:
    """The combinations of `columns` that Gram and Schmidt's method makes."""
    done, combinations = np.zeros(columns.shape), np.eye(columns.shape[1])
    for j, column in enumerate(columns.T):
        rest = column
        for _ in range(2):  # the second pass removes what rounding left of the first
            overlap = rest @ done[:, :j]
            rest = rest - done[:, :j] @ overlap
            combinations[:, j] -= combinations[:, :j] @ overlap
        length = np.linalg.norm(rest)
        factor = 1 / length if length > _DEPENDENT * np.linalg.norm(column) else 0.0
        done[:, j] = rest * factor
        combinations[:, j] *= factor
    return combinations
