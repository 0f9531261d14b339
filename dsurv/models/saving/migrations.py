"""Brings the fields of an older model file up to today's format, one format at a time."""

from dsurv.models.saving import aalen_migrations
from dsurv.models.saving.record import Record
from dsurv.models.saving.values import write_value
from dsurv.solvers.baseline import PSpline


def _from_format_1(saved: Record) -> None:
    """Write out what release 0.1.0 meant by its defaults."""
    name, fit = saved.get("estimator", str), saved.record("fit")
    parameters = saved.get("parameters", dict)
    parameters["weight_type"] = "frequency"
    saved.fields["weight_type"] = None  # it was not recorded whether there were weights
    for curve in saved.record("covariates").records("curves"):
        curve.fields["beyond_data"] = "line"
    if name == "AalenRidge":
        aalen_migrations.from_format_1(saved)
        return
    parameters["frailty_at"] = "entry"
    fit.fields["cause_event_shares"] = None
    if parameters.get("baseline") is None:
        parameters["baseline"] = write_value(PSpline())
    if name == "HazardRegression":
        fit.fields |= {"error_df": None, "baseline_noise": None, "aic_df": fit.get("df")}
    if name == "HazardLasso":
        parameters["balance"] = isinstance(parameters.get("alpha", "auto"), str)
        fit.fields["penalty_scales"] = None
    if name == "HazardBoosting":
        fit.record("path").fields["basis_coefs"] = None
    if frailty := fit.optional(fit.record, "frailty"):
        frailty.fields["normal_at"] = "entry"


_STEPS = [_from_format_1]
VERSION = len(_STEPS) + 1


def migrate(saved: Record) -> Record:
    for step in _STEPS[saved.count("version", 1, VERSION) - 1 :]:
        step(saved)
    return saved
