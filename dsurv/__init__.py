"""Regularised survival models with a compiled core."""

from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsurv import metrics as metrics
    from dsurv import plot as plot
    from dsurv import simulate as simulate
    from dsurv.config import show_config as show_config
    from dsurv.data.outcome import make_target as make_target
    from dsurv.models.aalen import AalenRidge as AalenRidge
    from dsurv.models.boosting import HazardBoosting as HazardBoosting
    from dsurv.models.compare import coefficient_table as coefficient_table
    from dsurv.models.lasso import HazardLasso as HazardLasso
    from dsurv.models.regression import HazardRegression as HazardRegression
    from dsurv.models.saving import load as load
    from dsurv.models.stability import Stability as Stability
    from dsurv.models.stability import stability_selection as stability_selection
    from dsurv.solvers.aalen.path import AalenPath as AalenPath
    from dsurv.solvers.aalen.path import aalen_path as aalen_path
    from dsurv.solvers.baseline import PerPeriod as PerPeriod
    from dsurv.solvers.baseline import PSpline as PSpline
    from dsurv.solvers.boosting import boost_path as boost_path
    from dsurv.solvers.lasso import LassoPath as LassoPath
    from dsurv.solvers.lasso import lasso_path as lasso_path
    from dsurv.solvers.problem import ConvergenceWarning as ConvergenceWarning
    from dsurv.solvers.replay import BoostPath as BoostPath
    from dsurv.study.definition import Study as Study
    from dsurv.study.merge import merge_results as merge_results
    from dsurv.study.replicate import After as After
    from dsurv.study.results import Results as Results
    from dsurv.study.study_file import read_study as read_study
    from dsurv.tables import Discretized as Discretized
    from dsurv.tables import discretize as discretize
    from dsurv.tables import from_person_period as from_person_period
    from dsurv.tables import life_table as life_table
    from dsurv.tables import to_person_period as to_person_period

__version__ = "0.1.0"

# Imported on first use, so that the array-level functions never load scikit-learn or pandas.
_HOMES = {
    "AalenPath": "solvers.aalen.path",
    "AalenRidge": "models.aalen",
    "After": "study.replicate",
    "BoostPath": "solvers.replay",
    "ConvergenceWarning": "solvers.problem",
    "Discretized": "tables",
    "HazardBoosting": "models.boosting",
    "HazardLasso": "models.lasso",
    "HazardRegression": "models.regression",
    "LassoPath": "solvers.lasso",
    "PSpline": "solvers.baseline",
    "PerPeriod": "solvers.baseline",
    "Results": "study.results",
    "Stability": "models.stability",
    "Study": "study.definition",
    "aalen_path": "solvers.aalen.path",
    "boost_path": "solvers.boosting",
    "coefficient_table": "models.compare",
    "discretize": "tables",
    "from_person_period": "tables",
    "lasso_path": "solvers.lasso",
    "life_table": "tables",
    "load": "models.saving",
    "make_target": "data.outcome",
    "merge_results": "study.merge",
    "read_study": "study.study_file",
    "show_config": "config",
    "stability_selection": "models.stability",
    "to_person_period": "tables",
}
_SUBPACKAGES = ["metrics", "plot", "simulate"]
__all__ = list(_HOMES)

# Threads that enter scikit-learn by different submodules fail on each other's import locks.
# So that this lock cannot join such a cycle, no module of ours asks for a lazy name as it loads.
_FIRST_USE = RLock()


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _SUBPACKAGES:
        raise AttributeError(f"module 'dsurv' has no attribute {name!r}")
    with _FIRST_USE:
        module = import_module(f"dsurv.{_HOMES.get(name, name)}")
    value = globals()[name] = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
