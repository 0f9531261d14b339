"""Compiles a small package against the installed dsurv."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LINKS
from problems import random_problem

import dsurv

GUEST = """
from cpython.pythread cimport (
    PyThread_allocate_lock, PyThread_release_lock, PyThread_start_new_thread, PyThread_type_lock,
)

cdef extern from "pythread.h":
    int PyThread_acquire_lock_timed(void*, long long, int)

def prepare(kind, X, y, **options):
    if kind == "lasso":
        return capi.prepare_lasso(X, y, options)
    return capi.prepare_boosting(X, y, options)

def fit_lasso(model, alpha):
    return capi.fit_lasso(model, alpha)

def boost(model, count):
    return capi.boost(model, count)

def results(model, const double[:, ::1] rows):
    cdef double[::1] coef = np.empty(capi.n_columns(model))
    cdef double[::1] baseline = np.empty(capi.n_periods(model))
    cdef double[:, ::1] hazard = np.empty((len(rows), len(baseline)))
    with nogil:
        capi.get_fit(model, &coef[0], &baseline[0])
        capi.predict_hazard(model, &rows[0, 0], rows.shape[0], &hazard[0, 0])
    return np.asarray(coef), np.asarray(baseline), np.asarray(hazard), capi.first_period(model)

cdef PyThread_type_lock done = PyThread_allocate_lock()

cdef void work(void* model) noexcept nogil:
    capi.fit_lasso(<object>model, 1e-4)
    capi.refit(<object>model)
    PyThread_release_lock(done)

def finishes_while_the_gil_is_held(model):
    PyThread_acquire_lock_timed(done, -1, 0)
    PyThread_start_new_thread(work, <void*>model)
    return PyThread_acquire_lock_timed(done, 60_000_000, 0) == 1
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    page = (Path(__file__).parents[2] / "docs/cython.md").read_text(encoding="utf-8")
    (folder / "guest").mkdir()
    (folder / "guest/__init__.py").touch()
    example = re.search(r"```cython\n(.*?)```", page, re.S)[1]
    (folder / "guest/fits.pyx").write_text(example + GUEST)
    # Cython looks along sys.path, on which an editable install does not lie.
    home = str(Path(dsurv.__file__).parents[1])
    built = subprocess.run(
        [sys.executable, "-m", "Cython.Build.Cythonize", "-3i", "guest/fits.pyx"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": home, "CFLAGS": "-O0"},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stdout + built.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return import_module("guest.fits")


@pytest.mark.slow
def test_the_manuals_example(guest):
    def fit(seed):
        X, y, _ = random_problem(seed, 200)
        alpha = 0.3 * dsurv.lasso_path(X, y, link="cloglog", n_alphas=1).alphas[0]
        expected = dsurv.HazardLasso(alpha=alpha, link="cloglog").fit(X, y).predict_survival(X)
        found, converged = guest.survival(X, y, X, 0.3)
        return converged and np.allclose(found, expected, atol=1e-7)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fit, range(8)))


@pytest.mark.slow
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("baseline", [dsurv.PSpline(), dsurv.PerPeriod()], ids=str)
def test_fits_are_those_of_the_estimators(guest, link, baseline):
    X, y, weight = random_problem(1, 100)
    y["event"] &= y["time"] != 3
    y["time"], y["entry"] = y["time"] + 4, y["entry"] + 4
    options = {"link": link, "baseline": baseline, "groups": [0, 1, 2, 1, 0, 3]}
    lasso = guest.prepare("lasso", X, y, sample_weight=weight, tol=1e-8, **options)
    booster = guest.prepare("boosting", X, y, sample_weight=weight, **options)
    for alpha, count in ((0.01, 20), (0.003, 40), (0.02, 60)):
        assert guest.fit_lasso(lasso, alpha) == 1
        guest.boost(booster, 20)
        for own, model in (
            (lasso, dsurv.HazardLasso(alpha=alpha, refit=False, tol=1e-8, **options)),
            (booster, dsurv.HazardBoosting(n_estimators=count, **options)),
        ):
            model.fit(X, y, weight)
            expected = model.coef_, model.baseline_, model.predict_hazard(X), 5
            for found, wanted in zip(guest.results(own, X), expected, strict=True):
                assert_allclose(found, wanted, atol=1e-5)


def test_a_long_fit_never_takes_the_gil(guest):
    X, y, _ = random_problem(0, 20_000, 150)
    assert guest.finishes_while_the_gil_is_held(guest.prepare("lasso", X, y))


def test_mistakes_raise(guest):
    X, y, _ = random_problem(0)
    model = guest.prepare("lasso", X, y)
    with pytest.raises(TypeError, match="options holds 'lambda_'"):
        guest.prepare("lasso", X, y, lambda_=1)
    with pytest.raises(TypeError, match="must come from prepare_boosting"):
        guest.boost(model, 1)
    with pytest.raises(TypeError, match="must come from prepare_lasso or"):
        guest.results(None, X)
    with pytest.raises(ValueError, match="alpha must be"):
        guest.fit_lasso(model, np.nan)
    with pytest.raises(ValueError, match="Row 0 of rows"):
        guest.results(model, X * np.nan)
