"""The "covariates" section: how X becomes the columns that the coefficients belong to."""

from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Indices
from dsurv.data.covariates import MAX_MAGNITUDE
from dsurv.saving.fields import Fields
from dsurv.saving.values import read_value, write_value
from dsurv.spec.splines import PenalisedSpline
from dsurv.terms.columns import MAX_LEVELS
from dsurv.terms.curves import KINDS, Curves, CurveTerm
from dsurv.terms.encoder import Encoder
from dsurv.terms.factors import Factor
from dsurv.terms.formula import MAX_COLUMNS, Formula, Part, Term
from dsurv.terms.notation import MAX_BASIS, Atom, Special
from dsurv.terms.splines import MAX_DF
from dsurv.terms.syntax import Names
from dsurv.terms.transforms import MAX_DEGREE, Polynomial, Scaling, Transform

MAX_TIME_FUNCTIONS = 200

_TINY = 5e-324


def write_labels(labels: Any) -> Any:
    try:
        return write_value(labels)
    except TypeError as error:
        raise TypeError(
            f"Among the column names or levels, {error}. Convert them to text, and fit again."
        ) from None


def write_covariates(encoder: Encoder) -> dict[str, Any]:
    bases = encoder.curves.bases if encoder.curves else []
    terms, formula = encoder.terms[: len(encoder.terms) - len(bases)], None
    if (coded := encoder.formula) is not None:
        parts = [_write_part(part) for part in coded.parts]
        formula = {"parts": parts, "products": coded.products, "typed": coded.is_typed}
    return {
        "inputs": write_labels(encoder.inputs),
        "factors": [
            {"name": write_labels(name), "levels": write_labels(levels)}
            for name, levels in encoder.levels.items()
        ],
        "terms": write_labels([term.name for term in terms]),
        "columns": write_labels([term.column_names for term in terms]),
        "formula": formula,
        "curves": [_write_curve(basis) for basis in bases],
    }


def read_covariates(saved: Fields, periods: Indices | None) -> Encoder:
    """`periods` is None for a model that allows no curves."""
    inputs = read_value(saved.get("inputs", list | None))
    known = set(inputs or [])
    saved.require(len(known) == len(inputs or []), "inputs", "distinct")
    levels = {
        read_value(factor.get("name")): _read_levels(factor) for factor in saved.sections("factors")
    }
    saved.require(levels.keys() <= known, "factors", "among the inputs")
    names, columns = (read_value(saved.get(name, list)) for name in ("terms", "columns"))
    is_listed = len(names) == len(columns) and all(isinstance(term, list) for term in columns)
    saved.require(is_listed, "columns", "a list for each term")
    saved.require(len(set(names)) == len(names), "terms", "distinct")
    terms, widths = list(map(Term, names, columns, strict=True)), list(map(len, columns))
    formula, curves = None, None
    if (stored := saved.optional(saved.section, "formula")) is not None:
        saved.require(inputs is not None, "inputs", "named")
        formula = _read_formula(stored, widths, inputs, levels)
    else:
        is_plain = inputs in (None, names) and set(widths) <= {1} and not levels
        saved.require(is_plain, "terms", "those of the inputs")
    if bases := [_read_curve(curve) for curve in saved.sections("curves")]:
        saved.require(formula and periods is not None, "curves", "empty")
        assert periods is not None
        tv = [basis for basis in bases if basis.special.kind == "tv"]
        sizes = {(basis.special.n_basis, len(basis.spline.shape)) for basis in tv}
        saved.require(len(sizes) == len(dict(sizes)), "curves", "on shared functions of time")
        if sum(count + 1 for _, count in sizes) > MAX_TIME_FUNCTIONS:
            raise ValueError(
                f"its tv() terms have more than {MAX_TIME_FUNCTIONS} functions of time. Give them "
                "one n_basis, so that they share theirs."
            )
        distinct = {(basis.special.kind, basis.special.term) for basis in bases}
        is_valid = len(distinct) == len(bases) and {term for _, term in distinct} <= set(names)
        saved.require(is_valid, "curves", "distinct, and of the terms")
        with np.errstate(all="ignore"):
            curves = Curves(bases, terms, periods)
        largest = np.abs(curves.effects.loadings(len(periods))).max()
        saved.require(largest <= MAX_MAGNITUDE, "curves", "finite")
    return Encoder.from_parts(inputs, levels, terms, formula, curves)


def read_index(saved: Fields, name: str) -> pd.Index:
    index = read_value(saved.get(name))
    saved.require(isinstance(index, pd.Index), name, "an index")
    return index


