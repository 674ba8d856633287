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
from setuptools.command.build_ext import build_ext

CHECKED = os.environ.get("FGRAPH_CHECKED") == "1"
GENERATED = Path("build", "generated-checked" if CHECKED else "generated")
JOBS = os.cpu_count() or 1

HOT_MODULES = {
    "propagation": ["float64", "float32"],
    "junction": ["float64"],
    "annealing": ["float32"],
    "sampling": ["float32"],
    "learning": ["float64"],
}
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
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}


def module_name(source):
    return ".".join(source.with_suffix("").parts).replace("bindings.", "fgraph._native.")


def extension(source, suffix="", flags=(), macros=()):
    return Extension(
        module_name(source) + suffix,
        [str(source)],
        include_dirs=[".", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), *macros],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=[*SANITIZER, "-pthread"],
    )


def variants(source):
    """A hot module's builds, which differ only in their names and the C compiler's options."""
    for instruction_set, flags in INSTRUCTION_SETS.items():
        for dtype in HOT_MODULES[source.stem]:
            macros = [("FGRAPH_SINGLE", str(int(dtype == "float32"))), ALWAYS_INLINE]
            yield extension(source, f"_{instruction_set}_{dtype}", flags, macros)


def extensions():
    for source in sorted(Path("bindings").glob("*.pyx")):
        yield from variants(source) if source.stem in HOT_MODULES else [extension(source)]
    for source in sorted(Path("vision").rglob("*.pyx")):
        yield extension(source, flags=["-fno-trapping-math"])


def renamed(c_file, name):
    """A C file that builds another as the module `name`, with an object file of its own."""
    wrapper = GENERATED / f"{name}{c_file.suffix}"
    if not wrapper.exists():
        entry = f"#define PyInit_{c_file.stem} PyInit_{name.rpartition('.')[2]}"
        wrapper.write_text(f'{entry}\n#include "{c_file.as_posix()}"\n')
    return wrapper


class Build(build_ext):
    """Runs Cython once for each source, and only when compiling: an sdist does without."""

    def build_extensions(self):
        sources = sorted({Path(module.sources[0]) for module in self.extensions})
        translated = cythonize(
            [Extension(module_name(source), [str(source)]) for source in sources],
            build_dir=str(GENERATED),
            include_path=["."],
            nthreads=JOBS,
            compiler_directives=DIRECTIVES,
        )
        c_files = {module.name: Path(module.sources[0]) for module in translated}
        for module in self.extensions:
            c_file = c_files[module_name(Path(module.sources[0]))]
            module.sources = [str(renamed(c_file, module.name))]
            module.depends = [str(c_file), "fgraph/core/base/simd.h"]
        super().build_extensions()


if __name__ == "__main__":
    setup(
        ext_modules=list(extensions()),
        cmdclass={"build_ext": Build},
        options={"build_ext": {"parallel": JOBS}},
    )
