"""Builds the compiled modules, with the kernels once per instruction set."""

import os
import re
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("dsurv")
KERNELS = PACKAGE / "_core" / "kernels"

# No -march=native, which would not travel, and no -ffast-math, which would make the host
# process flush subnormals to zero.
MATH = ["-fno-math-errno", "-fno-trapping-math"]
INSTRUCTION_SETS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"],
}
# Set by `make sanitize`. Python's own -fwrapv would hide signed overflow from UBSan.
IS_SANITIZED = bool(os.environ.get("DSURV_SANITIZE"))
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
DEBUGGING = ["-O1", "-g1", "-fno-omit-frame-pointer", "-fno-wrapv", *SANITIZERS]


def instruction_flags(build: str) -> list[str]:
    flags, platform = INSTRUCTION_SETS.get(build, []), sysconfig.get_platform()
    # On macOS ARCHFLAGS overrides Python's own targets, of which there may be several.
    targets = set(re.findall(r"-arch\s+(\w+)", os.environ.get("ARCHFLAGS", "")))
    if not targets:
        targets = {"x86_64", "arm64"} if "universal" in platform else {platform.split("-")[-1]}
    # MinGW does not align the stack for AVX.
    if platform.startswith("win") or not targets & {"x86_64", "amd64"}:
        return []
    if len(targets) == 1:
        return flags
    return [word for flag in flags for word in ("-Xarch_x86_64", flag)]


class BuildExtensions(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "msvc":  # which gets the scalar kernels, with no flags
            package, _, name = ext.name.rpartition(".")
            ext.extra_compile_args = MATH + (DEBUGGING if IS_SANITIZED else ["-O3", "-g0"])
            ext.extra_link_args = SANITIZERS if IS_SANITIZED else []
            if package.endswith(KERNELS.name):
                ext.extra_compile_args += instruction_flags(name)
                # The sweep is specialised for each link by inlining it with constant arguments.
                ext.define_macros.append(("CYTHON_INLINE", "inline __attribute__((always_inline))"))
        super().build_extension(ext)


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include(), KERNELS.as_posix()],
        depends=[header.as_posix() for header in PACKAGE.rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": True,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    cmdclass={"build_ext": BuildExtensions},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
