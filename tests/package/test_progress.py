"""A long fit shows a bar to someone who is watching, and to nobody else."""

import gc
import io
import signal
import sys
import threading

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import dsurv

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 40))
Y = dsurv.make_target(rng.geometric(0.1 / (1 + np.exp(X[:, 0]))).clip(1, 30), X[:, 1] < 1)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """What a call writes to a stream, as if it had taken long. Only counting frees the bar."""
    monkeypatch.setattr("dsurv.solvers.progress._DELAY", 0.0)

    def run(call, stream):
        monkeypatch.setattr(sys, "stderr", stream)
        gc.disable()
        try:
            kept = call()
            return stream.getvalue(), kept
        finally:
            gc.enable()

    return run


@pytest.mark.parametrize(
    ("call", "steps"),
    [
        (lambda: dsurv.lasso_path(X, Y), "of 100"),
        (lambda: dsurv.HazardLasso(alpha="cv", cv=3, n_alphas=10, n_jobs=2).fit(X, Y), "of 3"),
        (lambda: dsurv.HazardBoosting(n_estimators=200).fit(X, Y), "of 200"),
        (lambda: dsurv.HazardRegression(link="probit").fit(X, Y), ""),
        (lambda: dsurv.AalenRidge(cv=3).fit(X, Y), ""),
    ],
)
def test_a_terminal_gets_a_bar_that_is_cleared(shown, call, steps):
    text, _ = shown(call, Terminal())
    assert "Fitting for" in text
    assert steps in text
    assert not text.rstrip("\r").rpartition("\r")[2].strip()


def test_a_quick_fit_shows_nothing(shown, monkeypatch):
    monkeypatch.setattr("dsurv.solvers.progress._DELAY", 1e6)
    assert shown(lambda: dsurv.lasso_path(X, Y), Terminal())[0] == ""


def test_a_pipe_a_search_and_a_study_get_none(shown, tmp_path):
    model = dsurv.HazardBoosting(n_estimators=200)
    search = GridSearchCV(model, {"link": ["logit"]}, cv=2)
    study = dsurv.Study(
        generator=dsurv.simulate.design,
        scenarios={"n": [20_000], "coef": [(1.0,) * 40]},
        methods={"boosting": model},
        measures=["mse_beta"],
    )
    assert shown(lambda: model.fit(X, Y), io.StringIO())[0] == ""
    assert shown(lambda: search.fit(X, Y), Terminal())[0] == ""
    text, results = shown(lambda: study.run(tmp_path / "study", 1, n_jobs=None), Terminal())
    assert "Fitting for" not in text
    assert results.failures().empty


def test_an_interrupted_fit_clears_its_bar(monkeypatch):
    class Impatient(Terminal):
        def write(self, text):
            if "1,000,000" in text and "1,000,000" not in self.getvalue():
                threading.Timer(0.005, signal.raise_signal, [signal.SIGINT]).start()
            return super().write(text)

    monkeypatch.setattr("dsurv.solvers.progress._DELAY", 0.0)
    monkeypatch.setattr(sys, "stderr", stream := Impatient())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as kept:
            dsurv.boost_path(X, Y, n_estimators=10**6, baseline=dsurv.PSpline())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert kept.tb
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip()
