"""The estimators inside scikit-learn and scikit-survival."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import random_problem
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import estimator_checks_generator

import dsurv
from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression

X, y, WEIGHT = random_problem(0, n=300, entry=False)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
TIMES = [2, 4, 6]
GRIDS = {
    HazardRegression: {"prior_scale": [0.01, 2.5]},
    HazardLasso: {"alpha": [0.01, 1.0]},
    HazardBoosting: {"n_estimators": [1, 80]},
    AalenRidge: {"alpha": [1.0, 1e4]},
}


@pytest.fixture(params=GRIDS, ids=lambda kind: kind.__name__)
def model(request):
    return request.param()


def fold_scores(model, folds, weight=None):
    def score(train, test):
        fitted = clone(model).fit(X[train], y[train], None if weight is None else weight[train])
        return fitted.score(X[test], y[test], None if weight is None else weight[test])

    return [score(train, test) for train, test in folds]


def test_a_clone_has_the_parameters_and_not_the_fit(model):
    twin = clone(model.set_params(formula="a + b").fit(FRAME, y))
    assert twin.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        twin.predict_survival_function(FRAME)
    assert_array_equal(twin.fit(FRAME, y).coef_, model.coef_)


def test_a_pickle_keeps_the_formula_and_its_state(model):
    frame = FRAME.assign(region=np.arange(len(y)) % 3)
    model.set_params(formula="scale(a) + bs(b, df=4) + C(region)").fit(frame, y)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_survival(frame[:2]), model.predict_survival(frame[:2]))
    pd.testing.assert_frame_equal(restored.summary(), model.summary())


def test_cross_validation_scores_each_fold(model):
    assert_allclose(cross_val_score(model, X, y, cv=3), fold_scores(model, KFold(3).split(X)))


@pytest.mark.slow
def test_a_search_over_a_pipeline_in_other_processes(model):
    ((name, values),) = GRIDS[type(model)].items()
    pipeline = Pipeline([("impute", SimpleImputer()), ("model", model)])
    search = GridSearchCV(pipeline, {f"model__{name}": values}, cv=3, n_jobs=2).fit(X, y)
    expected = [
        np.mean(fold_scores(clone(model).set_params(**{name: value}), KFold(3).split(X)))
        for value in values
    ]
    assert_allclose(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("scoring", [None, dsurv.metrics.scorer("harrell")], ids=["own", "scorer"])
def test_weights_and_groups_are_routed(model, scoring):
    groups, splitter = np.arange(len(y)) // 7, GroupKFold(3)
    expected = fold_scores(model, splitter.split(X, groups=groups), WEIGHT)
    params = {"sample_weight": WEIGHT, "groups": groups}
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(SimpleImputer(), model)
        scores = cross_val_score(pipeline, X, y, cv=splitter, scoring=scoring, params=params)
        search = GridSearchCV(pipeline, {}, cv=splitter, scoring=scoring).fit(X, y, **params)
    assert_allclose(scores, expected)
    assert search.best_score_ == pytest.approx(np.mean(expected))
    assert_allclose(search.predict(X), clone(model).fit(X, y, WEIGHT).predict(X))


def test_weights_reach_a_step_by_name_without_routing(model):
    pipeline = Pipeline([("impute", SimpleImputer()), ("model", clone(model))])
    pipeline.fit(X, y, model__sample_weight=WEIGHT)
    assert_allclose(pipeline.predict(X), model.fit(X, y, WEIGHT).predict(X))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_a_formula_reads_the_frame_that_a_pipeline_puts_out(model, output):
    model.set_params(formula="a + c")
    pipeline = make_pipeline(StandardScaler(), clone(model)).set_output(transform=output)
    pipeline.fit(FRAME, y)
    assert pipeline[-1].feature_names_in_.tolist() == ["a", "c"]
    scaled = (FRAME - FRAME.mean()) / FRAME.std(ddof=0)
    assert_allclose(pipeline.predict(FRAME), model.fit(scaled, y).predict(scaled), atol=1e-6)


def test_selection_and_inspection_tools():
    selector = SelectFromModel(HazardLasso()).fit(FRAME, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_ != 0)
    result = permutation_importance(selector.estimator_, FRAME, y, random_state=0)
    assert_array_equal(result.importances_mean > 0, selector.get_support())


def test_text_and_html_show_what_was_set(model):
    name = type(model).__name__
    assert repr(model.set_params(formula="a + b")) == f"{name}(formula='a + b')"
    for shown in (clone(model), make_pipeline(clone(model)), model.fit(FRAME, y)):
        html = estimator_html_repr(shown)
        assert name in html
        assert "a + b" in html


def test_step_functions_follow_the_predicted_curves(model):
    expected = model.fit(X, y).predict_survival(X[:4], [0, *TIMES])
    survival = model.predict_survival_function(X[:4])
    hazard = model.predict_cumulative_hazard_function(X[:4])
    assert survival.shape == hazard.shape == (4,)
    for moments in ([0, 2, 4, 6], [0.5, 2.9, 4.1, 6.5]):
        assert_allclose([curve(moments) for curve in survival], expected)
        assert_allclose([curve(moments) for curve in hazard], -np.log(expected))
    assert survival[1](4) == pytest.approx(expected[1, 2])
    assert isinstance(survival[1](4), float)
    assert_array_equal(survival[0].x, model.times_)
    assert_array_equal(
        [curve.y for curve in pickle.loads(pickle.dumps(survival))],
        model.predict_survival_function(X[:4], return_array=True),
    )
    for moment in (-1, 8.5):
        with pytest.raises(ValueError, match="known only from 0 to 8"):
            survival[0](moment)
    with pytest.raises(ValueError, match="times"):
        survival[0](np.nan)


def test_a_certain_event_has_an_infinite_cumulative_hazard():
    model = HazardRegression(link="cloglog").fit(X, y)
    (curve,) = model.predict_cumulative_hazard_function(1e3 * model.coef_[None])
    assert curve([0, 1]).tolist() == [0, np.inf]


@pytest.fixture
def sksurv():
    package = pytest.importorskip("sksurv")
    for module in ("metrics", "util"):
        pytest.importorskip(f"sksurv.{module}")
    return package


def test_scikit_survivals_outcome_and_concordance(model, sksurv):
    theirs = sksurv.util.Surv.from_arrays(y["event"], y["time"], "died", "years")
    risk = clone(model).fit(X, y).predict(X)
    assert_array_equal(model.fit(X, theirs).predict(X), risk)
    expected = sksurv.metrics.concordance_index_censored(y["event"], y["time"], risk)[0]
    assert model.score(X, theirs) == pytest.approx(expected)


@pytest.mark.parametrize("in_pipeline", [False, True], ids=["alone", "pipeline"])
def test_scikit_survivals_scorers(model, sksurv, in_pipeline):
    metrics, (train, test) = sksurv.metrics, next(KFold(3).split(X))
    test = test[~y["event"][test] | (y["time"][test] < 8)]  # it cannot weight the last events
    fitted, outcomes = clone(model).fit(X[train], y[train]), (y[train], y[test])
    risk, survival = fitted.predict(X[test]), fitted.predict_survival(X[test], TIMES)
    inner = make_pipeline(SimpleImputer(), model) if in_pipeline else model
    for wrapped, expected in [
        (
            metrics.as_concordance_index_ipcw_scorer(inner, tau=7),
            metrics.concordance_index_ipcw(*outcomes, risk, tau=7)[0],
        ),
        (
            metrics.as_cumulative_dynamic_auc_scorer(inner, times=TIMES),
            metrics.cumulative_dynamic_auc(*outcomes, risk, TIMES)[1],
        ),
        (
            metrics.as_integrated_brier_score_scorer(inner, times=TIMES),
            -metrics.integrated_brier_score(*outcomes, survival, TIMES),
        ),
    ]:
        search = GridSearchCV(wrapped, {}, cv=[(train, test)], error_score="raise").fit(X, y)
        assert search.best_score_ == pytest.approx(expected)


def as_target(numbers):
    periods = np.floor(np.asarray(numbers).real.astype(float)) % 5 + 1
    return dsurv.make_target(periods, np.ones(len(periods), bool))


class NumericOutcome:
    """scikit-learn's checks pass a number for each row, which becomes its period."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, None if y is None else as_target(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, as_target(y), sample_weight)


