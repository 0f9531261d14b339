"""Chooses the build of the kernels, once, at import."""

import importlib
import os

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from "cpu.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()

# Checked before any import: a build's initialisation already holds its instructions.
SUPPORTED = ("base",) + ("avx2",) * cpu_has_avx2() + ("avx512",) * cpu_has_avx512()
ACTIVE = os.environ.get("DSURV_SIMD") or SUPPORTED[len(SUPPORTED) - 1]
if ACTIVE not in SUPPORTED:
    raise ImportError(
        f"DSURV_SIMD is {ACTIVE!r}, but this machine runs only {', '.join(SUPPORTED)}. "
        "Unset it to get the fastest of them."
    )
kernels = <const Kernels*>PyCapsule_GetPointer(
    importlib.import_module(f"dsurv._core.kernels.{ACTIVE}").capsule, "dsurv.kernels"
)
