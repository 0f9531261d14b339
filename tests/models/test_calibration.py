"""A small seeded part of `make calibrate`, and whether the suite can tell a bad method."""

import numpy as np
import pandas as pd
import pytest

import dsurv
from calibration import designs, real_data, suite
from calibration.__main__ import gaps, markdown, overview

# Every baseline, number of periods and way of sampling appears.
CELLS = [
    ("steep", 2000, "plain"),
    ("spiked", 40, "late entry"),
    ("unequal", 40, "case-cohort"),
    ("humped", 40, "survey"),
    ("spiked", 5, "8 clusters"),
    ("steep", 40, "40 clusters, survey, late entry"),
    ("flat", 5, "frailty of 8 clusters"),
    ("unequal", 5, "frailty of pairs, late entry"),
    ("humped", 5, "frailty, recurrent events"),
]


def run(folder, method, cells, replicates):
    study = suite.study([method], [dict(zip(suite.KEYS, cell, strict=True)) for cell in cells])
    return suite.cells(study.run(folder, replicates, n_jobs=None))


def mean(cells, measures):
    return cells.loc[cells["measure"].str.fullmatch(measures), "mean"].mean()


@pytest.mark.slow
def test_regression_keeps_its_levels(tmp_path):
    cells = run(tmp_path, "regression", CELLS, 80)
    assert suite.breaches(cells).empty
    # Pooled, the Monte Carlo errors are small enough to hold the bounds themselves.
    assert 0.025 < mean(cells, "rejects_.*") < suite.MOST_REJECTED
    assert mean(cells, "covers_effect") > suite.LEAST_COVERED
    assert mean(cells, "covers_hazards") > suite.LEAST_COVERED
    assert 0.9 < mean(cells, "width_.*") < suite.WIDEST
    for table in (overview(cells, ["sample"]), gaps(cells)):
        assert markdown(table).count("\n") == len(table) + 2


@pytest.mark.slow
def test_aalens_model_keeps_its_level(tmp_path):
    cells = run(tmp_path, "aalen", CELLS, 20)
    assert suite.breaches(cells).empty
    assert mean(cells, "rejects_.*") < suite.MOST_REJECTED


@pytest.mark.slow
def test_the_lasso_keeps_the_effect_and_little_else(tmp_path):
    cells = run(tmp_path, "lasso", CELLS[1:], 30)
    assert suite.breaches(cells).empty
    assert mean(cells, "selects_noise") < 0.04
    assert mean(cells, "selects_effect") > 0.9


def test_the_suite_catches_a_stiff_baseline(tmp_path, monkeypatch):
    def stiff():
        return dsurv.HazardRegression(baseline=dsurv.PSpline(df=3))

    monkeypatch.setitem(suite.ESTIMATORS, "regression", stiff)
    broken = suite.breaches(run(tmp_path, "regression", [("steep", 40, "plain")], 60))
    assert {"rejects_late", "covers_hazards"} <= set(broken["measure"])


@pytest.mark.parametrize("baseline", designs.BASELINES)
def test_the_draws_have_the_stated_hazards(baseline):
    draws = [designs.draw(baseline, 5, "late entry", seed) for seed in range(40)]
    X, y = pd.concat([draw.X for draw in draws]), np.concatenate([draw.y for draw in draws])
    model = dsurv.HazardRegression(formula="effect", baseline=dsurv.PerPeriod())
    model.fit(X, dsurv.make_target(y["time"], y["event"], entry=y["entry"]))
    (lower,), (upper,) = model.predict_hazard_interval(0 * X[:1], level=0.999)
    assert ((lower < draws[0].hazards) & (draws[0].hazards < upper)).all()
    assert model.coef_[0] == pytest.approx(designs.EFFECT, abs=0.04)


def test_the_defaults_agree_with_cox_on_a_trial():
    _, X, y = next(real_data.data_sets())
    found = real_data.compare(X, y)
    assert found["cloglog from Cox"] < 0.4  # in standard errors
    assert found["errors over Cox's"] == pytest.approx(1, abs=0.1)
    assert found["gap, regression"] < 0.06
