"""Regularised survival models with a compiled core."""

# Lazy, so that the array-level functions never load scikit-learn or pandas.
lazy import dsurv.metrics as metrics
lazy import dsurv.plot as plot
lazy import dsurv.simulate as simulate
lazy from dsurv.config import show_config
lazy from dsurv.data.outcome import make_target
lazy from dsurv.models.aalen import AalenRidge
lazy from dsurv.models.boosting import HazardBoosting
lazy from dsurv.models.compare import coefficient_table
lazy from dsurv.models.lasso import HazardLasso
lazy from dsurv.models.loading import load
lazy from dsurv.models.regression import HazardRegression
lazy from dsurv.models.stability import Stability, stability_selection
lazy from dsurv.solvers.aalen.path import AalenPath, aalen_path
lazy from dsurv.solvers.boosting.path import boost_path
lazy from dsurv.solvers.boosting.replay import BoostPath
lazy from dsurv.solvers.lasso.path import LassoPath, lasso_path
lazy from dsurv.solvers.likelihood.problem import ConvergenceWarning
lazy from dsurv.spec.baselines import PerPeriod, PSpline
lazy from dsurv.study.definition import Study
lazy from dsurv.study.merge import merge_results
lazy from dsurv.study.power import SampleSize, sample_size
lazy from dsurv.study.replicate import After
lazy from dsurv.study.results import Results
lazy from dsurv.study.study_file import read_study
lazy from dsurv.tables import (
    Discretized,
    discretize,
    from_person_period,
    life_table,
    to_person_period,
)

__version__ = "0.2.0"

__all__ = [
    "AalenPath",
    "AalenRidge",
    "After",
    "BoostPath",
    "ConvergenceWarning",
    "Discretized",
    "HazardBoosting",
    "HazardLasso",
    "HazardRegression",
    "LassoPath",
    "PSpline",
    "PerPeriod",
    "Results",
    "SampleSize",
    "Stability",
    "Study",
    "aalen_path",
    "boost_path",
    "coefficient_table",
    "discretize",
    "from_person_period",
    "lasso_path",
    "life_table",
    "load",
    "make_target",
    "merge_results",
    "metrics",
    "plot",
    "read_study",
    "sample_size",
    "show_config",
    "simulate",
    "stability_selection",
    "to_person_period",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
