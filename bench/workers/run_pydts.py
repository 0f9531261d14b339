from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from harness import JOB, answer, load, measure
from pydts import fitters

X, cause = load("X"), load("cause").astype(int)
names, causes = [f"Z{j}" for j in range(X.shape[1])], range(1, cause.max() + 1)
first_cells = np.unique(load("row"), return_index=True)[1]
frame = pd.DataFrame(load("design")[first_cells, -len(names) :], columns=names)
frame = frame.assign(pid=frame.index, X=load("time").astype(int), J=cause)
Fitter = getattr(fitters, JOB)
expanded = Fitter()._expand_data(frame, "J", "X", "pid")


def fit() -> tuple[Any, Any]:
    fitter = Fitter()
    # With skip_expansion=True, TwoStagesFitter would count its risk sets in the expanded table.
    fitter._expand_data = lambda **_: expanded
    if JOB == "TwoStagesFitter":
        fitter.fit(frame, verbose=0, nb_workers=1)
        tables = [
            (own.params_, own.standard_errors_) for own in map(fitter.beta_models.get, causes)
        ]
    else:
        tables = [(own.params, own.bse) for own in map(fitter.fit(frame).get, causes)]
    return tuple(np.array([own[names] for own in part]) for part in zip(*tables, strict=True))


(coef, std_error), cost = measure(fit)
answer(coef=coef, std_error=std_error, version=version("pydts"), **cost)
