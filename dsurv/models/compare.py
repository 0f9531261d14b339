"""Several fitted models side by side."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def coefficient_table(models: Mapping[Any, Any], column: str = "estimate") -> pd.DataFrame:
    """A column for each of the named `models`, and a row for each coefficient that any has.

    `column` is taken from their summaries. A coefficient that a model dropped is 0, and one that
    it never had, or a column that its summary lacks, is NaN.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict of fitted models, as in {'lasso': lasso}.")
    summaries = {name: model.summary() for name, model in models.items()}
    if len({summary.index.nlevels for summary in summaries.values()}) > 1:
        raise ValueError("Models with and without causes cannot share a table. Make one for each.")
    if not any(column in summary for summary in summaries.values()):
        raise ValueError(f"No model's summary has the column {column!r}.")
    columns = {
        name: summary.reindex(columns=[column])[column] for name, summary in summaries.items()
    }
    return pd.concat(columns, axis=1, sort=False)
