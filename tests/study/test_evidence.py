"""A folder takes a study again if, and only if, its stored fits come out the same."""

import errno
import json
import shutil
import socket
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import SoftFileLease
from pandas.testing import assert_frame_equal

import dsurv
from dsurv import HazardLasso, HazardRegression, PSpline, Results, Study
from dsurv.simulate import design
from dsurv.study import evidence, locking

FIXTURES = Path(__file__).parents[1] / "fixtures"


def study(method=None, **changes):
    settings = {
        "fixed": {"coef": [1, -1], "p": 5},
        "scenarios": {"n": [60, 90]},
        "methods": {"own": method or HazardLasso()},
        "measures": ["fp", "seconds"],
    }
    return Study(**settings | changes)


def run(one, where, replicates=4, **options):
    return one.run(where, replicates, n_jobs=None, **options)


def contents(where):
    return {path: path.read_bytes() for path in Path(where).rglob("*") if path.is_file()}


def assert_refused(action, where, message):
    before = contents(where)
    with pytest.raises(ValueError, match=message):
        action()
    assert contents(where) == before


def test_a_change_outside_a_methods_own_code_is_refused(tmp_path):
    file, out = tmp_path / "scale", tmp_path / "out"
    one = study(lambda X, y: X[0] * float(file.read_text()))
    file.write_text("1")
    run(one, out)
    file.write_text("1.00001")  # which no measure shows
    assert_refused(lambda: run(one, out, 8), out, "method 'own': replicate . has other estimates")
    file.write_text("1.000000001")  # as another processor might
    assert run(one, out, 8).counts()["done"] == 16


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HazardLasso(), HazardLasso(n_jobs=2)),
        (HazardLasso(), lambda X, y: HazardLasso().fit(X, y)),
        (lambda X, y: HazardLasso().fit(X, y).coef_, HazardLasso()),
        (lambda X, y: X[0] * 2, lambda X, y: X[0] + X[0]),
    ],
)
def test_a_change_that_changes_nothing_is_accepted_across_versions(tmp_path, before, after):
    run(study(before, measures=["mse_beta"]), tmp_path / "a")
    file = tmp_path / "a/study.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": "0.0.1"}))
    resumed, fresh = (run(study(after, measures=["mse_beta"]), tmp_path / x, 7) for x in "ab")
    assert_frame_equal(resumed.replicates(), fresh.replicates())


def test_a_change_in_one_replicate_of_many_is_found_where_the_settings_show_one(tmp_path):
    class Own:
        def __init__(self, odd):
            self.odd = odd

        def fit(self, X, y):
            self.coef_ = X[0] + (X[0, 0] == self.odd)

    run(study(Own(None)), tmp_path, 25)
    odd = study().draw({"n": 90}, 11).X[0, 0]
    assert_refused(lambda: run(study(Own(odd)), tmp_path, 30), tmp_path, "replicate 11")


def test_a_changed_generator_is_refused_even_for_a_new_method_or_scenario(tmp_path):
    shift = [0.0]

    def generator(n, coef, p, random_state):
        return design(n, coef, p=p, baseline=np.full(8, -2 + shift[0]), random_state=random_state)

    run(study(generator=generator), tmp_path)
    shift[0] = 0.5
    for change in ({}, {"methods": {"new": HazardLasso()}}, {"scenarios": {"n": [70]}}):
        one = study(generator=generator, **change)
        assert_refused(lambda one=one: run(one, tmp_path), tmp_path, "its generator or")


def test_a_changed_method_is_refused_in_a_run_of_new_scenarios(tmp_path):
    fixed = {"n": 60, "p": 5}
    run(study(lambda X, y: X[0], fixed=fixed, scenarios={"coef": [[1, 0]]}), tmp_path)
    other = study(lambda X, y: X[1], fixed=fixed, scenarios={"coef": [[1, 1]]})
    assert_refused(lambda: run(other, tmp_path), tmp_path, "method 'own'")


