import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from problems import random_problem, split_spells
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsurv
from dsurv import AalenRidge, HazardLasso, make_target, metrics
from dsurv.metrics import scorer

NAMES = ["harrell", "uno", "discrete", "neg_brier", "neg_deviance"]


def by_hand(name, model, X, y, weight=None, times=None):
    times, options = model.times_ if times is None else times, {"sample_weight": weight}
    if name == "neg_brier":
        survival = model.predict_survival(X, times)
        return -metrics.integrated_brier_score(y, survival, times, **options)
    if name == "neg_deviance":
        return -metrics.predictive_deviance(y, model.predict_hazard(X, times), times, **options)
    return metrics.concordance_index(y, model.predict(X), method=name, **options)


@pytest.mark.parametrize("name", NAMES)
def test_a_scorer_is_its_metric(name):
    X, y, weight = random_problem(0, entry=False)
    weight[:5], X = 0, pd.DataFrame(X)
    scale = StandardScaler()
    pipeline = make_pipeline(scale, "passthrough", make_pipeline(HazardLasso(alpha=0.01))).fit(X, y)
    expected = by_hand(name, pipeline[-1][-1], scale.transform(X), y, weight)
    assert pickle.loads(pickle.dumps(scorer(name)))(pipeline, X, y, weight) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_search_prefers_the_better_model(name):
    X, y, _ = random_problem(0, n=400, entry=False)
    pipeline, grid = (
        make_pipeline(StandardScaler(), HazardLasso()),
        {"hazardlasso__alpha": [9, 0.01]},
    )
    search = GridSearchCV(pipeline, grid, scoring=scorer(name), cv=3, error_score="raise")
    assert search.fit(X, y).best_params_ == {"hazardlasso__alpha": 0.01}
    assert np.isfinite(cross_val_score(search, X, y, scoring=scorer(name), cv=2)).all()


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_on_the_weights(routing):
    X, y, weight = random_problem(0, n=200, entry=False)
    train, test = next(KFold(2).split(X))
    model = HazardLasso(alpha=0.01).fit(X[train], y[train], weight[train])
    with sklearn.config_context(enable_metadata_routing=routing):
        model = model.set_fit_request(sample_weight=True) if routing else model
        for scoring in scorer("uno"), {"score": scorer("uno"), "other": scorer("neg_brier")}:
            search = GridSearchCV(model, {}, scoring=scoring, cv=[(train, test)], refit=False)
            found = search.fit(X, y, sample_weight=weight).cv_results_["mean_test_score"]
            assert_allclose(found, by_hand("uno", model, X[test], y[test], weight[test]))


@pytest.mark.parametrize("name", ["neg_brier", "neg_deviance"])
def test_times_that_the_model_or_the_fold_lacks(name):
    X, y, _ = random_problem(0, n=200, entry=False)
    early = make_target(np.minimum(y["time"], 5), y["event"] & (y["time"] <= 5))
    short, long = (HazardLasso(alpha=0.01).fit(X, target) for target in (early, y))
    assert scorer(name)(short, X, y) == pytest.approx(by_hand(name, short, X, early))
    expected = pytest.approx(by_hand(name, long, X, early, times=short.times_))
    assert scorer(name)(long, X, early) == expected
    assert scorer(name, max_time=5)(long, X, y) == expected
    found = scorer(name, times=[4, 2, 30])(long, X, y)
    assert found == pytest.approx(by_hand(name, long, X, y, times=[2, 4]))
    with pytest.raises(ValueError, match="leave nothing to score"):
        scorer(name, times=[30])(long, X, y)


def test_real_times():
    X, y, _ = random_problem(0, n=600, entry=False)
    y = make_target(y["time"] - np.random.default_rng(0).random(len(y)), y["event"])
    scoring = {name: scorer(name) for name in ("harrell", "uno", "neg_brier")}
    scores = cross_validate(AalenRidge(alpha=1.0), X, y, scoring=scoring, error_score="raise")
    assert (scores["test_uno"] > 0.55).all()
    model = AalenRidge(alpha=1.0).fit(X, y)
    exact = by_hand("neg_brier", model, X, y)
    assert scorer("neg_brier")(model, X, y) == pytest.approx(exact, abs=1e-3)


