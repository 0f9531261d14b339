from importlib.metadata import version

import numpy as np
from harness import JOB, SETTINGS, answer, load, measure
from survival.r import aareg
from survival.regression import aareg_fit

X, time, event = np.ascontiguousarray(load("X")), load("time"), load("event").astype(np.int32)
data = {f"x{j}": column for j, column in enumerate(X.T.copy())}
formula = f"Surv(time, event) ~ {' + '.join(data)}"
data |= {"time": time, "event": event}
calls = {
    "survival": lambda: aareg(formula, data),
    "survival, arrays": lambda: aareg_fit(time, event, X),
}
fit, cost = measure(calls[JOB])
coef = np.array(fit.coefficient)[np.array(fit.times) <= SETTINGS["until"]].sum(axis=0)
answer(coef=coef, version=version("survival"), **cost)
