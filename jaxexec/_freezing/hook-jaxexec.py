"""Rules, rows and commands are imported by name, so PyInstaller's analysis does not see them."""

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules, copy_metadata

hiddenimports = [*collect_submodules("jaxexec", lambda name: "._freezing" not in name), *collect_submodules("jaxlib")]
excludedimports = ["paddle"]
binaries = collect_dynamic_libs("jaxexec", search_patterns=["*.pyd", "*.so"])
datas = [*collect_data_files("jaxexec"), *copy_metadata("jaxexec"), *copy_metadata("jax")]
