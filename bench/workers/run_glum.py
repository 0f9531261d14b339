import glum
import numpy as np
from harness import SETTINGS, answer, load, measure

design, outcome, alphas = load("design"), load("outcome"), load("alphas")
penalty = 1.0 * (np.arange(design.shape[1]) >= load("splines").shape[1])
model, cost = measure(
    lambda: glum.GeneralizedLinearRegressor(
        family="binomial",
        link=SETTINGS["link"],
        l1_ratio=1,
        alpha_search=True,
        alpha=list(alphas),
        P1=penalty,
    ).fit(design, outcome)
)
coefs = np.column_stack([model.intercept_path_, model.coef_path_])
answer(coefs=coefs, version=glum.__version__, **cost)
