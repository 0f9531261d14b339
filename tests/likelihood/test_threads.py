"""One large fit on several threads gives the same bits as on one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from problems import random_problem
from scipy import sparse
from sklearn.base import clone

import dsurv
from dsurv.solvers.likelihood import problem


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "n", "p", "form"),
    [
        (dsurv.HazardRegression(), 21_001, 45, np.asarray),
        (dsurv.HazardLasso(alpha="bic", n_alphas=8, link="probit"), 21_001, 45, np.asarray),
        (dsurv.HazardLasso(alpha=0.03), 500, 3001, np.asfortranarray),
        (dsurv.HazardLasso(alpha=0.01), 70_000, 3, sparse.csr_array),
        (dsurv.HazardBoosting(n_estimators=10), 70_000, 25, np.asarray),
        (
            dsurv.HazardLasso(
                alpha=0.01, frailty="id", frailty_at="origin", weight_type="frequency"
            ),
            70_000,
            1,
            lambda X: pd.DataFrame(X).assign(id=np.arange(len(X)) // 50),
        ),
    ],
)
def test_results_do_not_depend_on_the_threads(model, n, p, form, monkeypatch):
    monkeypatch.setattr(problem, "count_threads", lambda n_jobs: n_jobs)  # whatever the machine has
    X, y, weight = random_problem(0, n, p, 20)
    first, *others = (clone(model).set_params(n_jobs=k).fit(form(X), y, weight) for k in (1, 2, 5))
    for other in others:
        assert_array_equal(other.summary(), first.summary())
        assert_array_equal(other.baseline_, first.baseline_)


def test_every_module_imports_or_says_why_not():
    for build in ("base", "avx2", "avx512"):
        if build not in dsurv._core.kernels.dispatch.SUPPORTED:
            with pytest.raises(ImportError, match="cannot run"):
                __import__(f"dsurv._core.kernels.{build}")
