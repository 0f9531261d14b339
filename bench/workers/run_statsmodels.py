import numpy as np
import statsmodels.api as sm
from harness import JOB, answer, load, measure

design, outcome, p = load("design"), load("outcome"), load("X").shape[1]
if JOB == "MNLogit":
    period = load("period").astype(int)
    design = np.hstack([np.eye(period.max() + 1)[period], design[:, -p:]])

    def fit() -> tuple[np.ndarray, np.ndarray]:
        result = sm.MNLogit(outcome, design, check_rank=False).fit(method="newton", disp=0)
        return result.params[-p:].T, result.bse[-p:].T

    (coef, std_error), cost = measure(fit)
    answer(coef=coef, std_error=std_error, version=sm.__version__, **cost)
else:
    design = sm.add_constant(design)
    fits = {
        "GLM": lambda: sm.GLM(outcome, design, sm.families.Binomial()).fit(),
        "Logit": lambda: sm.Logit(outcome, design).fit(disp=0),
    }
    z, cost = measure(lambda: fits[JOB]().tvalues)
    answer(z=z[-p:], version=sm.__version__, **cost)
