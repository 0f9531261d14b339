"""Brings the fields of an older model file up to today's format, one format at a time."""

from dsurv.saving.fields import Fields
from dsurv.saving.values import write_value
from dsurv.solvers.regression.fit import digest
from dsurv.spec.baselines import PSpline


def _from_format_1(saved: Fields) -> None:
    """Write out what release 0.1.0 meant by its defaults."""
    name, fit = saved.get("estimator", str), saved.section("fit")
    parameters = saved.get("parameters", dict)
    parameters["weight_type"] = "frequency"
    saved.fields |= {"weight_type": None, "rows_and_subjects": None}  # neither was recorded
    covariates = saved.section("covariates")
    for curve in covariates.sections("curves"):
        curve.fields["beyond_data"] = "line"
    if formula := covariates.optional(covariates.section, "formula"):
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
        if data := saved.optional(saved.section, "data"):
            data.fields |= {"subject": None, "basis": None, "plain_sandwich": True}
        return
    parameters["frailty_at"], fit.fields["cause_event_shares"] = "entry", None
    fit.fields["ranks_by_curves"] = False
    if parameters.get("baseline") is None:
        parameters["baseline"] = write_value(PSpline())
    if frailty := fit.optional(fit.section, "frailty"):
        frailty.fields["normal_at"] = "entry"
    match name:
        case "HazardRegression":
            fit.fields |= {"error_df": None, "baseline_noise": None, "aic_df": fit.get("df")}
            counts = (fit.numbers(key, (None,)) for key in ("at_risk", "events"))
            fit.fields["outcome_digest"] = digest(*counts)
        case "HazardLasso":
            parameters["balance"] = isinstance(parameters.get("alpha", "auto"), str)
            fit.fields["penalty_scales"] = None
        case "HazardBoosting":
            fit.section("path").fields["basis_coefs"] = None


_STEPS = [_from_format_1]
VERSION = len(_STEPS) + 1


def migrate(saved: Fields) -> Fields:
    for step in _STEPS[saved.count("version", 1, VERSION) - 1 :]:
        step(saved)
    return saved
