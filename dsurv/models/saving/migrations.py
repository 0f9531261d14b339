"""Brings the fields of an older model file up to today's format, one format at a time."""

from dsurv.models.regression import digest
from dsurv.models.saving.record import Record
from dsurv.models.saving.values import write_value
from dsurv.solvers.baseline import PSpline


def _from_format_1(saved: Record) -> None:
    """Write out what release 0.1.0 meant by its defaults."""
    name, fit = saved.get("estimator", str), saved.record("fit")
    parameters = saved.get("parameters", dict)
    parameters["weight_type"] = "frequency"
    saved.fields |= {"weight_type": None, "rows_and_subjects": None}  # neither was recorded
    covariates = saved.record("covariates")
    for curve in covariates.records("curves"):
        curve.fields["beyond_data"] = "line"
    if formula := covariates.optional(covariates.record, "formula"):
        formula.fields["typed"] = True
    elif covariates.get("factors", list):  # which were coded without one
        parts = [
            {"kind": "column", "text": n, "learned": []} for n in covariates.get("inputs", list)
        ]
        products = [[place] for place in range(len(parts))]
        covariates.fields["formula"] = {"parts": parts, "products": products, "typed": False}
    if name == "AalenRidge":
        parameters.setdefault("alpha", "lcurve")
        fit.fields |= {"anonymous": False, "robust_variances": None, "are_chances": None}
        if data := saved.optional(saved.record, "data"):
            data.fields |= {"subject": None, "basis": None, "plain_sandwich": True}
        return
    parameters["frailty_at"], fit.fields["cause_event_shares"] = "entry", None
    fit.fields["ranks_by_curves"] = False
    if parameters.get("baseline") is None:
        parameters["baseline"] = write_value(PSpline())
    if frailty := fit.optional(fit.record, "frailty"):
        frailty.fields["normal_at"] = "entry"
    match name:
        case "HazardRegression":
            fit.fields |= {"error_df": None, "baseline_noise": None, "aic_df": fit.get("df")}
            counts = (fit.numbers(own, (None,)) for own in ("at_risk", "events"))
            fit.fields["outcome_digest"] = digest(*counts)
        case "HazardLasso":
            parameters["balance"] = isinstance(parameters.get("alpha", "auto"), str)
            fit.fields["penalty_scales"] = None
        case "HazardBoosting":
            fit.record("path").fields["basis_coefs"] = None


_STEPS = [_from_format_1]
VERSION = len(_STEPS) + 1


def migrate(saved: Record) -> Record:
    for step in _STEPS[saved.count("version", 1, VERSION) - 1 :]:
        step(saved)
    return saved
