"""A few numbers that stand for a draw and a fit, by which a repeat is told from a change."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from dsurv._core.common.arrays import Floats
from dsurv.metrics.scoring import final_model
from dsurv.study.manifest import EVIDENCE
from dsurv.study.trial import OUTPUTS

TOLERANCE = 1e-6  # relative, which allows for another processor
DRAW, FIT, OUTCOME = "the draw", "the estimates", "whether it fails"

_LARGEST = 1e100

type Row = Mapping[str, Any]  # of the results


def _probe(count: int) -> Floats:
    """No pattern in the data follows these, so any change moves its product with them."""
    return np.sin(np.arange(1.0, count + 1) ** 2)


_PROBE = _probe(2**14)


def of_draw(draw: Any) -> str:
    return f"{_summary(draw.X)} {_summary(draw.y)}"


def of_fit(result: Any) -> str:
    """Of its coefficients, and of its other usual estimates. Either may be empty."""
    if isinstance(result, np.ndarray | list | tuple | pd.Series | pd.DataFrame):
        return f"{_summary(result)}/"
    if isinstance(result, Mapping):
        coef, *others = (result.get(name) for name in OUTPUTS)
    else:
        model = final_model(result)[0]
        coef, *others = (getattr(model, f"{name}_", None) for name in OUTPUTS)
    return f"{_summary(coef)}/{_summary(*others)}"


def _summary(*things: Any) -> str:
    """The length of their numbers, and a projection of those; or nothing, if there are none."""
    parts = [part for thing in things for part in _numbers(thing) if part.size]
    if not parts:
        return ""
    values = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
    if not (length := math.sqrt(np.vdot(values, values))) < _LARGEST:
        values = np.nan_to_num(values, posinf=1e3, neginf=-1e3).clip(-_LARGEST, _LARGEST)
        length = math.sqrt(values @ values)
    whole = len(values) - len(values) % len(_PROBE)
    blocks = values[:whole].reshape(-1, len(_PROBE)) @ _PROBE
    projection = values[whole:] @ _PROBE[: len(values) - whole] + blocks @ _probe(len(blocks))
    return f"{length:.9g} {projection:.9g}"


def _numbers(thing: Any) -> Iterator[Any]:
    if isinstance(thing, pd.DataFrame):
        for _, column in thing.items():
            is_number = column.dtype.kind in "biuf"
            yield column.to_numpy(float, na_value=np.nan) if is_number else column.factorize()[0]
    elif issparse(thing):
        yield from (thing.tocsr().data, thing.tocsr().indices)
    elif thing is not None:
        with suppress(TypeError, ValueError):  # not an array of any kind
            array = np.asarray(thing)
            for part in [array[name] for name in array.dtype.names or ()] or [array]:
                if part.dtype.kind in "biuf":
                    yield part


def parts(row: Row) -> list[str]:
    """Of the draw, and then of the fit. A failure, or a row from format 1, has an empty one."""
    return str(row[EVIDENCE]).split("/")


def agree(one: str, other: str) -> bool:
    these, those = (np.array(text.split(), float).reshape(-1, 2) for text in (one, other))
    return these.shape == those.shape and bool(
        (np.abs(these - those) <= TOLERANCE * these[:, :1]).all()
    )


def differences(
    stored: Row, repeated: Row, measures: Collection[str], sizes: Mapping[str, float]
) -> list[str]:
    """What differs between two runs of one fit: any of DRAW, OUTCOME, FIT and the `measures`.

    `sizes` are the measures' usual ones, as a value may be close to zero by chance.
    """
    pairs = zip((DRAW, FIT, FIT), parts(stored), parts(repeated), strict=False)
    found = [name for name, one, other in pairs if one and other and not agree(one, other)]
    if bool(stored["error"]) != bool(repeated["error"]):
        found.append(OUTCOME)
    for name in measures:
        one, other, slack = stored[name], repeated[name], TOLERANCE * sizes.get(name, 0.0)
        is_close = math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=slack)
        if not (is_close or (math.isnan(one) and math.isnan(other))):
            found.append(name)
    return found


def usual_sizes(table: pd.DataFrame, measures: Collection[str]) -> dict[str, float]:
    values: Floats = np.abs(table[list(measures)].to_numpy(float))
    medians = [np.median(own) if len(own := x[np.isfinite(x)]) else 0.0 for x in values.T]
    return dict(zip(measures, medians, strict=True))
