"""Installs the peers, and runs each contender in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dsurv._core.kernels.dispatch import SUPPORTED

HERE = Path(__file__).parent
HOME = HERE / ".peers"
R_PACKAGES = {
    "r": ["r-base=4.4", "r-glmnet", "r-mboost", "r-jsonlite", "r-survival", "r-timereg", "r-lme4"],
    "mgcv": ["r-base=4.4", "r-mgcv", "r-jsonlite"],
}
PEER_PYTHON = "3.14"  # several peers have no build for 3.15
PYTHONS = {"adelie": "3.12"}  # the last that it has one for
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


def install(name: str) -> None:
    """A peer's environment, unless it is there already."""
    home, from_pypi = HOME / name, PYTHON_PACKAGES.get(name, [])
    from_conda = R_PACKAGES.get(name) or [f"python={PYTHONS.get(name, PEER_PYTHON)}", "pip"]
    stamp, requested = home / "requested.txt", " ".join(from_conda + from_pypi)
    if stamp.exists() and stamp.read_text() == requested:
        return
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        sys.exit("The peers run in conda-forge's R and Python: install micromamba or conda first.")
    print(f"Installing {name} into {HOME}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    call = partial(subprocess.run, check=True, stdout=sys.stderr)
    call(
        [
            conda,
            "create",
            "-qy",
            "--override-channels",
            "-c",
            "conda-forge",
            "-p",
            home,
            *from_conda,
        ]
    )
    if from_pypi:
        call([home / "bin/python", "-m", "pip", "install", "--quiet", *from_pypi])
    stamp.write_text(requested)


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
    if worker in R_PACKAGES | PYTHON_PACKAGES:
        install(worker)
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
