"""What needs an interpreter of its own: builds and Ctrl-C."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dsurv._core.kernels.dispatch import ACTIVE, SUPPORTED

NUMERICAL = [
    "likelihood/test_sweep.py",
    "likelihood/test_series.py",
    "likelihood/test_causes.py",
    "likelihood/test_frailty.py",
    "likelihood/test_frailty_entry.py",
    "models/test_references.py",
    "lasso",
    "boosting",
    "aalen/test_aalen.py",
    "aalen/test_aalen_shortcuts.py",
    "terms/test_effects.py",
]


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("build", [build for build in SUPPORTED if build != ACTIVE])
def test_every_other_build(build):
    active = python(
        "-c", "from dsurv._core.kernels.dispatch import *; print(ACTIVE)", DSURV_SIMD=build
    )
    assert active.stdout.strip() == build
    files = [str(Path(__file__).parents[1] / name) for name in NUMERICAL]
    simulations = "recovers_the_truth or unbiased or sampled_unequally"
    options = "-qx", "-p", "no:cacheprovider", "-k", f"not ({simulations})"
    result = python("-m", "pytest", *options, *files, DSURV_SIMD=build)
    assert result.returncode == 0, result.stdout[-3000:]


def test_an_unknown_build_is_refused():
    assert (
        "DSURV_SIMD is 'sse9'"
        in python("-c", "import dsurv.solvers.lasso.path", DSURV_SIMD="sse9").stderr
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    "call",
    [
        "lasso_path(X, y, n_alphas=10_000, link='probit')",
        "boost_path(X, y, n_estimators=10**6)",
        "boost_path(X, y, n_estimators=10**6, cv=4, n_jobs=2)",
        "aalen_path(rng.normal(size=(50_000, 300)), y)",
    ],
)
def test_ctrl_c_stops_a_fit_that_would_take_many_minutes(call):
    script = f"""
import signal, numpy as np
from dsurv import aalen_path, boost_path, lasso_path, make_target
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X = rng.normal(size=(50_000, 5))
y = make_target(rng.integers(1, 4000, 50_000), X[:, 0] > 0)
print("ready", flush=True)
{call}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            trace = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "KeyboardInterrupt" in trace
