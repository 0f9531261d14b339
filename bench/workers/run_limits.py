import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyximport
from harness import FOLDER, SETTINGS, answer, load, measure

import dsurv
from dsurv._core.likelihood.cells import Cells
from dsurv._core.likelihood.loss import Loss

sys.path.append(str(Path(dsurv.__file__).parent.parent))  # where Cython finds the .pxd files
pyximport.install(build_dir=FOLDER, language_level=3)
import kernels  # noqa: E402

rng = np.random.default_rng(0)


def seconds(call: Callable[..., object], *arguments: object) -> float:
    return measure(lambda: call(*arguments))[1]["seconds"]


def aligned(*shape: int) -> np.ndarray:
    """Random numbers by column, which start on a cache line as the library's do."""
    size = np.prod(shape)
    values = rng.random(size + 8)
    return values[-values.ctypes.data % 64 // 8 :][:size].reshape(shape, order="F")


def sweep(link: str) -> dict[str, float]:
    order = np.argsort(load("time"), kind="stable")
    stop, n, q = load("time")[order].astype(np.intp), len(order), int(load("time").max())
    cells = Cells(0 * stop, stop, np.ones(n), load("event")[order], np.empty((q, 0)), link)
    baseline = np.full(q, -2.0 if link == "probit" else -4.0)
    ours = seconds(Loss(cells).gradients, baseline, rng.normal(scale=0.5, size=(1, n)))
    cached = -aligned(2048)
    return {"ours": ours / stop.sum(), "exp": seconds(np.exp, cached, aligned(2048)) / 2048}


def dots(n: int, p: int) -> dict[str, float]:
    X, residual, out = aligned(n, p), aligned(n), np.zeros(p)
    kernels.dots(X, residual, out)
    np.testing.assert_allclose(out, residual @ X)
    ours = seconds(kernels.dots, X, residual, out)
    return {"ours": X.nbytes / ours, "gemv": X.nbytes / seconds(np.dot, residual, X)}


def gram(n: int, p: int) -> dict[str, float]:
    X, weight, out = aligned(n, p), aligned(n), np.zeros((p, p))
    weighted, triangle = X * weight[:, None], n * p * (p + 1)
    kernels.gram(X, weight, out)
    np.testing.assert_allclose(np.tril(out), np.tril(X.T @ weighted))
    return {
        "ours": triangle / seconds(kernels.gram, X, weight, out),
        "syrk": triangle / seconds(np.dot, X.T, X),
        "gemm": 2 * n * p * p / seconds(np.dot, X.T, weighted),
    }


answer(
    sweep=[sweep(link) for link in SETTINGS["links"]],
    dots=[dots(*shape) for shape in SETTINGS["dots"]],
    gram=[gram(*shape) for shape in SETTINGS["gram"]],
)
