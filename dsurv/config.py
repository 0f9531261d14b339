"""What a bug report needs to know about this installation."""

import os
import platform
from importlib import import_module, metadata

import numpy as np
from threadpoolctl import threadpool_info

import dsurv
from dsurv._core.common.runtime import COMPILER
from dsurv._core.kernels.dispatch import ACTIVE, SUPPORTED

_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "joblib",
    "threadpoolctl",
    "cloudpickle",
    "filelock",
    "tqdm",
    "matplotlib",
    "dask",
)


def show_config() -> None:
    """Print the versions, platform, compiler, instruction sets and BLAS, for a bug report."""
    facts = {
        "dsurv": dsurv.__version__,
        "location": os.path.dirname(__file__),
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "platform": f"{platform.platform()}, {os.cpu_count()} CPUs",
        "compiler": COMPILER.strip(),
        "instruction set": f"{ACTIVE} (supported: {', '.join(SUPPORTED)})",
        "BLAS": "; ".join(_blas_libraries()),
    } | {name: _version(name) for name in _LIBRARIES}
    width = max(map(len, facts))
    print("\n".join(f"{name:<{width}}  {value}" for name, value in facts.items()))


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"


def _blas_libraries() -> list[str]:
    import_module("scipy.linalg")  # it may bring a BLAS of its own, which is seen once loaded
    loaded = [
        f"{pool['internal_api']} {pool['version']} "
        f"({pool.get('architecture') or 'any CPU'}, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    # threadpoolctl does not see Apple's Accelerate.
    build = np.show_config(mode="dicts").get("Build Dependencies", {})
    return sorted(loaded) or [build.get("blas", {}).get("name", "unknown")]
