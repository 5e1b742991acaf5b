"""Builds the native CPU kernels. `pyproject.toml` has everything else.

The library is loaded with ctypes and calls nothing of Python's, so one binary serves every release of Python and JAX.
If it does not build, jaxexec is installed without it, unless JAXEXEC_REQUIRE_NATIVE is set.
"""

import compileall
import importlib.util
import os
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


class BuildInParallel(build_ext):
    def run(self) -> None:
        # pip compiles only the files that it copies. A Python that may write no bytecode would do so at each start.
        for package in ("jaxexec", "translators") if self.editable_mode else ():
            compileall.compile_dir(package, quiet=2)
        super().run()

    def build_extension(self, extension: Extension) -> None:
        built = SOURCES.with_name("_kernels.abi3.so")
        if self.editable_mode and not newer_group([*extension.sources, *extension.depends, __file__], built):
            self.mkpath(os.path.dirname(self.get_ext_fullpath(extension.name)))
            self.copy_file(built, self.get_ext_fullpath(extension.name))  # installing an extra need not compile again
            return
        compile_all = self.compiler.compile

        def compile_each(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                return list(threads.map(lambda source: compile_all([source], **options)[0], sources))

        self.compiler.compile = compile_each
        super().build_extension(extension)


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
setup(
    ext_modules=[kernels], cmdclass={"build_ext": BuildInParallel}, options={"bdist_wheel": {"py_limited_api": "cp311"}}
)
