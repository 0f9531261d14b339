"""The frailty in the "fit" section of the discrete-time models."""

from typing import Any

import pandas as pd

from dsurv._core.frailty import MAX_SD
from dsurv.models.hazard import HazardModel
from dsurv.models.saving.covariates import read_index, write_labels
from dsurv.models.saving.record import Record
from dsurv.models.saving.values import read_value

LARGEST_SD = MAX_SD * 1.001  # the fit limits the variance, whose root is rounded


def check_knows_no_cluster(model: HazardModel) -> None:
    if (table := model.cluster_effects_) is not None and len(table):
        raise ValueError(
            f"The model holds the label and the risk of each of {len(table):,} clusters in "
            f"{table.index.name!r}, which may be people. model.marginal().save(path) leaves them "
            "out, and predicts every cluster as a new one. model.save(path, include_data=True) "
            "keeps them."
        )


def write_frailty(model: HazardModel) -> dict[str, Any] | None:
    if (table := model.cluster_effects_) is None:
        return None
    return {
        "sd": model.frailty_sd_,
        "normal_at": model._frailty_at,
        "column": write_labels(table.index.name),
        "clusters": write_labels(table.index),
        "effects": table["estimate"].to_numpy(),
        "std_errors": table["std_error"].to_numpy(),
    }


def read_frailty(model: HazardModel, saved: Record | None) -> None:
    model.frailty_sd_, model.cluster_effects_, model._frailty_at = None, None, "entry"
    if saved is None:
        return
    index = read_index(saved, "clusters")
    saved.require(index.is_unique, "clusters", "distinct")
    index.name = read_value(saved.get("column"))
    model.frailty_sd_ = saved.number("sd", 0, LARGEST_SD)
    model._frailty_at = saved.get("normal_at", str)
    saved.require(model._frailty_at in ("origin", "entry"), "normal_at", "origin or entry")
    columns = {
        "estimate": saved.coefficients("effects", index.shape),
        "std_error": saved.statistics("std_errors", index.shape),
    }
    model.cluster_effects_ = pd.DataFrame(columns, index)
