"""dsurv leaves its host as it found it, and gives the same answer wherever it is called.

Tests that need a new interpreter run this file as a script, naming one of its functions. So the
heavy libraries are imported only where they are used.
"""

import contextlib
import copy
import gc
import locale
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal
from threadpoolctl import threadpool_info

import dsurv

HEAVY = {"formulaic", "matplotlib", "pandas", "sklearn"}


def make_inputs(order="C", dtype=np.float64):
    """Already of the types that the core reads, which is when a copy could be left out."""
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=(240, 4)), dtype, order=order)
    cluster = np.arange(240) // 6
    rate = np.exp(X[:, 0] - 0.5 * X[:, 1] + rng.normal(size=40)[cluster])
    time = np.minimum(np.ceil(rng.exponential(5 / rate)), 8)
    event = (time < 8) & (rng.random(240) < 0.9)
    return SimpleNamespace(
        X=X,
        y=dsurv.make_target(time, event),
        causes=dsurv.make_target(time, event, cause=rng.integers(1, 3, 240)),
        weight=rng.integers(1, 4, 40)[cluster].astype(float),
        cluster=cluster,
        alphas=np.array([0.05, 0.01]),
        groups=np.array([0, 1, 2, 2]),
        factors=np.array([1, 0.5, 1, 1]),
        times=np.array([2.0, 4.0, 6.0]),
        coef=np.array([1.0, -0.5, 0, 0]),
        baseline=np.full(5, -1.0),
        survival=np.sort(rng.random((240, 3)))[:, ::-1].copy(),
    )


ARRAY_JOBS = {
    "target": lambda d: dsurv.make_target(d.y["time"], d.y["event"], subject=np.arange(240)),
    "lasso": lambda d: dsurv.lasso_path(
        d.X, d.y, alphas=d.alphas, groups=d.groups, penalty_factor=d.factors, sample_weight=d.weight
    ),
    "lasso causes": lambda d: dsurv.lasso_path(d.X, d.causes, n_alphas=10),
    "lasso frailty": lambda d: dsurv.lasso_path(d.X, d.y, n_alphas=5, frailty=d.cluster),
    "boost": lambda d: dsurv.boost_path(d.X, d.y, cv=4, n_jobs=2, sample_weight=d.weight),
    "boost causes": lambda d: dsurv.boost_path(d.X, d.causes, n_estimators=30, groups=d.groups),
    "boost frailty": lambda d: dsurv.boost_path(d.X, d.y, n_estimators=30, frailty=d.cluster),
    "aalen": lambda d: dsurv.aalen_path(d.X, d.y, alpha="cv", n_jobs=-1, sample_weight=d.weight),
    "simulate": lambda d: dsurv.simulate.discrete_hazard(d.X, d.coef, d.baseline, random_state=0).y,
    "concordance": lambda d: dsurv.metrics.concordance_index(
        d.y, d.X[:, 0], method="uno", sample_weight=d.weight
    ),
    "brier": lambda d: dsurv.metrics.integrated_brier_score(d.y, d.survival, d.times),
}


def frame_of(d):
    """A frame whose numbers are views of the arrays."""
    region = np.array(["north", "south", "west"])[d.cluster % 3]
    columns = dict(zip("abcd", d.X.T, strict=True), region=region, id=d.cluster)
    return import_module("pandas").DataFrame(columns, copy=False)


FITS = {
    "regression": lambda d: dsurv.HazardRegression().fit(d.X, d.y, d.weight),
    "regression causes": lambda d: dsurv.HazardRegression().fit(d.X, d.causes),
    "regression frailty": lambda d: dsurv.HazardRegression(frailty="id").fit(frame_of(d), d.y),
    "regression formula": lambda d: dsurv.HazardRegression(
        formula="s(a) + tv(b) + scale(c) + C(region)", cluster="id"
    ).fit(frame_of(d), d.y),
    "tuned lasso": lambda d: dsurv.HazardLasso().fit(d.X, d.y, d.weight),
    "resampled lasso": lambda d: dsurv.HazardLasso(alpha="cv", cv=3, n_jobs=2).fit(d.X, d.y),
    "boosting": lambda d: dsurv.HazardBoosting(cv=4).fit(d.X, d.y, d.weight),
    "least squares": lambda d: dsurv.AalenRidge(alpha=0).fit(d.X, d.y, d.weight),
    "ridge": lambda d: dsurv.AalenRidge(cluster="id").fit(frame_of(d), d.y),
}
JOBS = ARRAY_JOBS | FITS


