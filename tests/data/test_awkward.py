"""A sample of the generated awkward problems, and proof that their judge can fail."""

from collections import Counter

import awkward
import numpy as np
import pytest
from problems import random_problem

from dsurv import AalenRidge, HazardLasso, HazardRegression, make_target


@pytest.mark.slow
def test_each_gives_a_valid_fit_or_a_clear_error():
    verdicts = {seed: awkward.judge(seed) for seed in range(400)}
    assert {seed: reason for seed, (kind, reason) in verdicts.items() if kind == "failed"} == {}
    kinds = Counter(kind for kind, _ in verdicts.values())
    assert kinds["optimal"] > kinds["refused"] > kinds["warned"]


@pytest.mark.parametrize(
    ("model", "fitted_values"),
    [
        (HazardRegression(), lambda model: model.coef_),
        (HazardLasso(alpha=0.01), lambda model: model.path_.coefs),
        (
            AalenRidge(alpha=1, standardize=False, weight_type="frequency"),
            lambda model: model.path_.increments,
        ),
    ],
    ids=["regression", "lasso", "aalen"],
)
def test_the_judge_notices_a_fit_that_is_slightly_off(model, fitted_values):
    X, y, weight = random_problem(0)
    case = awkward.Case(
        model.set_params(weight_type="frequency").fit(X, y, weight), X, y, weight, X
    )
    assert awkward.optimality_excess(case) < 1
    fitted_values(model)[:] *= 1.001
    assert awkward.optimality_excess(case) > 1


def test_the_judge_tells_our_errors_from_numpys():
    with pytest.raises(ValueError, match="negative") as ours:
        make_target([-1], [1])
    with pytest.raises(ValueError, match="Singular") as theirs:
        np.linalg.inv(np.zeros((2, 2)))
    assert awkward.is_clear(ours.value)
    assert not awkward.is_clear(theirs.value)