class Constant:
    """A hazard of 0.2 in the periods 2 to 5, which must be asked about no others."""

    times_ = np.arange(2, 6)

    def predict_survival(self, X, times, *, spells):
        assert len(X) == len(spells)
        assert 1 <= spells["entry"].min() < spells["time"].max() <= 5
        entry = pd.Series(spells["entry"]).groupby(spells["subject"], sort=False).min()
        return 0.8 ** np.maximum(times - entry.to_numpy()[:, None], 0)


def test_spells_are_cut_to_the_range_of_the_model():
    X, y, _ = random_problem(0)
    seen = y[(y["entry"] < 5) & (y["time"] > 1)]
    entry, event = np.maximum(seen["entry"], 1), seen["event"] & (seen["time"] <= 5)
    cut = make_target(np.minimum(seen["time"], 5), event, entry=entry)
    survival = 0.8 ** np.maximum(Constant.times_ - entry[:, None], 0)
    expected = -metrics.integrated_brier_score(cut, survival, Constant.times_)
    assert scorer("neg_brier")(Constant(), *split_spells(X, y, 0)[:2]) == pytest.approx(expected)


def test_the_brier_score_knows_only_the_first_spell():
    """A marker that turns up in the period of the event tells nothing at the origin."""
    rng = np.random.default_rng(0)
    time = rng.geometric(0.2, 1000)
    people = make_target(np.minimum(time, 6), time <= 6)
    table = dsurv.to_person_period(None, people).sample(frac=1, random_state=0)
    y = make_target(table.period, table.event, entry=table.period - 1, subject=table.subject)
    is_marked = (rng.random(len(y)) < 0.1 + 0.7 * y["event"]) & (y["time"] > 1)
    X = 1.0 * is_marked[:, None]
    for model in dsurv.HazardRegression().fit(X, y), AalenRidge(alpha=0).fit(X, y):
        curve = model.predict_survival(np.zeros((1, 1)))
        expected = np.trapezoid(((time[:, None] > np.arange(1, 7)) - curve) ** 2).mean() / 5
        assert scorer("neg_brier")(model, X, y) == pytest.approx(-expected)


@pytest.mark.parametrize("name", NAMES)
def test_cluster_effects_earn_a_score_only_on_request(name):
    options = {"frailty_sd": 1.2, "cluster_size": 20, "cluster_column": "id", "random_state": 0}
    data = dsurv.simulate.design(600, [0.0], **options)
    X, y = data.X, data.y
    model = make_pipeline(dsurv.HazardRegression(frailty="id")).fit(X[::2], y[::2])
    marginal = scorer(name)(model, X[1::2], y[1::2])
    assert marginal == pytest.approx(by_hand(name, model[0], X[1::2].drop(columns="id"), y[1::2]))
    known = scorer(name, cluster_effects=True)(model, X[1::2], y[1::2])
    assert known == pytest.approx(by_hand(name, model[0], X[1::2], y[1::2]))
    assert known > marginal


def test_aalens_deviance_misses_no_event():
    X, y = np.zeros((4, 1)), make_target([1, 3, 3, 3], [1, 1, 0, 0])
    model = AalenRidge(alpha=1.0).fit(X, y)
    new = make_target([2], [1])
    expected = by_hand("neg_deviance", model, X[:1], new, times=[1, 2, 3])
    assert scorer("neg_deviance")(model, X[:1], new) == pytest.approx(expected)
    assert expected < -60


def test_bad_input():
    X, y, _ = random_problem(0)
    with pytest.raises(ValueError, match="name must be one of"):
        scorer("brier")
    with pytest.raises(TypeError, match="takes 'max_time', but not 'times'"):
        scorer("uno", times=[1])
    with pytest.raises(TypeError, match="must be a fitted dsurv model"):
        scorer("neg_brier")(HazardLasso(), X, y)
    with pytest.raises(ValueError, match="X has 79 rows"):
        scorer("neg_brier")(Constant(), X[1:], y)


@pytest.mark.parametrize("model", [dsurv.HazardRegression(), dsurv.AalenRidge()], ids=str)
def test_the_brier_score_follows_a_models_spells(model):
    X, y, _ = random_problem(1, n=200)
    times = model.fit(X, y).times_
    survival = model.predict_survival(X, given=y["entry"])
    expected = -metrics.integrated_brier_score(y, survival, times)
    assert scorer("neg_brier")(model, *split_spells(X, y, 0)[:2]) == pytest.approx(expected)
