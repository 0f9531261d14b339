"""A fit that never returns is stopped, and workers treat every method alike."""

import os
import re
import time

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import dsurv
from dsurv import After, HazardLasso, Study
from dsurv.cli import main

pytestmark = pytest.mark.slow


def study(**methods):
    fixed = {"coef": [1, -1], "p": 5}
    return Study(fixed=fixed, scenarios={"n": [60, 90]}, methods=methods, measures=["mse_beta"])


@pytest.fixture(params=["here", "processes", "dask"])
def workers(request):
    if request.param != "dask":
        yield {"n_jobs": None if request.param == "here" else 2}
        return
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        yield {"scheduler": cluster.scheduler_address}


def test_a_fit_is_stopped_even_inside_compiled_code(tmp_path, workers):
    def hangs(X, y):
        return re.match("(a+)+b", "a" * 99) if len(X) == 60 else X[0]  # it keeps the GIL

    others = {"lasso": HazardLasso(), "half": After("lasso", lambda model: model.coef_ / 2)}
    one = study(hangs=hangs, **others)
    results = one.run(tmp_path / "a", 1, timeout=3, **workers)
    assert results.failures()[["n", "method"]].values.tolist() == [[60, "hangs"]]
    assert results.failures()["error"].item() == "TimeoutError: stopped after timeout=3 seconds."
    plain = study(**others).run(tmp_path / "b", 1, n_jobs=None).replicates()
    found = results.replicates().query("method != 'hangs'").reset_index(drop=True)
    assert_frame_equal(found, plain)
    assert one.run(tmp_path / "a", 1, n_jobs=None).counts()["failed"] == 1  # and is not tried again


def test_a_timeout_can_be_added_to_a_study_whose_slow_fits_are_stored(tmp_path):
    one = study(own=lambda X, y: (time.sleep(0.6 * (len(X) == 60)), X[0])[1])
    one.run(tmp_path, 1, n_jobs=None)
    assert one.run(tmp_path, 2, n_jobs=None, timeout=0.4).counts()["done"] == 4


def test_a_death_under_a_timeout_is_that_fits_failure(tmp_path):
    results = study(dies=lambda X, y: os._exit(1) if len(X) == 60 else X[0]).run(
        tmp_path, 1, n_jobs=None, timeout=60
    )
    assert results.counts() == {"done": 2, "failed": 1, "warned": 0, "missing": 0}
    assert "the worker died" in results.failures()["error"].item()


def test_the_file_and_the_command_take_a_timeout(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "stuck.py").write_text("import time\ndef wait(X, y):\n    time.sleep(999)\n")
    text = 'fixed = {n = 30, coef = [1]}\nmethods.own = {use = "stuck:wait"}\nreplicates = 1\n'
    for name, line, options in [("a", "timeout = 0.2", []), ("b", "", ["--timeout", "0.2"])]:
        (file := tmp_path / "study.toml").write_text(text + line)
        assert main(["study", str(file), "--out", str(tmp_path / name), *options]) == 1
        assert "timeout=0.2" in capsys.readouterr().err
    file.write_text(text + "timeout = 0")
    with pytest.raises(ValueError, match="timeout must be"):
        dsurv.read_study(file)


def test_a_large_array_that_a_method_holds_can_be_written(tmp_path, workers):
    scratch = np.zeros(10**6)

    def uses_scratch(X, y):
        scratch[:5] = X[0]
        return scratch[:5].copy()

    assert study(own=uses_scratch).run(tmp_path, 2, **workers).counts()["failed"] == 0


def test_a_dask_worker_with_another_dsurv_is_refused(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("dsurv.study.workers.__version__", "9.9")
    with (
        distributed.LocalCluster(n_workers=1, dashboard_address=None, host="127.0.0.1") as cluster,
        pytest.raises(ValueError, match=r"A Dask worker has dsurv .*, but this run has 9\.9"),
    ):
        study(own=HazardLasso()).run(tmp_path / "out", scheduler=cluster.scheduler_address)
    assert not (tmp_path / "out").exists()
