"""What PyInstaller needs to know. It finds this folder through the entry point `pyinstaller40`."""


def hook_dirs() -> list[str]:
    return list(__path__)