def test_a_changed_measure_is_refused_and_a_timing_can_be_left_out(tmp_path):
    def measured(power, **changes):
        own = {
            "size": lambda t: np.sum(t.coef**power),
            "clock": lambda t: time.perf_counter_ns() % 9973,
        }
        return study(measures=[own], **changes)

    run(measured(2), tmp_path)
    assert_refused(lambda: run(measured(2), tmp_path, 6), tmp_path, r"unchecked=\['clock'\]")
    assert run(measured(2, unchecked=["clock"]), tmp_path, 6).counts()["done"] == 12
    assert_refused(lambda: run(measured(4), tmp_path, 8), tmp_path, "its measure 'size'")
    alone = measured(4, methods={"new": HazardLasso()})
    assert_refused(lambda: run(alone, tmp_path), tmp_path, "List 'own' too")


def test_a_method_that_is_not_reproducible_is_told_so(tmp_path):
    one = study(lambda X, y: np.random.default_rng().normal(size=5))
    with pytest.warns(UserWarning, match="'own' is not reproducible.*cannot be resumed"):
        run(one, tmp_path, 25)
    assert_refused(lambda: run(one, tmp_path, 30), tmp_path, "'own' is not reproducible")
    assert_refused(lambda: run(one, tmp_path / "new", shard=(1, 2)), tmp_path, "not be merged")


def test_a_mended_method_is_refused_until_its_failures_are_deleted(tmp_path):
    run(study(lambda X, y: 1 / 0), tmp_path)
    assert_refused(lambda: run(study(), tmp_path), tmp_path, "no longer fails")
    file = tmp_path / "replicates.csv"
    file.write_text(file.read_text().splitlines(keepends=True)[0])
    assert run(study(), tmp_path).counts()["failed"] == 0


def test_shards_of_two_methods_are_not_merged(tmp_path):
    scale = [1.0]
    one = study(lambda X, y: X[0] * scale[0])
    run(one, tmp_path, 9, shard=(2, 3))
    scale[0] = 2.0
    run(one, tmp_path, 9, shard=(3, 3))
    assert_refused(lambda: dsurv.merge_results(tmp_path), tmp_path, "shard-3-of-3 .* method 'own'")
    shutil.rmtree(tmp_path / "shard-2-of-3")
    run(one, tmp_path, 1)
    assert dsurv.merge_results(tmp_path).counts()["done"] == 8
    scale[0] = 3.0
    assert_refused(lambda: run(one, tmp_path, 9, shard=(1, 3)), tmp_path, "method 'own'")


@pytest.mark.parametrize("changed", [20, 25, 31])
def test_a_change_in_any_one_scenario_is_found(tmp_path, monkeypatch, changed):
    monkeypatch.setattr("dsurv.study.verification._QUICK", 0)  # as for a slow method
    odd = [None]
    one = study(lambda X, y: X[0] + (len(X) == odd[0]), scenarios={"n": list(range(20, 32))})
    run(one, tmp_path / "whole", 2)
    run(one, tmp_path / "parts", shard=(1, 2))
    odd[0] = changed
    assert_refused(lambda: run(one, tmp_path / "whole"), tmp_path, "method 'own'")
    run(one, tmp_path / "parts", shard=(2, 2))
    assert_refused(lambda: dsurv.merge_results(tmp_path / "parts"), tmp_path, "method 'own'")


def test_a_method_that_no_longer_fails_now_and_then_is_another(tmp_path, monkeypatch):
    monkeypatch.setattr("dsurv.study.verification._QUICK", 0)
    fallback = [None]
    one = study(lambda X, y: X[0] if X[0, 0] < 1.5 else fallback[0])
    assert 0 < run(one, tmp_path, 20).counts()["failed"] < 8
    run(one, tmp_path, 21)
    fallback[0] = np.zeros(5)
    assert_refused(lambda: run(one, tmp_path, 40), tmp_path, "no longer fails")


def test_what_a_fixed_function_holds_is_checked_in_a_run_of_new_scenarios(tmp_path):
    def generator(n, effect, random_state):
        return design(n, [effect()], random_state=random_state)

    def holding(value, n):
        return study(generator=generator, fixed={"effect": lambda: value}, scenarios={"n": [n]})

    run(holding(1, 60), tmp_path)
    assert_refused(lambda: run(holding(5, 90), tmp_path), tmp_path, "generator or its arguments")
    assert run(holding(1, 90), tmp_path).counts()["done"] == 8


