"""Installs the peers, and runs each contender in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dsurv._core.dispatch import SUPPORTED

HERE = Path(__file__).parent
HOME = HERE / ".peers"
R_PACKAGES = [
    "r-base=4.4",
    "r-glmnet",
    "r-mboost",
    "r-jsonlite",
    "r-survival",
    "r-timereg",
    "r-lme4",
]
# An environment each: adelie needs NumPy 1, and pins its process to one CPU.
PYTHON_PACKAGES = {
    "adelie": ["adelie", "numpy<2"],
    "glum": ["glum"],
    "survival": ["survival", "pandas"],
    "lifelines": ["lifelines"],
    "statsmodels": ["statsmodels"],
    "pydts": ["pydts"],
}
# The best build, and AVX2 beside it where that is another.
BUILDS = list(dict.fromkeys([SUPPORTED[-1], *(b for b in SUPPORTED if b == "avx2")]))


def install() -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        sys.exit("The R peers come from conda-forge: install micromamba, mamba or conda first.")
    create = [conda, "create", "-qy", "-p", HOME / "r", "--override-channels", "-c", "conda-forge"]
    _once("r", R_PACKAGES, [[*create, *R_PACKAGES]])
    for name, packages in PYTHON_PACKAGES.items():
        pip = [HOME / name / "bin/python", "-m", "pip", "install", "--quiet", *packages]
        _once(name, packages, [[sys.executable, "-m", "venv", HOME / name], pip])


def _once(name: str, packages: list[str], commands: list[list[Any]]) -> None:
    stamp = HOME / name / "requested.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        print(f"Installing {name} into {HOME}", file=sys.stderr)
        shutil.rmtree(HOME / name, ignore_errors=True)
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
        stamp.write_text(" ".join(packages))


@contextmanager
def shared(**arrays: np.ndarray) -> Iterator[Path]:
    """A folder of arrays that both R and Python read: raw doubles, column by column."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, array in arrays.items():
            np.asarray(array, dtype=np.float64).T.tofile(folder / key)
        shapes = {key: np.shape(array) for key, array in arrays.items()}
        (folder / "shapes.json").write_text(json.dumps(shapes))
        yield folder


def run(worker: str, job: str, folder: Path, build: str = "", **settings: Any) -> dict[str, Any]:
    """Call a worker's `job`; the answer holds its seconds, peak bytes and results."""
    if worker == "r":
        command = [HOME / "r/bin/Rscript", HERE / "workers/peers.R"]
    else:
        python = sys.executable if worker == "ours" else HOME / worker / "bin/python"
        command = [python, HERE / f"workers/run_{worker}.py"]
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
    # OPENBLAS_CORETYPE and the like would hold the peers' BLAS to an older kernel.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
    subprocess.run(
        [*command, job, folder, json.dumps(settings)],
        env=inherited | threads | {"DSURV_SIMD": build},
        check=True,
        stdout=sys.stderr,
    )
    return json.loads((folder / "answer.json").read_text())
