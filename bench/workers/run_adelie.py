import adelie
import numpy as np
from harness import SETTINGS, answer, load, measure

design, outcome, alphas = load("design"), load("outcome"), load("alphas")
penalty = 1.0 * (np.arange(design.shape[1]) >= SETTINGS["n_splines"])
state, cost = measure(
    lambda: adelie.grpnet(
        design,
        adelie.glm.binomial(outcome),
        penalty=penalty,
        lmda_path=alphas,
        early_exit=False,
        progress_bar=False,
    )
)
coefs = np.column_stack([state.intercepts, state.betas.toarray()])
answer(coefs=coefs, version=adelie.__version__, **cost)
