"""Builds the native CPU kernels. `pyproject.toml` has everything else.

The library is loaded with ctypes and calls nothing of Python's, so one binary serves every release of Python and JAX.
If it does not build, jaxexec is installed without it, unless JAXEXEC_REQUIRE_NATIVE is set.

For Windows it takes Clang and MinGW-w64: MSVC lacks vector types, and GCC does not align the stack there for AVX. Zig's
package has both, and runs on any system. JAXEXEC_CLANG names another such command.
"""

import compileall
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

SOURCES = Path("jaxexec/_backends/cpu_native/csrc")
FLAGS = [
    "-std=c++17",
    "-O2",
    "-g0",
    "-fvisibility=hidden",
    "-ffp-contract=off",  # a kernel fuses a product with a sum only where it says so
    "-fno-math-errno",
    "-fno-wrapv",  # Python's own flags turn it on, and it hinders the optimization of loops
]
FOR_WINDOWS = sysconfig.get_platform() == "win-amd64"  # on another system, set _PYTHON_HOST_PLATFORM to that
WINDOWS_FLAGS = ["--target=x86_64-windows-gnu", "-fomit-frame-pointer"]


def in_parallel(compile_one: Callable[[str], str], sources: list[str]) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(compile_one, sources))


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Setuptools would name it for the Python that builds it, which may be another system's."""
        return os.path.join(*fullname.split(".")) + (".pyd" if FOR_WINDOWS else ".abi3.so")

    def run(self) -> None:
        # pip compiles only the files that it copies. A Python that may write no bytecode would do so at each start.
        for package in ("jaxexec", "translators") if self.editable_mode else ():
            compileall.compile_dir(package, quiet=2)
        super().run()

    def build_extension(self, extension: Extension) -> None:
        library = Path(self.get_ext_fullpath(extension.name))
        built = SOURCES.with_name(library.name)
        library.parent.mkdir(parents=True, exist_ok=True)
        if self.editable_mode and not newer_group([*extension.sources, *extension.depends, __file__], built):
            self.copy_file(built, library)  # installing an extra need not compile again
        elif FOR_WINDOWS:
            self.build_for_windows(extension, library)
        else:
            compile_all = self.compiler.compile
            self.compiler.compile = lambda sources, **options: in_parallel(
                lambda source: compile_all([source], **options)[0], sources
            )
            super().build_extension(extension)

    def build_for_windows(self, extension: Extension, library: Path) -> None:
        """The C++ runtime is linked in, so that the library needs only the system's own DLLs."""
        named = os.environ.get("JAXEXEC_CLANG", "").split()
        clang = [*named, "-static"] if named else [sys.executable, "-m", "ziglang", "c++"]  # Zig does so unasked
        command = [*clang, *WINDOWS_FLAGS, *extension.extra_compile_args]
        scratch = Path(self.build_temp)
        scratch.mkdir(parents=True, exist_ok=True)

        def compile_one(source: str) -> str:
            compiled = str(scratch / f"{Path(source).stem}.o")
            self.spawn([*command, "-c", source, "-o", compiled])
            return compiled

        objects = in_parallel(compile_one, extension.sources)
        linked = scratch / "_kernels.dll"  # aside, since Zig leaves an import library next to it
        self.spawn([*command, "-shared", "-s", *objects, "-o", str(linked)])
        self.copy_file(linked, library)


jaxlib = importlib.util.find_spec("jaxlib")
kernels = Extension(
    "jaxexec._backends.cpu_native._kernels",
    sources=sorted(map(str, SOURCES.glob("*.cc"))),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    extra_compile_args=[*FLAGS, *(["-isystem", str(Path(jaxlib.origin).with_name("include"))] if jaxlib else [])],
    language="c++",
    py_limited_api=True,
    optional=not os.environ.get("JAXEXEC_REQUIRE_NATIVE"),
)
setup(ext_modules=[kernels], cmdclass={"build_ext": BuildKernels}, options={"bdist_wheel": {"py_limited_api": "cp311"}})