def predictions(model, d):
    X = frame_of(d) if hasattr(model, "feature_names_in_") else d.X
    return [
        model.predict(X),
        model.predict_hazard(X, d.times),
        model.predict_survival(X, d.times, given=1),
        model.predict_median(X),
        model.summary().to_numpy(float),
    ]


def arrays_in(thing, seen=None):
    """Every array that can be reached from `thing` through containers and attributes."""
    seen = {} if seen is None else seen
    if id(thing) in seen or callable(thing) or isinstance(thing, type(sys)):
        return
    seen[id(thing)] = thing
    if isinstance(thing, np.ndarray):
        yield thing
    for part in gc.get_referents(thing):
        yield from arrays_in(part, seen)


def answer(name, d):
    result = JOBS[name](d)
    if name in FITS:
        return predictions(result, d)
    return [result] if isinstance(result, float) else list(arrays_in(result))


def every_answer():
    d = make_inputs()
    return {name: answer(name, d) for name in JOBS}


def in_new_interpreter(function, *arguments):
    command = [sys.executable, __file__, function.__name__, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def print_heavy_imports():
    d = make_inputs()
    for job in ARRAY_JOBS.values():
        job(d)
    with contextlib.redirect_stdout(None):
        dsurv.show_config()
    print(sorted(HEAVY & set(sys.modules)))


@pytest.mark.slow
def test_array_level_functions_load_no_heavy_library():
    assert in_new_interpreter(print_heavy_imports) == "[]\n"


def test_the_import_alone_loads_no_library():
    script = "import sys, dsurv; print(sorted({'numpy', 'scipy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def global_state():
    matplotlib, pandas, sklearn = map(import_module, ["matplotlib", "pandas", "sklearn"])
    tiny, one = np.float64(5e-324), np.float64(1)
    return {
        "warnings": (list(warnings.filters), warnings.showwarning),
        "numpy": (np.geterr(), np.get_printoptions()),
        "scipy": import_module("scipy.special").geterr(),
        "random": (random.getstate(), np.random.get_state()),  # noqa: NPY002
        # As bytes, since a CPU that flushes subnormals also compares them as zero.
        "subnormals": (tiny + tiny).tobytes(),
        "rounding": (one + 1e-17, one - 1e-17, -one - 1e-17),
        "environment": (dict(os.environ), os.getcwd(), list(sys.path)),
        "interpreter": (sys.getrecursionlimit(), gc.isenabled(), sys.stdout, sys.excepthook),
        "locale": locale.setlocale(locale.LC_ALL),
        "thread pools": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "threads": threading.enumerate(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "matplotlib": dict(matplotlib.rcParams),
        "pandas": [pandas.get_option(f"display.{name}") for name in ("width", "precision")],
        "sklearn": (sklearn.get_config(), sorted(vars(sklearn.pipeline.Pipeline))),
    }


def use_everything():
    every_answer()
    d = make_inputs()
    model = FITS["tuned lasso"](d)
    dsurv.plot.survival(model, d.X[:3]), dsurv.plot.path(model), dsurv.plot.life_table(d.y)
    dsurv.life_table(d.y), dsurv.to_person_period(frame_of(d), d.y)
    dsurv.stability_selection(dsurv.HazardLasso(), d.X, d.y, n_selected=1, n_pairs=4)
    dsurv.HazardBoosting(cv=3, random_state=None).fit(d.X, d.y)
    dsurv.simulate.bere_design()
    FITS["least squares"](d).tests()
    with pytest.raises(ValueError, match="X is missing"):
        dsurv.lasso_path(d.X * np.nan, d.y)


def compare_global_state(folder):
    # What the libraries do when they are first loaded is their own affair.
    for name in ["formulaic", "scipy.stats", "sklearn.model_selection", "sklearn.pipeline"]:
        import_module(name)
    import_module("matplotlib.pyplot").switch_backend("agg")
    os.chdir(folder)
    before = global_state()
    for name in dir(dsurv):
        getattr(dsurv, name)
    use_everything()
    assert_equal(global_state(), before)


@pytest.mark.slow
def test_nothing_global_changes_and_nothing_is_printed_or_written(tmp_path):
    assert in_new_interpreter(compare_global_state, tmp_path) == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", JOBS)
def test_our_code_never_swaps_the_warnings_filters(name, monkeypatch):
    """catch_warnings restores them, but not where two threads overlap."""
    d, callers, enter = make_inputs(), [], warnings.catch_warnings.__enter__
    answer(name, d)

    def record(self):
        callers.append(sys._getframe(1).f_globals["__name__"].partition(".")[0])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", record)
    answer(name, d)
    assert "dsurv" not in callers


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(("order", "dtype"), [("C", float), ("F", float), ("F", np.float32)])
def test_the_callers_arrays_are_neither_changed_nor_kept(name, order, dtype):
    d = make_inputs(order, dtype)
    before = copy.deepcopy(vars(d))
    result = JOBS[name](d)
    outputs = predictions(result, d) if name in FITS else []
    assert_equal(vars(d), before)
    assert all(given.flags.writeable for given in vars(d).values())
    held = list(arrays_in([result, outputs]))
    assert not [key for key, given in vars(d).items() for a in held if np.shares_memory(a, given)]


@pytest.mark.parametrize("name", JOBS)
def test_read_only_arrays_are_taken(name):
    d = make_inputs("F")
    expected = answer(name, d)
    for given in vars(d).values():
        given.flags.writeable = False
    assert_equal(answer(name, d), expected)


@pytest.mark.parametrize("name", JOBS)
def test_writing_to_a_result_does_not_reach_the_next_fit(name):
    d = make_inputs()
    expected = copy.deepcopy(answer(name, d))
    result = JOBS[name](d)
    parts = result if name in ARRAY_JOBS else [getattr(result, key) for key in public(result)]
    for array in arrays_in(parts):
        if array.flags.writeable and array.dtype.kind == "f":
            array.fill(np.nan)
    assert_equal(answer(name, d), expected)


def public(model):
    return [key for key in vars(model) if key.endswith("_")]


@pytest.mark.parametrize("name", FITS)
def test_a_frame_is_not_changed_and_may_change_later(name):
    d = make_inputs()
    template = FITS[name](d)
    frame = frame_of(d) if hasattr(template, "feature_names_in_") else frame_of(d).iloc[:, :4]
    frame, original = frame.copy(), frame.copy()
    expected = template.fit(frame, d.y).predict_survival(frame), template.summary().to_numpy(float)
    assert frame.equals(original)
    frame.iloc[:, :4] = 0.0
    assert_equal(
        (template.predict_survival(original), template.summary().to_numpy(float)), expected
    )


def at_once(function, count):
    """Call `function` on `count` threads that start together and take turns often."""
    start, interval = threading.Barrier(count), sys.getswitchinterval()

    def call(number):
        start.wait()
        return function(number)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(call, range(count)))
    finally:
        sys.setswitchinterval(interval)


def fit_first_in_threads():
    d, names = make_inputs(), list(JOBS)
    threaded = at_once(lambda number: answer(names[number % len(names)], d), 2 * len(names))
    assert_equal(threaded, 2 * list(every_answer().values()))


@pytest.mark.slow
def test_threads_give_the_serial_result_from_the_first_import_on():
    assert in_new_interpreter(fit_first_in_threads) == ""


def ask_for_every_name_in_threads():
    names = [name for name in dir(dsurv) if not name.startswith("_")]
    found = at_once(lambda number: getattr(dsurv, names[number]), len(names))
    assert [own.__name__.rpartition(".")[2] for own in found] == names


@pytest.mark.slow
def test_threads_can_each_be_first_to_use_a_name():
    assert in_new_interpreter(ask_for_every_name_in_threads) == ""


@pytest.mark.parametrize("name", FITS)
def test_threads_share_a_model(name):
    d = make_inputs()
    shared, expected = FITS[name](d), answer(name, d)
    assert_equal(at_once(lambda _: predictions(shared, d), 6), 6 * [expected])


def fit_after_fork():
    expected = every_answer()  # so that the children inherit whatever a threaded fit leaves
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pending = [pool.apply_async(every_answer) for _ in range(2)]
        assert_equal([result.get(timeout=300) for result in pending], 2 * [expected])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there is forking safe")
def test_a_forked_child_gives_the_serial_result():
    assert in_new_interpreter(fit_after_fork) == ""


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
