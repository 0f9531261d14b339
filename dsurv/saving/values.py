"""Parameters, names and levels: JSON's own values, or else {"type": ..., "value": ...}."""

import datetime as dt
import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict
from decimal import Decimal
from math import isfinite
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from sklearn import model_selection

from dsurv.data.checks import check_count
from dsurv.spec.baselines import PerPeriod, PSpline

_SPLITTERS = """
    GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut
    RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold
    StratifiedShuffleSplit TimeSeriesSplit
"""
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class _Type(NamedTuple):
    """`parts` gives simpler values, from which `build` makes it again."""

    kind: type
    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


def write_value(value: Any) -> Any:
    """Raises TypeError for what has no place in the format."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and isfinite(value):
        return value
    if type(value) is list:
        return [write_value(item) for item in value]
    if type(value) is np.ndarray and value.dtype.kind in "biufmM":
        return value
    for name, (kind, parts, _) in _TYPES.items():
        # A subclass may behave otherwise, unless it is only a container.
        if type(value) is kind or (kind in (Mapping, pd.Index) and isinstance(value, kind)):
            return {"type": name, "value": write_value(parts(value))}
    raise TypeError(f"a model file cannot hold a {type(value).__name__}")


def read_value(stored: Any) -> Any:
    if isinstance(stored, list):
        return [read_value(item) for item in stored]
    if isinstance(stored, np.ndarray) and not stored.size:
        return stored.ravel()  # an empty array may claim any number of rows
    if not isinstance(stored, dict):
        return stored
    if stored.keys() != {"type", "value"} or stored["type"] not in _TYPES:
        raise ValueError("it is damaged: a value is of no known type.")
    return _TYPES[stored["type"]].build(read_value(stored["value"]))


def _index_parts(index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step)
    is_numeric = isinstance(index.dtype, np.dtype) and index.dtype.kind != "O"
    return index.to_numpy() if is_numeric else index.tolist()


def _range(items: Any) -> range:
    """Stored in full, so that a few bytes cannot stand for any number of items."""
    start = items[0] if len(items) else 0
    step = items[1] - start if len(items) > 1 else 1
    return range(int(start), int(start) + int(step) * len(items), int(step))


def _timestamp_parts(moment: pd.Timestamp) -> list[Any]:
    zone = getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)
    return [moment.isoformat(), moment.unit, zone]


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    text, unit, zone = parts
    moment = pd.Timestamp(text).as_unit(unit)
    return moment if zone is None else moment.tz_convert(ZoneInfo(zone))


def _bit_generator(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError("its random_state is of no known kind. Use a whole number.")
    # NumPy would read wherever these point.
    check_count("A generator's position", state["state"].get("pos", 0), 0, 624)
    check_count("A generator's position", state.get("buffer_pos", 0), 0, 4)
    generator = getattr(np.random, state["bit_generator"])(0)
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


def _seed_sequence(state: dict[str, Any]) -> np.random.SeedSequence:
    check_count("A seed's pool_size", state["pool_size"], 4, 1024)
    return np.random.SeedSequence(**state)


def _splitter_arguments(splitter: Any) -> dict[str, Any]:
    known = getattr(splitter, "cvargs", {}) | vars(splitter)  # repeated splitters keep some apart
    return {name: known[name] for name in inspect.signature(type(splitter)).parameters}


def _by_keywords(kind: Any, arguments: Callable[[Any], dict[str, Any]]) -> _Type:
    return _Type(kind, arguments, lambda given: kind(**given))


def _by_iso_format(kind: Any) -> _Type:
    return _Type(kind, kind.isoformat, kind.fromisoformat)


_TYPES = {
    "float": _Type(float, str, float),
    "decimal": _Type(Decimal, str, Decimal),
    "bytes": _Type(bytes, bytes.hex, bytes.fromhex),
    "tuple": _Type(tuple, list, tuple),
    "range": _Type(range, lambda x: np.array(x, np.int64), _range),
    "dict": _Type(Mapping, lambda x: [list(pair) for pair in x.items()], dict),
    "array": _Type(np.ndarray, np.ndarray.tolist, lambda items: np.array(items, dtype=object)),
    "index": _Type(pd.Index, _index_parts, lambda items: pd.Index(items, tupleize_cols=False)),
    "series": _Type(
        pd.Series,
        lambda x: [x.tolist(), x.index, x.name],
        lambda parts: pd.Series(list(parts[0]), parts[1], name=parts[2]),
    ),
    "date": _by_iso_format(dt.date),
    "time": _by_iso_format(dt.time),
    "datetime": _by_iso_format(dt.datetime),
    "timestamp": _Type(pd.Timestamp, _timestamp_parts, _timestamp),
    "timedelta": _Type(
        pd.Timedelta,
        lambda x: [int(x.asm8.astype(np.int64)), x.unit],
        lambda parts: pd.Timedelta(np.timedelta64(*parts)),
    ),
    "period": _Type(
        pd.Period,
        lambda x: [x.ordinal, x.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
    "interval": _Type(
        pd.Interval, lambda x: [x.left, x.right, x.closed], lambda x: pd.Interval(*x)
    ),
    "PSpline": _by_keywords(PSpline, asdict),
    "PerPeriod": _by_keywords(PerPeriod, asdict),
    "Generator": _Type(
        np.random.Generator,
        lambda x: x.bit_generator.state,
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
    "RandomState": _Type(np.random.RandomState, lambda x: x.get_state(legacy=False), _random_state),
    "SeedSequence": _Type(np.random.SeedSequence, lambda x: x.state, _seed_sequence),
    **{
        name: _by_keywords(getattr(model_selection, name), _splitter_arguments)
        for name in _SPLITTERS.split()
    },
}
