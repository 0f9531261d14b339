"""Describes scenarios and methods as plain values, so that equal ones are known as equal."""

import hashlib
import inspect
import json
import numbers
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

_LONG = 200  # items; more are stored as a digest


def digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def describe(value: Any, depth: int = 0) -> Any:
    """JSON values that change when `value` does. Seeds come from them, so they are a format."""
    if depth > 20:  # an object that holds itself
        return "..."
    inner = partial(describe, depth=depth + 1)
    if value is None or isinstance(value, str | bool | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, numbers.Real):  # 100, 100.0 and NumPy's are one number
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        return (
            repr(number)
            if not np.isfinite(float(number))
            else int(number)
            if number == int(number)
            else number
        )
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if hasattr(value, "columns") and hasattr(value, "dtypes"):
        return {"table": digest([[str(name), _column(value[name])] for name in value.columns])}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return inner(value.item())
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series | pd.Index):
        if len(value) <= _LONG:
            return [inner(item) for item in value]
        return {
            "list": _column(value)
            if getattr(value, "dtype", "O") != "O"
            else digest(list(map(inner, value)))
        }
    if isinstance(value, set | frozenset):
        return sorted(map(digest, map(inner, value)))
    if isinstance(value, partial):
        return {
            "call": inner(value.func),
            "arguments": inner(value.args),
            "options": inner(value.keywords),
        }
    return _describe_object(value, inner)


def _column(values: Any) -> str:
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return hashlib.sha256(np.ascontiguousarray(array, "<f8").tobytes()).hexdigest()[:16]
    levels = getattr(values.dtype, "categories", [])
    return digest(
        [list(map(str, levels)) if isinstance(levels, pd.Index) else [], array.astype(str).tolist()]
    )


def _describe_object(value: Any, inner: Any) -> Any:
    if isinstance(value, CodeType):
        return digest([value.co_code.hex(), value.co_names, inner(value.co_consts)])
    if inspect.ismethod(value):
        return {"method": value.__name__, "of": inner(value.__self__)}
    if inspect.isfunction(value) and not value.__module__.startswith("dsurv."):
        # What a closure holds counts only where it cannot change during a run.
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        fixed = [own for own in held if isinstance(own, str | numbers.Real | tuple | CodeType)]
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, fixed
        return {"function": value.__name__, "code": digest(inner(parts))}
    if hasattr(value, "__name__"):
        return _name(value)
    settings = {}
    if hasattr(value, "get_params"):  # only what was set, so a later release may add parameters
        defaults = {
            name: own.default for name, own in inspect.signature(type(value)).parameters.items()
        }
        given = value.get_params(deep=False)
        settings = {
            name: own
            for name, own in given.items()
            if name not in defaults or inner(own) != inner(defaults[name])
        }
        settings |= {
            name: getattr(value, name) for name in ("coef_", "baseline_") if hasattr(value, name)
        }
    elif is_dataclass(value):
        settings = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        settings = {
            name: own for name, own in getattr(value, "__dict__", {}).items() if name[0] != "_"
        }
    return {"use": _name(type(value)), **inner(settings)}


def _name(named: Any) -> str:
    """With the package but not the module, which is free to move."""
    package = str(getattr(named, "__module__", "")).partition(".")[0]
    return f"{package}.{named.__name__}"
