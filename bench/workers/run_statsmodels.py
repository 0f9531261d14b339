import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import JOB, SETTINGS, answer, load, measure, time_value

design, outcome, X = sm.add_constant(load("design")), load("outcome"), load("X")
row, period, splines = load("row").astype(int), load("period").astype(int), load("splines")
p, VERSION = X.shape[1], sm.__version__


def multinomial() -> None:
    columns = np.hstack([np.eye(period.max() + 1)[period], design[:, -p:]])

    def fit() -> tuple[np.ndarray, np.ndarray]:
        result = sm.MNLogit(outcome, columns, check_rank=False).fit(method="newton", disp=0)
        return result.params[-p:].T, result.bse[-p:].T

    (coef, std_error), cost = measure(fit)
    answer(coef=coef, std_error=std_error, version=VERSION, **cost)


def regression(model: str, link: str = "logit") -> None:
    links = sm.families.links
    chosen = {"logit": links.Logit, "cloglog": links.CLogLog, "probit": links.Probit}[link]

    def fit() -> tuple[object, np.ndarray]:
        if model == "GLM":
            result = sm.GLM(outcome, design, sm.families.Binomial(chosen())).fit()
        else:
            result = getattr(sm, model)(outcome, design, check_rank=False).fit(disp=0)
        return result, result.tvalues

    (result, z), cost = measure(fit)
    answer(z=z[-p:], value=-2 * result.llf, version=VERSION, **cost)


def by_formula(formula: str) -> None:
    baseline = pd.DataFrame(splines[period]).add_prefix("b")
    data = pd.DataFrame(X[row]).add_prefix("x").astype({"x0": "category"})
    data = data.join(baseline).assign(outcome=outcome)
    whole = " + ".join([f"outcome ~ {formula}", *baseline])

    def fit() -> tuple[object, pd.Series]:
        result = smf.logit(whole, data).fit(disp=0)
        return result, result.bse

    time_value(fit, lambda fitted: -2 * fitted[0].llf, version=VERSION)


def prediction() -> None:
    n, q = len(X), len(splines)
    every = np.hstack([np.ones((n * q, 1)), np.tile(splines, (n, 1)), X.repeat(q, axis=0)])
    fit = sm.Logit(outcome, every[row * q + period]).fit(disp=0)
    time_value(lambda: np.cumprod(1 - fit.predict(every).reshape(n, q), axis=1), version=VERSION)


globals()[JOB](**SETTINGS)
