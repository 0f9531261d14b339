"""The calls in a formula that learn from the data, as a saved model repeats them."""

from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, C

from dsurv.data.checks import check_count
from dsurv.terms.columns import with_levels

MAX_DF = 500
MAX_DEGREE = 30

_BOUNDS = ["lower_bound", "upper_bound"]
_CUBIC = ["df", "knots", *_BOUNDS, "constraints", "cyclic", "extrapolation"]
# The arguments after the column, in order.
OPTIONS = {
    "C": ["contrasts", "levels", "spans_intercept"],
    "bs": ["df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"],
    "cc": _CUBIC,
    "center": [],
    "cr": _CUBIC,
    "cs": _CUBIC,
    "poly": ["degree", "raw"],
    "scale": ["center", "scale", "ddof"],
    "standardize": ["center", "rescale", "ddof"],
}
SINGLE_COLUMN = ("center", "scale", "standardize")


class Transform:
    """`learned` holds what it took from the training data, under the names that a file uses."""

    def __init__(self, name: str, arguments: list[Any], options: dict[str, Any]) -> None:
        self.name, self.options = name, dict(zip(OPTIONS[name], arguments, strict=False)) | options
        self.learned: dict[str, Any] = {}
        if len(arguments) > len(OPTIONS[name]) or set(options) - set(OPTIONS[name]):
            raise ValueError(f"{name}() has an argument that it does not take")
        for option, most in (("df", MAX_DF), ("degree", MAX_DEGREE)):
            if self.options.get(option) is not None:
                check_count(f"{option} in {name}()", self.options[option], 0, most)
        if np.size(self.options.get("knots", 0)) > MAX_DF:
            raise ValueError(f"{name}() has more than {MAX_DF} knots")

    def take(self, state: dict[str, Any]) -> None:
        """Fill `learned` from formulaic's state."""
        if self.name == "C":
            self.learned = {"levels": state["levels"]}
        elif self.name in SINGLE_COLUMN:
            self.learned = {
                key: None if state[key] is None else float(state[key])
                for key in ("center", "scale")
            }
        elif self.name == "poly":
            self.learned = {
                ours: np.array([own for _, own in sorted(state.get(theirs, {}).items())], float)
                for ours, theirs in (("shifts", "alpha"), ("squared_norms", "norms2"))
            }
        else:
            constraints = state.get("constraints")
            self.learned = {
                "knots": np.array(state["knots"], float),
                "constraints": None if constraints is None else np.array(constraints, float),
            }

    @property
    def width(self) -> int:
        """No fewer than the columns that it gives."""
        if self.name == "C":
            contrasts = self.options.get("contrasts")
            matrix: Any = getattr(contrasts, "contrasts", contrasts)
            given = len(matrix) if isinstance(matrix, dict) else (1, *np.shape(matrix))[-1]
            return max(len(self.learned["levels"]), given)
        if self.name == "poly":
            return self.options.get("degree", 1)
        return len(self.learned.get("knots", [0]))

    def __call__(self, column: Any) -> Any:
        learned = self.learned
        if self.name == "C":
            factor = with_levels("it", column, learned["levels"])
            return C(pd.Series(factor), **self.options | {"levels": list(learned["levels"])})
        values = np.asarray(column)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{self.name}() needs numbers")
        if self.name in SINGLE_COLUMN:
            centred = values if learned["center"] is None else values - learned["center"]
            return centred if learned["scale"] is None else centred / learned["scale"]
        if self.name == "poly":
            state = {"alpha": learned["shifts"], "norms2": learned["squared_norms"]}
        else:
            knots = learned["knots"].tolist()
            state = learned | {"knots": knots, "lower_bound": knots[0], "upper_bound": knots[-1]}
        return TRANSFORMS[self.name](values, **self.options, _state=state)