def functions(*shapes):
    def generator(shape, random_state):
        return design(50, [shape(1.0)], random_state=random_state)

    settings = {"generator": generator, "fixed": {}, "measures": ["estimate_0"]}
    return study(
        HazardRegression(baseline=PSpline(penalty=1)), scenarios={"shape": list(shapes)}, **settings
    )


def test_a_scenarios_function_is_known_by_its_name_and_judged_by_its_data(tmp_path):
    first = run(functions(lambda x: x, lambda x: -x), tmp_path).replicates()
    assert first["shape"].unique().tolist() == ["<lambda>()", "<lambda>() 2"]
    rewritten = functions(lambda z: z * 1, lambda z: 0 - z)
    assert_frame_equal(run(rewritten, tmp_path).replicates(), first)
    assert rewritten.trial(first.iloc[-1], 3, "own").coef[0] == first["estimate_0"].iloc[-1]
    swapped = functions(lambda x: -x, lambda x: x)
    assert_refused(lambda: run(swapped, tmp_path), tmp_path, "its generator")


def format_1(method):
    measures = ["mse_beta", {"first_value": lambda trial: trial.draw.X[0, 0]}]
    return study(methods={"lasso": method}, measures=measures, seed=3)


def test_format_1_resumes_on_its_measures(tmp_path):
    out = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "out")
    before = Results(out).replicates()
    # The defaults are no longer those that made this folder.
    assert_refused(lambda: run(format_1(HazardLasso()), out), out, "method 'lasso'.*'mse_beta'")
    after = run(format_1(HazardLasso(alpha="bic", baseline=PSpline())), out).replicates()
    assert_frame_equal(after[after["replicate"] < 2].reset_index(drop=True), before)
    assert len(pd.read_csv(out / "replicates.csv")) == len(after) == len(before) + 4


def test_format_1_keeps_the_seeds_of_scenarios_that_hold_code(tmp_path):
    out = shutil.copytree(FIXTURES / "study-format-1-code", tmp_path / "out")
    one = functions(lambda x: x, partial(lambda x, k: k * x, k=-1))
    rows = run(one, out, 4, shard=(2, 2)).replicates()
    assert one.trial({"shape": one.scenarios[1]["shape"]}, 3, "own").coef == rows["estimate_0"][3]
    merged = dsurv.merge_results(out)
    assert merged.counts() == {"done": 8, "failed": 0, "warned": 0, "missing": 0}
    assert run(one, out, 5).counts() == {"done": 10, "failed": 0, "warned": 0, "missing": 0}


def test_format_2_still_opens_and_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "study-format-2", tmp_path / "out")
    assert run(format_1(HazardLasso(baseline=PSpline())), out, 3).counts()["done"] == 6


@pytest.mark.parametrize(
    "thing",
    [
        np.arange(10**6).reshape(1000, -1),
        pd.DataFrame({"x": [1.0, np.nan, np.inf], "site": list("aba")}),
        [1e300, -np.inf],
    ],
    ids=["large", "frame", "huge"],
)
def test_any_numbers_have_finite_evidence(thing):
    text = evidence.of_fit(thing)[:-1]
    assert np.isfinite(np.array(text.split(), float)).all()
    assert evidence.agree(text, evidence.of_fit(thing)[:-1])
    assert not evidence.agree(
        text, evidence.of_fit(thing[::-1] if len(thing) != 3 else thing[1:])[:-1]
    )


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_without_locks_a_heartbeat_tells_a_live_run_from_a_dead_one(tmp_path, monkeypatch, code):
    def no_lock(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_lock)
    monkeypatch.setattr(locking, "_LEASE_SECONDS", 0.3)
    with SoftFileLease(tmp_path / ".lease", lease_duration=0.3):
        marker = (tmp_path / ".lease").read_text()
        with pytest.raises(ValueError, match="Another run"):
            run(study(), tmp_path)
    (tmp_path / ".lease").write_text(marker.replace(socket.gethostname(), "far"))
    assert run(study(), tmp_path).counts()["done"] == 8
