"""Builds the compiled core, with the kernels once per instruction set."""

import os
import sys
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("dsurv/_core")
IS_GNU = sys.platform != "win32"
IS_X86 = IS_GNU and sysconfig.get_platform().endswith("x86_64")

# No -march=native, which would not travel, and no -ffast-math, which would make the host
# process flush subnormals to zero.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"] if IS_GNU else []
INSTRUCTION_SETS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"],
}


def extension(source: Path) -> Extension:
    macros: list[tuple[str, str | None]] = [("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")]
    if IS_GNU and source.parent.name == "kernels":
        # The sweep is specialised for each link by inlining it with constant arguments.
        macros.append(("CYTHON_INLINE", "inline __attribute__((always_inline))"))
    return Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include(), (CORE / "kernels").as_posix()],
        depends=[header.as_posix() for header in CORE.rglob("*.h")],
        define_macros=macros,
        extra_compile_args=FLAGS + (INSTRUCTION_SETS.get(source.stem, []) if IS_X86 else []),
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(CORE.parent.rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
