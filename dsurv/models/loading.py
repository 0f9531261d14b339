"""From a model file to its estimator."""

from os import PathLike
from typing import Any

from sklearn import config_context

from dsurv.models.aalen import AalenRidge
from dsurv.models.boosting import HazardBoosting
from dsurv.models.lasso import HazardLasso
from dsurv.models.regression import HazardRegression
from dsurv.saving.files import reading

_ESTIMATORS = {
    kind.__name__: kind for kind in (AalenRidge, HazardBoosting, HazardLasso, HazardRegression)
}


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    No code from the file is run. A damaged, foreign or newer file raises ValueError.
    """
    with reading(path) as (name, parameters, requests, fit):
        model = _ESTIMATORS[name]()
        if not parameters.keys() <= model.get_params().keys():
            raise ValueError(f"it is damaged: parameters must be those of {name}.")
        model.set_params(**parameters).fit_ = fit
        for method, asked in requests.items():
            if asked:
                with config_context(enable_metadata_routing=True):
                    getattr(model, f"set_{method}_request")(**asked)
    return model
