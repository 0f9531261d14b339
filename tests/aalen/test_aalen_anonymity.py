"""What a saved Aalen model gives away, and its copy on a coarser grid."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from aalen_oracle import random_problem
from numpy.testing import assert_allclose, assert_array_equal

import dsurv
from dsurv import AalenRidge, make_target

REFUSAL = r"coarsen\(\).*include_data=True"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dsurv"


def in_periods(n=600):
    rng = np.random.default_rng(0)
    time = rng.geometric(0.2, n)
    return rng.random((n, 2)), np.minimum(time, 4.0), time <= 4


@pytest.mark.parametrize("alpha", [0, "lcurve", "cv"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_coarser_copy_can_be_saved(alpha, is_weighted, path):
    X, y, weight = random_problem(0, n=600)
    model = AalenRidge(alpha=alpha).fit(X, y, weight if is_weighted else None)
    with pytest.raises(ValueError, match=REFUSAL):
        model.save(path)
    assert not path.exists()
    model.coarsen().save(path)
    loaded = dsurv.load(path)
    times, counts = loaded.times_, np.searchsorted(model.times_, loaded.times_, side="right")
    assert len(times) > 10
    assert np.diff(counts, prepend=0).min() >= 10
    content = path.read_bytes()
    assert not any(
        time.tobytes() in content or repr(float(time)).encode() in content for time in y["time"]
    )
    assert_allclose(loaded.cumulative_coef_, model.cumulative_coef_[counts - 1])
    assert_allclose(loaded.path_.variances, model.path_.variances[counts - 1])
    assert_allclose(loaded.summary(), model.summary())
    raw = model.cumulative_coef_[:, 0] + X @ model.cumulative_coef_[:, 1:].T
    is_highest = (raw == np.maximum.accumulate(raw, axis=1))[:, counts - 1]
    assert is_highest.mean() > 0.5
    found, expected = loaded.predict_survival(X), model.predict_survival(X, times)
    assert_allclose(found[is_highest], expected[is_highest])
    loaded.coarsen().coarsen(times[::2]).save(path)
    assert len(model.times_) == y["event"].sum()


def test_times_that_the_user_gives(path):
    X, y, _ = random_problem(1, n=600, entry=False)
    model = AalenRidge().fit(X, y)
    coarse = model.coarsen([1, 0.5])
    coarse.save(path)
    assert_array_equal(dsurv.load(path).times_, [0.5, 1])
    with pytest.raises(ValueError, match="from 0 to 1"):
        coarse.predict_survival(X, [1.1])
    with pytest.raises(ValueError, match="coarsen"):
        coarse.tests()
    fine = model.coarsen(model.times_[[100, 103, 200]])
    with pytest.raises(ValueError, match=REFUSAL):
        fine.save(path)
    fine.save(path, include_data=True)
    for times in ([], [0, 1], [1e6], [np.nan]):
        with pytest.raises(ValueError, match="times"):
            model.coarsen(times)


def test_periods_with_many_events_are_saved_as_they_are(path):
    X, time, event = in_periods()
    model = AalenRidge().fit(X, make_target(time, event))
    model.save(path)
    assert_array_equal(dsurv.load(path).predict_survival(X), model.predict_survival(X))
    assert_array_equal(model.coarsen().times_, [1, 2, 3, 4])


@pytest.mark.parametrize("kind", ["frequency", "sampling", "last time", "last event"])
def test_one_person_among_many(kind, path):
    (X, time, event), weight = in_periods(), np.ones(600)
    person = np.argmax(event)
    if kind.startswith("last"):
        time[person], event[person] = 5.4321, kind == "last event"
    else:
        weight[person] = 500
    model = AalenRidge(weight_type="sampling" if kind == "sampling" else "frequency")
    with pytest.raises(ValueError, match=REFUSAL):
        model.fit(X, make_target(time, event), weight).save(path)


def test_a_few_people_with_many_events(path):
    subject, entry = np.divmod(np.arange(200), 50)
    time = entry + np.random.default_rng(0).random(200)
    y = make_target(time, np.ones(200), entry=entry, subject=subject)
    AalenRidge().fit(subject[:, None], y).save(path, include_data=True)
    with pytest.raises(ValueError, match="No grid hides"):
        dsurv.load(path).coarsen()


def test_a_file_of_format_1_is_not_passed_on_as_anonymous(path):
    model = dsurv.load(Path(__file__).parents[1] / "fixtures/model-format-1/aalen.dsurv")
    assert not model.fit_.anonymous
    assert "df" not in model.tests()
    model.save(path, include_data=True)
    assert_array_equal(dsurv.load(path).cumulative_coef_, model.cumulative_coef_)
    model.coarsen().save(path)


def test_a_grid_that_one_person_cuts_short_says_so():
    rng = np.random.default_rng(0)
    time = rng.exponential(size=400)
    X = pd.DataFrame({"x": rng.normal(size=400), "rare": time == np.sort(time)[100]})
    with pytest.warns(UserWarning, match=r"before the last 3\d\d of 400 events.*'rare'"):
        AalenRidge(alpha=0).fit(X, dsurv.make_target(time, time > 0)).coarsen()
