from typing import Any

import adelie
import numpy as np
from harness import JOB, SETTINGS, answer, load, measure, time_value

design, outcome, alphas = load("design"), load("outcome"), load("alphas")
matrix = design if isinstance(design, np.ndarray) else adelie.matrix.sparse(design)
n_splines, size = load("splines").shape[1], SETTINGS.get("group_size", 1)
groups = np.append(np.arange(n_splines), np.arange(n_splines, design.shape[1], size))


def path(weights: np.ndarray | None = None) -> Any:
    return adelie.grpnet(
        matrix,
        adelie.glm.binomial(outcome, weights=weights, link=SETTINGS.get("link", "logit")),
        groups=groups,
        penalty=np.sqrt(size) * (groups >= n_splines),
        lmda_path=alphas,
        early_exit=False,
        progress_bar=False,
    )


def best_penalty(fold: np.ndarray) -> int:
    """cv_grpnet cannot keep a subject's cells in one fold, so this loop stands in for it."""
    path()
    loss = np.zeros(len(alphas))
    for k in np.unique(fold):
        state = path((fold != k) / np.count_nonzero(fold != k))
        eta = design[fold == k] @ state.betas.T.toarray() + state.intercepts
        loss += np.logaddexp(0, eta).sum(axis=0) - outcome[fold == k] @ eta
    return int(loss.argmin())


if JOB == "cv":
    fold = load("fold")[load("row").astype(int)]
    time_value(lambda: best_penalty(fold), version=adelie.__version__)
else:
    state, cost = measure(path)
    coefs = np.column_stack([state.intercepts, state.betas.toarray()])
    answer(coefs=coefs, version=adelie.__version__, **cost)
