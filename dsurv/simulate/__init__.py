"""Data generators whose draws carry their truth."""

from dsurv.simulate.additive import AdditiveDraw, aalen_design, additive_hazard
from dsurv.simulate.cohort import bere_cohort
from dsurv.simulate.columns import covariates, resample
from dsurv.simulate.designs import bere_design, design
from dsurv.simulate.discrete import Draw, discrete_hazard
from dsurv.simulate.fitted import ModelDraw, from_model
from dsurv.simulate.threats import (
    SurveyDraw,
    TreatmentDraw,
    confounded,
    informative_censoring,
    survey,
)

__all__ = [
    "AdditiveDraw",
    "Draw",
    "ModelDraw",
    "SurveyDraw",
    "TreatmentDraw",
    "aalen_design",
    "additive_hazard",
    "bere_cohort",
    "bere_design",
    "confounded",
    "covariates",
    "design",
    "discrete_hazard",
    "from_model",
    "informative_censoring",
    "resample",
    "survey",
]
