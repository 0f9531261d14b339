import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import random_problem, split_spells
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from dsurv import HazardBoosting, HazardLasso
from dsurv.data.resampling import make_resamples

SUBJECT = np.repeat(np.arange(30), 3)
EVENT = np.arange(90) % 15 == 2


def resamples(cv, bootstrap=False, weight=None):
    weight = np.ones(90) if weight is None else weight
    made = make_resamples(
        cv, bootstrap=bootstrap, subject=SUBJECT, event=EVENT, weight=weight, random_state=0
    )
    return np.array([resample() for resample in made])


@pytest.mark.parametrize("cv", [3, KFold(3), StratifiedKFold(3), GroupKFold(3)])
def test_folds_hold_out_each_subject_once_and_whole(cv):
    folds = resamples(cv)
    assert (folds.sum(axis=1) == 1).all()
    assert (folds[:, 1].sum(axis=0) == 1).all()
    assert not np.ptp(folds.reshape(3, 2, 30, 3), axis=-1).any()


def test_folds_share_out_the_events():
    assert (resamples(6)[:, 1] @ EVENT).tolist() == [1] * 6


def test_the_bootstrap_draws_subjects_and_scores_the_rest():
    fitted, scored = resamples(200, bootstrap=True).transpose(1, 0, 2)
    assert (fitted.sum(axis=1) == 90).all()
    assert np.array_equal(scored, fitted == 0)
    assert not np.ptp(fitted.reshape(200, 30, 3), axis=-1).any()
    assert scored.mean() == pytest.approx((29 / 30) ** 30, abs=0.02)


def test_huge_frequencies_are_resampled_without_expanding_them():
    assert_allclose(resamples(2, weight=np.full(90, 1e12)), 5e11, rtol=0.03)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([(np.arange(4), np.arange(4, 90))], "both sides"),
        ([(np.arange(3), [900])], "pair of positions"),
        ([(np.arange(3), np.arange(0))], "nothing to score"),
        ([], "no split"),
        (1, "from 2"),
    ],
)
def test_bad_splits(cv, message):
    with pytest.raises(ValueError, match=message):
        resamples(cv)


@pytest.mark.parametrize("model", [HazardLasso(alpha="cv"), HazardBoosting()], ids=str)
def test_tuning_depends_on_subjects_and_not_on_rows_or_threads(model):
    X, y, _ = random_problem(0)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = np.repeat(np.arange(len(y)), weight)
    split_X, split_y, row = split_spells(X, y, 0)
    expected = model.fit(X, y, weight).coef_
    assert expected.any()
    assert_allclose(model.fit(X[repeated], y[repeated]).coef_, expected, atol=1e-5)
    assert_allclose(model.fit(split_X, split_y, weight[row]).coef_, expected, atol=1e-5)
    assert np.array_equal(model.set_params(n_jobs=2).fit(X, y, weight).coef_, expected)
