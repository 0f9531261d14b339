"""Each threat misleads the careless method, and leaves its truth to the careful one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsurv
from dsurv import HazardRegression, life_table
from dsurv.simulate import confounded, informative_censoring, survey

N = 60_000


def estimate(X, y, weight=None, **settings):
    return HazardRegression(**settings).fit(X, y, weight).coef_


@pytest.mark.parametrize("link", ["logit", "cloglog", "probit"])
def test_the_true_risks_are_those_of_a_population_that_is_all_treated_or_not(link):
    for treated in (0, 1):
        draw = confounded(N, -0.6, treated=treated, baseline=-1.5, link=link, random_state=treated)
        assert (draw.X[:, 0] == treated).all()
        assert_allclose(1 - life_table(draw.y)["survival"], draw.risks[treated], atol=0.007)
    assert (draw.risk_difference < 0).all()


@pytest.mark.parametrize("starts", [0, 0.15])
def test_confounding_hides_the_effect_until_it_is_adjusted_for(starts):
    draw = confounded(N, -0.5, treated=0.3, starts=starts, p=3, random_state=0)
    assert_allclose(estimate(draw.X, draw.y), [-0.5, 0.5, 0.5, 0], atol=0.045)
    assert estimate(draw.X[:, :1], draw.y)[0] > -0.2
    assert (len(draw.y) > N) == (starts > 0)


def test_censoring_misleads_the_life_table_by_covariates_and_the_model_by_dependence():
    free, observed, hidden = (
        informative_censoring(N, [0.8], random_state=0, **settings)
        for settings in ({"censoring": 0}, {"censoring_coef": [1.5]}, {"dependence": 0.8})
    )
    last = [life_table(draw.y)["survival"].iloc[-1] for draw in (free, observed, hidden)]
    assert min(last[1:]) > last[0] + 0.05
    for draw, is_right in [(free, True), (observed, True), (hidden, False)]:
        levels = HazardRegression().fit(draw.X, draw.y).baseline_
        assert (np.abs(levels - draw.baseline).max() < 0.1) == is_right


def test_a_survey_needs_its_weights_and_a_study_passes_them():
    draw = survey(N, [0.5], random_state=0)
    assert len(draw.y) == pytest.approx(N, rel=0.02)
    assert estimate(draw.X, draw.y, draw.weight)[0] == pytest.approx(0.5, abs=0.025)
    assert estimate(draw.X, draw.y)[0] > 0.55  # six standard errors off
    methods = {
        "ml": HazardRegression(),
        "piped": make_pipeline(StandardScaler(), HazardRegression()),
    }
    study = dsurv.Study(generator=survey, fixed={"n": 500, "coef": [0.5]}, methods=methods)
    trial = study.trial({}, 0, "ml")
    assert trial.coef == estimate(trial.draw.X, trial.draw.y, trial.draw.weight)
    assert_allclose(study.trial({}, 0, "piped").coef, trial.coef)
    test = trial.test
    assert dsurv.study.measures.MEASURES["c_index"](trial) == trial.model.score(
        test.X, test.y, test.weight
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: confounded(50, 1, propensity=[1, 1, 1], p=2), "propensity has 3 effects"),
        (lambda: confounded(50, 1, starts=2), "starts must be"),
        (lambda: informative_censoring(50, [1], dependence=2), "dependence must be"),
        (lambda: informative_censoring(50, [[1, 2], [3, 4]]), "coef"),
        (lambda: survey(50, [1], share=0), "share must be"),
    ],
)
def test_a_mistake_is_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
