"""Builds the Cython modules. The rest of the configuration is in pyproject.toml.

FGRAPH_CHECKED=1 builds with bounds checks: Cython's, AddressSanitizer and UBSan.
FGRAPH_BUILD_ONLY=baseline, avx2 or avx512 builds for that instruction set alone, which is quicker.
"""

import os
import platform
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("FGRAPH_CHECKED") == "1"
GENERATED = Path("build", "generated-checked" if CHECKED else "generated")
JOBS = os.cpu_count() or 1

HOT_MODULES = {"propagation": ["float64", "float32"], "junction": ["float64"]}
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
INSTRUCTION_SETS = {"baseline": []}
if (
    platform.machine().lower() in ("x86_64", "amd64")
    and "universal" not in sysconfig.get_platform()
):
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
if ONLY := os.environ.get("FGRAPH_BUILD_ONLY"):
    INSTRUCTION_SETS = {ONLY: INSTRUCTION_SETS[ONLY]}

SANITIZER = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
FLAGS = ["-O1", "-g1"] if CHECKED else ["-O3", "-g0"]
FLAGS += [*SANITIZER, "-fno-math-errno", "-fno-strict-aliasing", "-fno-wrapv", "-pthread"]
FLAGS += ["-Wno-unused-function", "-Wno-psabi"]
ALWAYS_INLINE = ("CYTHON_INLINE", "inline __attribute__((always_inline))")


def extension(name, source, flags=(), macros=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[".", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), *macros],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=[*SANITIZER, "-pthread"],
        depends=["fgraph/core/simd.h"] if macros else [],
    )


def variants(source):
    """A hot module's builds. Each needs a source file of its own to get its own C and object."""
    for instruction_set, flags in INSTRUCTION_SETS.items():
        for dtype in HOT_MODULES[source.stem]:
            name = f"{source.stem}_{instruction_set}_{dtype}"
            stub = GENERATED / f"{name}.pyx"
            if not stub.exists():
                stub.parent.mkdir(parents=True, exist_ok=True)
                stub.write_text(f'include "{source.as_posix()}"\n')
            macros = [("FGRAPH_SINGLE", str(int(dtype == "float32"))), ALWAYS_INLINE]
            yield extension(f"fgraph._native.{name}", stub, flags, macros)


def extensions():
    for source in sorted(Path("bindings").glob("*.pyx")):
        if source.stem in HOT_MODULES:
            yield from variants(source)
        else:
            yield extension(f"fgraph._native.{source.stem}", source)
    for source in sorted(Path("vision").rglob("*.pyx")):
        yield extension(".".join(source.with_suffix("").parts), source, ["-fno-trapping-math"])


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            list(extensions()),
            build_dir=str(GENERATED),
            include_path=["."],
            nthreads=JOBS,
            compiler_directives={
                "language_level": 3,
                "boundscheck": CHECKED,
                "initializedcheck": CHECKED,
                "cdivision": True,
                "auto_pickle": False,
                "binding": False,
            },
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