class Regression(NumericOutcome, HazardRegression): ...


class Lasso(NumericOutcome, HazardLasso): ...


class Boosting(NumericOutcome, HazardBoosting): ...


class Aalen(NumericOutcome, AalenRidge): ...


# These want scikit-learn's own wording or type of error. The input is refused, with this text.
OWN_ERRORS = {
    "check_complex_data": "not real numbers",
    "check_dtype_object": "is not numeric",
    "check_fit2d_predict1d": "X.reshape",
    "check_n_features_in_after_fitting": "X has 1 features, but the model is expecting 4",
    "check_requires_y_none": "y must be a structured array",
}
NOT_APPLICABLE = {
    "check_estimators_empty_data_messages": "X with no column is valid: it fits the baseline",
    "check_array_api_input": "the core reads NumPy arrays only",
}
# The checks' data are separable, and they compare fits to seven digits.
CHECKED = [
    Regression(prior_scale=2.5),
    Lasso(alpha=0.05, refit=False, tol=1e-12),
    Boosting(n_estimators=20),
    Aalen(),
]


def name_of(check):
    return name_of(check.func) if hasattr(check, "func") else check.__name__


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{type(estimator).__name__}-{name_of(check)}")
        for checked in CHECKED
        for estimator, check in estimator_checks_generator(checked)
        if name_of(check) not in NOT_APPLICABLE
    ],
)
def test_estimator_checks(estimator, check):
    own_error = OWN_ERRORS.get(name_of(check))
    if own_error is None:
        check(estimator)
        return
    with pytest.raises((AssertionError, TypeError)) as caught:
        check(estimator)
    assert own_error in f"{caught.value} {caught.value.__cause__}"
