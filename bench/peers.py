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
from scipy import sparse

from dsurv._core.dispatch import SUPPORTED

HERE = Path(__file__).parent
HOME = HERE / ".peers"
R_PACKAGES = {
    "r": ["r-base=4.4", "r-glmnet", "r-mboost", "r-jsonlite", "r-survival", "r-timereg", "r-lme4"],
    "mgcv": ["r-base=4.4", "r-mgcv", "r-jsonlite"],
}
PEER_PYTHON = "python3.14"  # several peers have no build for 3.15
# An environment each: adelie needs NumPy 1, and pins its process to one CPU.
PYTHON_PACKAGES = {
    "adelie": ["adelie", "numpy<2"],
    "glum": ["glum"],
    "survival": ["survival", "pandas"],
    "lifelines": ["lifelines"],
    "statsmodels": ["statsmodels"],
    "pydts": ["pydts"],
    "sksurv": ["scikit-survival", "SurvSet"],
}
BEST = SUPPORTED[-1]
BUILDS = SUPPORTED[::-1]
_SPARSE_PARTS = ("data", "indices", "indptr")

Answer = dict[str, Any]


def install() -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        sys.exit("The R peers come from conda-forge: install micromamba, mamba or conda first.")
    create = [conda, "create", "-qy", "--override-channels", "-c", "conda-forge"]
    for name, packages in R_PACKAGES.items():
        _once(name, packages, [[*create, "-p", HOME / name, *packages]])
    for name, packages in PYTHON_PACKAGES.items():
        pip = [HOME / name / "bin/python", "-m", "pip", "install", "--quiet", *packages]
        _once(name, packages, [[PEER_PYTHON, "-m", "venv", HOME / name], pip])


def _once(name: str, packages: list[str], commands: list[list[Any]]) -> None:
    stamp = HOME / name / "requested.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        print(f"Installing {name} into {HOME}", file=sys.stderr)
        shutil.rmtree(HOME / name, ignore_errors=True)
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
        stamp.write_text(" ".join(packages))


@contextmanager
def shared(**arrays: Any) -> Iterator[Path]:
    """A folder of arrays that both R and Python read: raw doubles, column by column."""
    shapes = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, array in arrays.items():
            shapes[key], files = np.shape(array), {key: array}
            if sparse.issparse(array):
                array = array.tocsc()
                files = {f"{key}.{part}": getattr(array, part) for part in _SPARSE_PARTS}
            for file, values in files.items():
                np.asarray(values, dtype=np.float64).ravel("F").tofile(folder / file)
        (folder / "shapes.json").write_text(json.dumps(shapes))
        yield folder


def ours(job: str, folder: Path, **settings: Any) -> dict[str, Answer]:
    """Our answer in each build, the best first."""
    return {build: run("ours", job, folder, build, **settings) for build in BUILDS}


def run(worker: str, job: str, folder: Path, build: str = "", **settings: Any) -> Answer:
    """Call a worker's `job`; the answer holds its seconds, peak bytes and results."""
    if worker in R_PACKAGES:
        command = [HOME / worker / "bin/Rscript", HERE / "workers/peers.R"]
    else:
        python = sys.executable if worker not in PYTHON_PACKAGES else HOME / worker / "bin/python"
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