def _read_levels(saved: Fields) -> pd.Index:
    levels = read_index(saved, "levels")
    is_valid = 0 < len(levels) <= MAX_LEVELS and levels.is_unique and not levels.hasnans
    saved.require(is_valid, "levels", f"from 1 to {MAX_LEVELS} distinct values")
    return levels


def _write_part(part: Part) -> dict[str, Any]:
    learned = [
        {key: write_labels(value) for key, value in t.learned.items()} for t in part.transforms
    ]
    return {"kind": part.kind, "text": write_labels(part.text), "learned": learned}


def _read_formula(
    saved: Fields, widths: list[int], inputs: list[Any], levels: dict[Any, pd.Index]
) -> Formula:
    parts, names, is_typed = [], Names(inputs), saved.get("typed", bool)
    known = set(inputs)
    for entry in saved.sections("parts"):
        kind, text = entry.get("kind", str), read_value(entry.get("text"))
        entry.require(kind in ("column", "number", "expression"), "kind", "a kind of part")
        entry.require(text in known if kind == "column" else isinstance(text, str), "text", "known")
        entry.require(kind != "number" or np.isfinite(float(text)), "text", "a number")
        parts.append(part := Part(Atom(kind, text), names, is_typed))
        learned = entry.sections("learned")
        entry.require(len(learned) == len(part.transforms), "learned", "one for each transform")
        for transform, state in zip(part.transforms, learned, strict=True):
            transform.learned = _read_learned(state, transform)
    products = saved.get("products", list)
    is_valid = len(products) == len(widths) and all(
        isinstance(term, list) and term and all(type(k) is int for k in term) for term in products
    )
    is_valid = is_valid and {k for term in products for k in term} == set(range(len(parts)))
    saved.require(is_valid, "products", "each term's places among the parts")
    formula = Formula(parts, products, is_typed)
    formula.settle(levels, max(MAX_COLUMNS, len(inputs)))
    saved.require(formula.widths == widths, "products", "as wide as the terms")
    return formula


def _read_learned(saved: Fields, transform: Transform) -> dict[str, Any]:
    if isinstance(transform, Factor):
        return {"levels": _read_levels(saved)}
    if isinstance(transform, Scaling):
        return {name: saved.optional(saved.number, name) for name in ("center", "scale")}
    if isinstance(transform, Polynomial):
        count = 0 if transform.is_raw else transform.degree
        return {
            "shifts": saved.numbers("shifts", (count,)),
            "squared_norms": saved.numbers("squared_norms", (count + bool(count),), _TINY),
        }
    knots = saved.numbers("knots", (None,))
    saved.require(2 <= len(knots) <= MAX_DF + 2 * MAX_DEGREE + 2, "knots", "those of a spline")
    constraints = saved.optional(saved.numbers, "constraints", (None, None))
    saved.require(
        constraints is None or max(constraints.shape) <= len(knots),
        "constraints",
        "no more than the knots",
    )
    return {"knots": knots, "constraints": constraints}


def _write_curve(basis: CurveTerm) -> dict[str, Any]:
    special, spline = basis.special, basis.spline
    return {
        "kind": special.kind,
        "term": write_labels(special.term),
        "df": special.df,
        "penalty": special.penalty,
        "low": spline.low,
        "high": basis.high,
        "width": spline.width,
        "mean": basis.mean,
        "sd": basis.sd if special.kind == "tv" else None,
        "spline_coefs": spline.coefs,
        "roughness": spline.shape,
        "beyond_data": "held" if basis.is_held else "line",
    }


def _read_curve(saved: Fields) -> CurveTerm:
    kind, coefs = saved.get("kind", str), saved.numbers("spline_coefs", (None, None))
    saved.require(kind in KINDS, "kind", "s or tv")
    size, count = coefs.shape
    saved.require(max(count, 4) <= size <= MAX_BASIS, "spline_coefs", f"4 to {MAX_BASIS} rows")
    df, penalty = (saved.optional(saved.number, name, 0) for name in ("df", "penalty"))
    low, width = saved.number("low"), saved.number("width", _TINY)
    beyond = saved.get("beyond_data", str)
    saved.require(beyond in ("held", "line"), "beyond_data", "held or line")
    return KINDS[kind](
        Special(kind, read_value(saved.get("term")), size, df, penalty),
        PenalisedSpline(low, width, coefs, saved.numbers("roughness", (count,))),
        saved.number("high", low),
        saved.number("mean"),
        saved.number("sd", _TINY) if kind == "tv" else 1.0,
        beyond == "held",
    )
