"""Describes scenarios and methods as plain values, which are the same on every Python.

Code is known only by its name. Whether it has changed shows in its results: see `verification`.
"""

import hashlib
import inspect
import json
import numbers
import re
import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date
from functools import partial
from logging import Logger
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

_LONG = 200  # items; more are stored as a digest
_FITTED = ("coef_", "baseline_")


def digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def scenario_id(arguments: Mapping[str, Any]) -> str:
    return f"s{digest(describe(arguments))}"


def label(value: Any) -> Any:
    """What stands for a scenario's value in the results."""
    plain = describe(value)
    if isinstance(plain, dict) and inspect.isfunction(value):
        return f"{plain['function']}() {plain.get('holds', '')[:8]}".strip()
    if isinstance(plain, list | dict):
        text = str(plain)
        return text if len(text) <= 60 else f"{type(value).__name__} {digest(plain)[:8]}"
    return plain


def is_opaque(shown: Any) -> bool:
    """Whether a label may stand for code or an object, and not spell its value."""
    return isinstance(shown, str) and bool(re.search(r"\(\)|\{'| [0-9a-f]{8}$", shown))


def outline(plain: Any) -> Any:
    """A description without what only results can judge: what code holds, and fitted values.

    Format 1 also had digests of the code itself.
    """
    if isinstance(plain, dict):
        if "function" in plain:
            return plain["function"]
        fitted = _FITTED if "use" in plain else ()
        return {key: outline(item) for key, item in plain.items() if key not in fitted}
    if isinstance(plain, list):
        return list(map(outline, plain))
    return re.sub(r"^(\w+\.\w+) [0-9a-f]{16}$", r"\1", plain) if isinstance(plain, str) else plain


def is_ours(named: Any) -> bool:
    return str(named.__module__).startswith("dsurv.")


def describe(value: Any, holders: tuple[int, ...] = ()) -> Any:
    """JSON values that change when `value` does. Seeds come from them, so they are a format."""
    if id(value) in holders or len(holders) > 40:  # an object that holds itself
        return "..."
    inner = partial(describe, holders=(*holders, id(value)))
    if value is None or isinstance(value, str | bool | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):  # 100, 100.0 and NumPy's are one number
        if not np.isfinite(number := float(value)):
            return repr(number)
        return int(number) if number.is_integer() else number
    if isinstance(value, PurePath | date | Logger):  # a logger leads to all the process's others
        return value.name if isinstance(value, Logger) else str(value)
    if isinstance(value, np.random.Generator):
        return inner(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return inner(value.get_state())
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if hasattr(value, "columns") and hasattr(value, "dtypes") and not isinstance(value, type):
        return {"table": digest([[str(name), _column(value[name])] for name in value.columns])}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return inner(value.item())
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series | pd.Index):
        if len(value) <= _LONG:
            return [inner(item) for item in value]
        is_typed = getattr(value, "dtype", "O") != "O"
        return {"list": _column(value) if is_typed else digest(list(map(inner, value)))}
    if isinstance(value, set | frozenset):
        return sorted(map(digest, map(inner, value)))
    if isinstance(value, partial):
        parts = {"call": value.func, "arguments": value.args, "options": value.keywords}
        return {name: inner(part) for name, part in parts.items()}
    return _describe_object(value, inner)


def _column(values: Any) -> str:
    array = np.asarray(values)
    if array.dtype.names:
        return digest({name: _column(array[name]) for name in array.dtype.names})
    if array.dtype.kind in "biuf":
        return hashlib.sha256(np.ascontiguousarray(array, "<f8").tobytes()).hexdigest()[:16]
    levels = getattr(values.dtype, "categories", [])
    return digest(
        [list(map(str, levels)) if isinstance(levels, pd.Index) else [], array.astype(str).tolist()]
    )


def _describe_object(value: Any, inner: Any) -> Any:
    if inspect.ismethod(value):
        return {"method": value.__name__, "of": inner(value.__self__)}
    if inspect.isfunction(value) and not is_ours(value):
        held = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that is not assigned yet
                held.append(cell.cell_contents)
        parts = value.__defaults__, value.__kwdefaults__, held
        holds = {"holds": digest(inner(parts))} if any(parts) else {}
        return {"function": value.__name__, **holds}
    if hasattr(value, "__name__"):
        return _name(value)
    return {"use": inner(type(value)), **inner(_settings(value, inner))}


def _settings(value: Any, inner: Any) -> dict[str, Any]:
    if hasattr(value, "get_params"):  # only what was set, so a later release may add parameters
        declared = inspect.signature(type(value)).parameters
        changed = {
            name: given
            for name, given in value.get_params(deep=False).items()
            if name not in declared or inner(given) != inner(declared[name].default)
        }
        fitted = [name for name in _FITTED if hasattr(value, name)]
        return changed | {name: getattr(value, name) for name in fitted}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if _is_users(type(value)):
        state: Any = object.__getstate__(value)  # a pair, if the class has slots
        return {**(part or {}) for part in (state if isinstance(state, tuple) else [state])}
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
    if public or is_ours(type(value)):
        return public
    return {"text": re.sub(r" at 0x\w+", "", repr(value))}


def _is_users(kind: type) -> bool:
    """Whether the class comes from a script, a notebook or a module that is not installed."""
    if is_ours(kind) or kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = PurePath(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return not any(map(file.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _name(named: Any) -> str:
    """With the package but not the module, which is free to move."""
    package = str(getattr(named, "__module__", "")).partition(".")[0]
    return f"{package}.{named.__name__}"
